# The GPU simulator (docs/simulator.md), its proof, and the checks that it covers the product.
if(NOT KINEMA_HAS_CUDA)
  return()
endif()

kinema_glob(sources instructions/*.cpp machine/*.cpp ptx/*.cpp runtime/*.cpp)
list(FILTER sources EXCLUDE REGEX "/cudnn[^/]*$")
add_library(kinema_sim SHARED fault.cpp ${sources})
target_include_directories(kinema_sim PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(kinema_sim SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(kinema_sim PRIVATE ${CMAKE_DL_LIBS})
if(TARGET kinema_nccl)
  target_sources(kinema_sim PRIVATE nccl/collectives.cpp nccl/wire.cpp)
  target_include_directories(kinema_sim SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
endif()
if(TARGET kinema_cudnn_headers)
  target_sources(kinema_sim PRIVATE runtime/cudnn.cpp runtime/cudnn_graph.cpp)
  target_link_libraries(kinema_sim PRIVATE kinema_cudnn_headers)
  add_library(kinema_sim_driver MODULE runtime/cudnn_driver.cpp)
  target_include_directories(kinema_sim_driver SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_compile_options(kinema_sim_driver PRIVATE -fno-sanitize=all)
  target_link_options(kinema_sim_driver PRIVATE -fno-sanitize=all LINKER:-soname,libcuda.so.1)
  add_dependencies(kinema_sim kinema_sim_driver)
endif()
# Every CUDA test waits on this code, in any kind of build, and it is preloaded into programs that have no sanitizer.
# Arithmetic must be what PTX says: integers wrap, and nothing is fused.
target_compile_options(kinema_sim PRIVATE -O2 -fno-sanitize=all -fwrapv -ffp-contract=off -fno-trapping-math
                       $<$<CXX_COMPILER_ID:GNU>:-ftree-vectorize>)
target_link_options(kinema_sim PRIVATE -fno-sanitize=all LINKER:-z,defs LINKER:-Bsymbolic-functions)
set_target_properties(kinema_sim PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

# The proof. The simulator's faults end the process, so a test that passes has also tripped no check.
function(simulator_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;GPUS;ARCHITECTURES")
  kinema_test(${name} SOURCES ${arg_SOURCES} LIBRARIES CUDA::cudart ${arg_LIBRARIES})
  target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${arg_ARCHITECTURES};-Xcompiler=-O0>")
  add_dependencies(${name} kinema_sim)
  foreach(gpu ${arg_GPUS})
    add_test(NAME ${name}_${gpu} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/on-gpu $<TARGET_FILE:kinema_sim> $<TARGET_FILE:${name}>)
    set_tests_properties(${name}_${gpu} PROPERTIES ENVIRONMENT "KINEMA_SIM_GPU=${gpu};KINEMA_SIM_MEMORY=4294967296")
  endforeach()
endfunction()

simulator_test(simulator_scalar_test SOURCES proof/scalar_test.cu GPUS a100 h100
               ARCHITECTURES ${KINEMA_CUDA_SM80} ${KINEMA_CUDA_SM90})
simulator_test(simulator_faults_test SOURCES proof/faults_test.cu GPUS a100 rtx h100
               ARCHITECTURES ${KINEMA_CUDA_SM80} ${KINEMA_CUDA_SM90})
simulator_test(simulator_hopper_faults_test SOURCES proof/hopper_faults_test.cu GPUS h100 ARCHITECTURES ${KINEMA_CUDA_SM90})
simulator_test(simulator_counts_test SOURCES proof/counts_test.cu GPUS a100 ARCHITECTURES ${KINEMA_CUDA_SM80})
simulator_test(simulator_cublaslt_test SOURCES proof/cublaslt_test.cpp LIBRARIES CUDA::cublasLt GPUS a100)
simulator_test(simulator_graphs_test SOURCES proof/graphs_test.cpp GPUS a100)
if(TARGET CUDA::nvrtc)
  simulator_test(simulator_libraries_test SOURCES proof/libraries_test.cpp LIBRARIES CUDA::nvrtc GPUS a100)
endif()
if(TARGET kinema_cudnn_headers)
  set(wrapper route/cuda_cudnn.cpp common/dims.cpp common/error.cpp)
  list(TRANSFORM wrapper PREPEND ${PROJECT_SOURCE_DIR}/kernels/)
  simulator_test(simulator_cudnn_test SOURCES proof/cudnn_test.cpp ${wrapper} LIBRARIES kinema_cudnn_headers ${CMAKE_DL_LIBS} GPUS a100)
endif()
simulator_test(simulator_cub_test SOURCES proof/cub_test.cu GPUS a100 ARCHITECTURES ${KINEMA_CUDA_SM80})
if(TARGET kinema_nccl)
  simulator_test(simulator_nccl_test SOURCES proof/nccl_test.cpp LIBRARIES ${NCCL_LIBRARY} GPUS a100)
  target_include_directories(simulator_nccl_test SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
endif()

execute_process(COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/fetch cutlass --where OUTPUT_VARIABLE cutlass OUTPUT_STRIP_TRAILING_WHITESPACE)
if(EXISTS ${cutlass}/cutlass/cutlass.h)
  simulator_test(simulator_cutlass_test SOURCES proof/cutlass_test.cu GPUS a100 ARCHITECTURES ${KINEMA_CUDA_SM80})
  target_include_directories(simulator_cutlass_test SYSTEM PRIVATE ${cutlass})

  # This one is slow to compile, so only its own test builds it.
  set(name simulator_cutlass_hopper_test)
  simulator_test(${name} SOURCES proof/cutlass_hopper_test.cu proof/cute_hopper_test.cu GPUS h100
                 ARCHITECTURES ${KINEMA_CUDA_SM90})
  target_include_directories(${name} SYSTEM PRIVATE ${cutlass})
  set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  add_test(NAME ${name}_build COMMAND ${CMAKE_COMMAND} --build ${PROJECT_BINARY_DIR} --target ${name})
  set_tests_properties(${name}_build PROPERTIES LABELS full FIXTURES_SETUP ${name} RUN_SERIAL ON)
  set_tests_properties(${name}_h100 PROPERTIES LABELS full FIXTURES_REQUIRED ${name})
else()
  message(STATUS "No CUTLASS headers, so the simulator's GEMM proof is left out: run tests/simulator/fetch cutlass")
endif()

add_library(simulator_incomplete MODULE proof/incomplete.cu)
target_compile_options(simulator_incomplete PRIVATE ${KINEMA_CUDA_SM80})
set_target_properties(simulator_incomplete PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_test(NAME simulator_completeness_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/proof/completeness_test.py
         $<TARGET_FILE:simulator_incomplete> $<TARGET_FILE:kinema_sim>)

# Completeness: the simulator covers everything that the product ships.
if(TARGET kinema_cuda)
  set(check ${CMAKE_CURRENT_SOURCE_DIR}/check_complete.py)
  foreach(gpu a100 h100)
    add_test(NAME cuda_kernels_decode_${gpu} COMMAND ${check} decodes $<TARGET_FILE:kinema_cuda> $<TARGET_FILE:kinema_sim>)
    set_tests_properties(cuda_kernels_decode_${gpu} PROPERTIES ENVIRONMENT KINEMA_SIM_GPU=${gpu})
  endforeach()
  add_test(NAME cuda_imports_supplied COMMAND ${check} imports $<TARGET_FILE:kinema_cuda> $<TARGET_FILE:kinema_sim>)
  if(TARGET kinema_nccl)
    add_test(NAME nccl_imports_supplied COMMAND ${check} imports $<TARGET_FILE:kinema_nccl> $<TARGET_FILE:kinema_sim>)
  endif()
  add_test(NAME cuda_kernels_launched COMMAND ${check} launched $<TARGET_FILE:kinema_cuda> ${KINEMA_SIM_REPORTS})
  set_tests_properties(cuda_kernels_launched PROPERTIES FIXTURES_REQUIRED gpu_reports_written SKIP_RETURN_CODE 77)
endif()

# The machine code that ptxas made of that PTX.
foreach(name disassembly_test fingerprints_test)
  add_test(NAME simulator_${name} COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}
           PYTHONDONTWRITEBYTECODE=1 ${CMAKE_CURRENT_SOURCE_DIR}/proof/${name}.py)
endforeach()
execute_process(COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/fetch disassembler --where OUTPUT_VARIABLE disassembler
                OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT EXISTS ${disassembler}/cuobjdump)
  message(STATUS "No cuobjdump, so the kernels' machine code is not checked: run tests/simulator/fetch disassembler")
elseif(TARGET kinema_cuda)
  foreach(architecture sm_80 sm_90a)
    add_test(NAME cuda_disassembly_${architecture} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_disassembly.py
             $<TARGET_FILE:kinema_cuda> ${architecture} ${disassembler})
  endforeach()
  add_test(NAME cuda_fingerprints COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_fingerprints.py
           $<TARGET_FILE:specialised_test> $<TARGET_FILE:kinema_sim> $<TARGET_FILE:kinema_cuda> ${disassembler})
  add_test(NAME cuda_epilogues COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_epilogues.py
           $<TARGET_FILE:epilogues_test> $<TARGET_FILE:kinema_sim> ${disassembler})
  add_test(NAME cuda_few_rows COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_few_rows.py
           $<TARGET_FILE:models_test> $<TARGET_FILE:kinema_sim> ${disassembler})
  set_tests_properties(cuda_fingerprints cuda_epilogues cuda_few_rows PROPERTIES ENVIRONMENT PYTHONDONTWRITEBYTECODE=1)
endif()
