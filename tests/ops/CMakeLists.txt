# The table of op cases is a library of its own, since kinema-bench times it too.
file(GLOB cases CONFIGURE_DEPENDS *_cases.cpp)
add_library(kinema_op_cases STATIC op_case.cpp ${cases})
target_link_libraries(kinema_op_cases PUBLIC kinema::engine)
target_compile_options(kinema_op_cases PRIVATE -O0)

kinema_test(ops_test SOURCES ops_test.cpp judge.cpp judge_test.cpp line_test.cpp nan_test.cpp LIBRARIES kinema_op_cases kinema_test_support)
kinema_test_on_each_device(ops_test)

kinema_test(crowding_test SOURCES crowding_test.cpp LIBRARIES kinema::kernels)
add_test(NAME crowding_test COMMAND env -u OMP_WAIT_POLICY -u GOMP_SPINCOUNT -u OMP_NUM_THREADS $<TARGET_FILE:crowding_test>)

# The code that older x86 processors run.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  foreach(isa AVX2 SSE41)
    add_test(NAME ops_test.${isa} COMMAND ops_test --gtest_filter=-*DefinitionIsSound* WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(ops_test.${isa} PROPERTIES ENVIRONMENT DNNL_MAX_CPU_ISA=${isa})
  endforeach()
endif()

# Our own matrix product: by choice, and where cuBLASLt has no algorithm.
if(TARGET kinema_cuda)
  kinema_gpu_test(NAME ops_test.cuda_own_gemm COMMAND ops_test --gtest_filter=*gemm_*:Tf32.*-*IsSound*
                  ENVIRONMENT KINEMA_TEST_DEVICE=cuda KINEMA_CUDA_GEMM=own)
  kinema_gpu_test(NAME ops_test.cuda_no_algorithm COMMAND ops_test --gtest_filter=*bf16/gemm_linear*
                  ENVIRONMENT KINEMA_TEST_DEVICE=cuda KINEMA_SIM_NO_ALGORITHM=1)

  # The simulator would work through cuBLASLt's products in full.
  kinema_test(gpu_test SOURCES gpu_test.cpp LIBRARIES kinema_op_cases)
  add_dependencies(gpu_test kinema_cuda)
  kinema_gpu_test(NAME gpu_test COMMAND gpu_test
                  ENVIRONMENT KINEMA_CUDA_GEMM=own KINEMA_CUDA_CUDNN=off KINEMA_CUDA_AUTOTUNE=off)

  kinema_test(work_test SOURCES work_test.cpp LIBRARIES kinema_op_cases ${CMAKE_DL_LIBS})
  add_dependencies(work_test kinema_cuda)
  kinema_gpu_test(NAME work_test COMMAND work_test ENVIRONMENT KINEMA_CUDA_GEMM=own KINEMA_CUDA_CUDNN=off)

  kinema_test(specialised_test SOURCES specialised_test.cpp specialised_chains_test.cpp judge.cpp LIBRARIES kinema_op_cases kinema_test_support ${CMAKE_DL_LIBS})
  add_dependencies(specialised_test kinema_cuda)
  kinema_gpu_test(NAME specialised_test COMMAND specialised_test ENVIRONMENT KINEMA_TEST_DEVICE=cuda)
  add_test(NAME kernel_cache_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/kernel_cache_test.py $<TARGET_FILE:specialised_test>
           $<TARGET_FILE:kinema_sim>)

  # The cases that reach Hopper's kernels, which the default GPU does not have.
  set(wanted *16/attention_*_L???x???_*:*16/attention_*x192_*:*16/conv_*:*16/vq_*)
  kinema_gpu_test(NAME ops_test.hopper GPU h100 ENVIRONMENT KINEMA_TEST_DEVICE=cuda
                  COMMAND ops_test --gtest_filter=${wanted}-*decode*:*grouped*:*conv_*_to_16_*)
  kinema_gpu_test(NAME work_test.hopper GPU h100 COMMAND work_test --gtest_filter=-Rows.*
                  ENVIRONMENT KINEMA_CUDA_GEMM=own KINEMA_CUDA_CUDNN=off KINEMA_ALLOCATOR=caching)
endif()

# cuDNN. Our kernels would take over from a wrong result and pass, so the note that says so fails the test.
function(cudnn_ops_test name filter)
  set(never_cudnns *IsSound*:*block*:*padded*:*dropout*:*rotary*:*decode*)
  kinema_gpu_test(NAME ${name} ${ARGN} COMMAND ops_test --gtest_filter=${filter}-${never_cudnns}
                  ENVIRONMENT KINEMA_TEST_DEVICE=cuda KINEMA_CUDA_CUDNN=always)
  get_property(tests DIRECTORY PROPERTY TESTS)
  list(FILTER tests INCLUDE REGEX "^${name}")
  set_tests_properties(${tests} PROPERTIES FAIL_REGULAR_EXPRESSION "our kernels take")
endfunction()

if(TARGET kinema_cudnn_headers)
  # In 16 bits, each case has cuDNN compile its kernels for the filter's gradient, which takes seconds.
  cudnn_ops_test(ops_test.cudnn *fp32/conv_?x?x*:*fp32/conv_transposed_?x?x*:*fp32/conv_2x11x*:*bf16/conv_2x3x4x*:*16/attention_1x9x2_*)
  cudnn_ops_test(ops_test.cudnn_more *fp32/conv_*:*bf16/conv_?x?x?x*:*fp16/conv_2x3x4x*:*16/attention_*:Tf32.* GPU h100 LABELS full)

  # The check at full size. In the simulator that only shows its launches to be legal.
  kinema_gpu_test(NAME gpu_test.cudnn COMMAND gpu_test --gtest_filter=FullSize.* GPU h100
                  ENVIRONMENT KINEMA_CUDA_GEMM=own KINEMA_CUDA_AUTOTUNE=off LABELS full)

  kinema_test(routes_test SOURCES routes_test.cpp LIBRARIES kinema_op_cases kinema_test_support ${CMAKE_DL_LIBS})
  add_dependencies(routes_test kinema_cuda)
  kinema_gpu_test(NAME routes_test COMMAND routes_test)
endif()
