kinema_test(compiler_test SOURCES fp8_test.cpp plans_test.cpp random_programs_test.cpp trace_test.cpp LIBRARIES kinema_test_support)
kinema_test_on_each_device(compiler_test)
kinema_test(epilogues_test SOURCES epilogues_test.cpp LIBRARIES kinema_test_support ${CMAKE_DL_LIBS})
add_test(NAME epilogues_test.cpu COMMAND epilogues_test)
if(TARGET kinema_cuda)  # small chains too are then compiled, and not interpreted
  kinema_gpu_test(NAME compiler_test.specialised GPU h100 COMMAND compiler_test --gtest_filter=RandomPrograms.Agree*
                  ENVIRONMENT KINEMA_TEST_DEVICE=cuda KINEMA_CUDA_JIT=always KINEMA_TEST_PROGRAMS=4)
  kinema_test(few_rows_test SOURCES few_rows_test.cpp LIBRARIES kinema_test_support)
  add_dependencies(few_rows_test kinema_cuda)
  kinema_gpu_test(NAME few_rows_test COMMAND few_rows_test ENVIRONMENT KINEMA_TEST_DEVICE=cuda)
  kinema_gpu_test(NAME few_rows_test.hopper GPU h100 COMMAND few_rows_test ENVIRONMENT KINEMA_TEST_DEVICE=cuda)
  kinema_gpu_test(NAME few_rows_test.apart GPU h100 COMMAND few_rows_test ENVIRONMENT KINEMA_TEST_DEVICE=cuda KINEMA_CUDA_JIT=off)
  add_dependencies(epilogues_test kinema_cuda)
  kinema_gpu_test(NAME epilogues_test.hopper GPU h100 COMMAND epilogues_test
                  ENVIRONMENT KINEMA_TEST_DEVICE=cuda KINEMA_CUDA_JIT=always)
endif()
