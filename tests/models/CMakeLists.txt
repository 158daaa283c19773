kinema_test(models_test SOURCES diffusion_test.cpp metrics_test.cpp prior_test.cpp LIBRARIES kinema::models kinema_test_support ${CMAKE_DL_LIBS})
target_include_directories(models_test PRIVATE ${PROJECT_SOURCE_DIR}/include)  # for the example
add_test(NAME models_test COMMAND models_test)
if(TARGET kinema_cuda)
  kinema_gpu_test(NAME models_test.sampling GPU h100 COMMAND models_test --gtest_filter=Sampling.* ENVIRONMENT KINEMA_TEST_DEVICE=cuda)
endif()
