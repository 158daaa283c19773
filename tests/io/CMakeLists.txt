kinema_test(io_test SOURCES forms_test.cpp io_test.cpp limits_test.cpp property_test.cpp text_test.cpp
            LIBRARIES kinema::engine)
add_test(NAME io COMMAND io_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
