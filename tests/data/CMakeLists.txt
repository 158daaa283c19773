find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)

kinema_test(data_test SOURCES cache_test.cpp forms_test.cpp frames_test.cpp limits_test.cpp loader_test.cpp media_test.cpp
            pixels_test.cpp video_test.cpp LIBRARIES kinema::data PNG::PNG ZLIB::ZLIB)
add_test(NAME data COMMAND data_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

kinema_test(calvin_test SOURCES calvin_test.cpp tsv_test.cpp LIBRARIES kinema::data kinema_test_support)
add_test(NAME calvin COMMAND calvin_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

if(KINEMA_FFMPEG)
  kinema_test(decoding_test SOURCES seeking_test.cpp shown_test.cpp LIBRARIES kinema::data PkgConfig::ffmpeg)
  add_test(NAME decoding COMMAND decoding_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endif()
