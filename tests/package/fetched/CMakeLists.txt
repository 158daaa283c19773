# A user's project that builds Kinema as a part of itself. The test puts examples/fit.cpp beside this file.
cmake_minimum_required(VERSION 3.22)
project(fetched LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(kinema GIT_REPOSITORY ${KINEMA_URL} GIT_TAG main)
FetchContent_MakeAvailable(kinema)

add_executable(fit fit.cpp)
target_link_libraries(fit PRIVATE kinema::engine)
