# kinema_gpu_library(NAME SYMBOL SOURCE...): a shared object with one export. It is loaded on first use, so that programs
# start where NVIDIA's libraries are absent.
function(kinema_gpu_library name symbol)
  add_library(${name} MODULE ${ARGN} common/dims.cpp common/error.cpp)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE CUDA::cudart)
  set(exports ${CMAKE_CURRENT_BINARY_DIR}/${name}.exports)
  file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: ${symbol}; local: *; };\n")
  target_link_options(${name} PRIVATE LINKER:--no-undefined LINKER:--version-script=${exports})
endfunction()

list(FILTER cuda_sources EXCLUDE REGEX "/cuda_nccl\\.cpp$")

# Only cuDNN's headers are needed here: the library is opened when a shape wants it. Attention came to them in 9.13.
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(EXISTS ${CUDNN_INCLUDE_DIR}/cudnn_graph.h)
  file(STRINGS ${CUDNN_INCLUDE_DIR}/cudnn_graph.h has_cudnn REGEX CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR)
endif()
if(has_cudnn)
  add_library(kinema_cudnn_headers INTERFACE)
  target_include_directories(kinema_cudnn_headers SYSTEM INTERFACE ${CUDNN_INCLUDE_DIR})
  list(FILTER cuda_sources EXCLUDE REGEX "/cuda_no_cudnn\\.cpp$")
else()
  message(NOTICE "No cuDNN 9.13 or later, so our kernels take every shape: install it, or set CUDNN_INCLUDE_DIR")
  list(FILTER cuda_sources EXCLUDE REGEX "/route/cuda\\.cpp$|/cuda_cudnn[^/]*$")
endif()

# What NVRTC may include. It too is opened when a call wants it.
kinema_glob(embedded specialised*.cuh)
foreach(header common/bands.cuh common/dtype.h common/floats.cuh common/host_device.h common/philox.h common/ring.cuh
               common/thread.cuh common/tile.cuh common/wgmma.cuh jit/chains.cuh jit/no_host.cuh
               jit/packed.cuh jit/standard.cuh norm/channels.cuh pointwise/functions.h pointwise/functions.inc)
  list(APPEND embedded ${CMAKE_CURRENT_SOURCE_DIR}/${header})
endforeach()
set(embedding ${CMAKE_CURRENT_BINARY_DIR}/embedded_headers.cpp)
add_custom_command(OUTPUT ${embedding} DEPENDS jit/embed.cmake ${embedded} COMMENT "Embedding headers for NVRTC" VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DHEADERS=${embedded}" -DOUTPUT=${embedding}
                           -P ${CMAKE_CURRENT_SOURCE_DIR}/jit/embed.cmake)
list(APPEND cuda_sources ${embedding})

# Later GPUs get the code that all share, assembled here or else by the driver at its first use. Each costs build time, so
# by default only this machine's are built.
set(later ${KINEMA_CUDA_ARCHITECTURES})
if("${later}" STREQUAL "")
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE present ERROR_QUIET)
  string(REGEX MATCHALL "1[0-9]\\.[0-9]" later "${present}")
  list(TRANSFORM later REPLACE "\\." "")
elseif("${later}" STREQUAL "all")
  set(later 100 120)
elseif("${later}" STREQUAL "none")
  set(later)
elseif(NOT "${later}" MATCHES "^1[0-9][0-9](;1[0-9][0-9])*$")
  message(FATAL_ERROR "KINEMA_CUDA_ARCHITECTURES must be all, none, or a list such as 100;120, got '${later}'. "
                      "Code for 80 and 90 is always built")
endif()
execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
set(later_code)
foreach(architecture ${later})
  if(known MATCHES "sm_${architecture}\n")
    list(APPEND later_code -gencode=arch=compute_80,code=sm_${architecture})
  else()
    message(NOTICE "This nvcc has no sm_${architecture}, so on such a GPU the driver assembles the kernels at their first use")
  endif()
endforeach()

set(hopper_sources ${cuda_sources})
list(FILTER hopper_sources INCLUDE REGEX "/cuda_hopper\\.cu$")
list(REMOVE_ITEM cuda_sources ${hopper_sources})
kinema_gpu_library(kinema_cuda kinema_cuda_backend ${cuda_sources})
target_compile_options(kinema_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${KINEMA_CUDA_SM80};${KINEMA_CUDA_SM90};${later_code}>")
if(NOT later_code)  # the kernels' registers are not budgeted for those
  target_compile_options(kinema_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=--warn-on-spills>)
endif()

# Kernels that only compute capability 9.0 can run.
add_library(kinema_cuda_hopper OBJECT ${hopper_sources})
target_include_directories(kinema_cuda_hopper PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(kinema_cuda_hopper PRIVATE ${KINEMA_CUDA_SM90} -Xptxas=--warn-on-spills)
target_link_libraries(kinema_cuda PRIVATE kinema_cuda_hopper CUDA::cublasLt ${CMAKE_DL_LIBS}
                                          $<TARGET_NAME_IF_EXISTS:kinema_cudnn_headers>)

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  kinema_gpu_library(kinema_nccl kinema_nccl collective/cuda_nccl.cpp backend/cuda_check.cpp)
  target_include_directories(kinema_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(kinema_nccl PRIVATE ${NCCL_LIBRARY})
  add_dependencies(kinema_cuda kinema_nccl)
else()
  message(NOTICE "No NCCL, so a job can use only one GPU: install it, or set NCCL_INCLUDE_DIR and NCCL_LIBRARY")
endif()
