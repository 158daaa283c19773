cmake_minimum_required(VERSION 3.22)
project(kinema VERSION 0.1.0 LANGUAGES C CXX)

option(KINEMA_CUDA "Build the CUDA back end when nvcc is found" ON)
set(KINEMA_CUDA_ARCHITECTURES "" CACHE STRING
    "Machine code for GPUs after Hopper: all, none, or a list such as 100;120. Empty: for this machine's")
option(KINEMA_FFMPEG "Read and write video files through FFmpeg's libraries" ON)
option(KINEMA_HDF5 "Read HDF5 data sets" ON)
option(KINEMA_MPI "Let CPU ranks under mpirun or srun talk through MPI" ON)
option(KINEMA_PYTHON "Build the Python module when nanobind is found" ${PROJECT_IS_TOP_LEVEL})
option(KINEMA_TESTS "Build the tests, the GPU simulator and the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(KINEMA_INSTALL "Have `cmake --install` install Kinema" ${PROJECT_IS_TOP_LEVEL})
option(KINEMA_WERROR "Treat warnings as errors" OFF)
set(KINEMA_SANITIZE "" CACHE STRING "Sanitizers for host code, such as address,undefined")

include(cmake/toolchain.cmake)
include(cmake/headers.cmake)
include(cmake/targets.cmake)

# Each layer links only the ones before it.
foreach(layer kernels engine models data trainers cli)
  add_subdirectory(${layer})
endforeach()

if(KINEMA_PYTHON AND NOT KINEMA_SANITIZE)
  add_subdirectory(python)
endif()

if(KINEMA_INSTALL)
  include(cmake/package.cmake)
endif()

if(KINEMA_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
