kinema_test(estimate_test SOURCES estimate_test.cpp fp8_test.cpp LIBRARIES kinema::kernels)
add_test(NAME estimate_test COMMAND estimate_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
