kinema_test(models_test SOURCES diffusion_test.cpp metrics_test.cpp LIBRARIES kinema::models kinema_test_support)
add_test(NAME models_test COMMAND models_test)
