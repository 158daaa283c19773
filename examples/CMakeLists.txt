# A project of its own, given an installed Kinema: cmake -S examples -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(kinema_examples LANGUAGES CXX)
set(CMAKE_CUDA_ARCHITECTURES 80)

if(PROJECT_IS_TOP_LEVEL)
  find_package(kinema 0.1 REQUIRED)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)  # the one that Kinema uses
    enable_language(CUDA)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)  # CMake knows it only from 3.25.2
  endif()
else()
  set_property(DIRECTORY PROPERTY KINEMA_INTERNAL OFF)  # in Kinema's own build, they too see only the public headers
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

add_executable(fit fit.cpp)
target_link_libraries(fit PRIVATE kinema::engine)

add_executable(plan plan.cpp)
target_link_libraries(plan PRIVATE kinema::engine)

add_executable(spirals recipe.cpp)
target_link_libraries(spirals PRIVATE kinema::trainers)

add_executable(six_models six_models.cpp)
target_link_libraries(six_models PRIVATE kinema::trainers)

add_executable(steady_vqvae steady_vqvae.cpp)
target_link_libraries(steady_vqvae PRIVATE kinema::trainers)

add_executable(snake custom_op/main.cpp custom_op/snake.cpp)
target_link_libraries(snake PRIVATE kinema::engine)
if(CMAKE_CUDA_COMPILER_LOADED)
  target_sources(snake PRIVATE custom_op/snake.cu)
  target_compile_definitions(snake PRIVATE WITH_CUDA)
endif()
