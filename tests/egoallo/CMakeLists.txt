kinema_test(egoallo_cases_test SOURCES cases_test.cpp guidance_test.cpp LIBRARIES kinema_harness)
kinema_test_on_each_device(egoallo_cases_test)

kinema_test(egoallo_test SOURCES geometry_test.cpp motion_test.cpp program_test.cpp LIBRARIES kinema_harness)
add_test(NAME egoallo_test COMMAND egoallo_test --gtest_filter=-Learning.* WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME egoallo_learns COMMAND egoallo_test --gtest_filter=Learning.* WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(egoallo_learns PROPERTIES LABELS full)
