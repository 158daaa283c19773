kinema_test(engine_test SOURCES core_test.cpp graphs_test.cpp training_test.cpp LIBRARIES kinema_test_support ${CMAKE_DL_LIBS})
kinema_test_on_each_device(engine_test)
if(TARGET kinema_cuda)  # with the memory pool, on a GPU that is nearly full
  kinema_gpu_test(NAME engine_test.pooled COMMAND engine_test --gtest_filter=Graphed.*:Uploader.*
                  ENVIRONMENT KINEMA_TEST_DEVICE=cuda KINEMA_ALLOCATOR=caching KINEMA_SIM_GPU=a100 KINEMA_SIM_MEMORY=12582912)
endif()
