kinema_test(genmo_cases_test SOURCES cases_test.cpp LIBRARIES kinema_harness)
kinema_test_on_each_device(genmo_cases_test)

kinema_test(genmo_test SOURCES data_test.cpp program_test.cpp sampler_test.cpp LIBRARIES kinema_harness)
add_test(NAME genmo_test COMMAND genmo_test --gtest_filter=-GenmoLearning.* WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME genmo_learns COMMAND genmo_test --gtest_filter=GenmoLearning.* WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(genmo_learns PROPERTIES LABELS full)
