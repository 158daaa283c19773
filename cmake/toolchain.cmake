# Languages, compiler flags and where the outputs land.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# A conda environment's compiler goes with that environment's libraries, even where the system has its own.
string(FIND "${CMAKE_CXX_COMPILER}" "$ENV{CONDA_PREFIX}/bin/" position)
if(DEFINED ENV{CONDA_PREFIX} AND position EQUAL 0)
  list(APPEND CMAKE_PREFIX_PATH $ENV{CONDA_PREFIX})
endif()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-fno-math-errno>"
                    "$<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition>")
add_compile_options("$<$<CONFIG:>:-O2;-DNDEBUG>")  # a project that fetches Kinema may choose no build type
if(KINEMA_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Werror>"
                      "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings;-Xcompiler=-Werror>")
endif()
if(KINEMA_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-O1;-g1;-fsanitize=${KINEMA_SANITIZE};-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=${KINEMA_SANITIZE})
endif()

set(KINEMA_HAS_CUDA OFF)
if(KINEMA_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc PATHS /usr/local/cuda/bin)
  if(CMAKE_CUDA_COMPILER)
    # Machine code for A100 and H100, and PTX for everything newer. The simulator reads that PTX, so it stays
    # uncompressed, and it can only stand in for the shared runtime.
    set(CMAKE_CUDA_ARCHITECTURES OFF)
    set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
    enable_language(CUDA)
    set(CMAKE_CUDA_STANDARD 20)
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake knows these only from 3.25.2
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    find_package(CUDAToolkit REQUIRED)
    set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
    set(KINEMA_CUDA_SM80 "-gencode=arch=compute_80,code=[sm_80,compute_80]")
    set(KINEMA_CUDA_SM90 "-gencode=arch=compute_90a,code=[sm_90a,compute_90a]")
    add_compile_options(
      "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;--compress-mode=none;-lineinfo;-Xcompiler=-Wall>")
    set(KINEMA_HAS_CUDA ON)
  else()
    message(STATUS "No nvcc: building for the CPU only")
  endif()
endif()
