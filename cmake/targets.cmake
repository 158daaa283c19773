# kinema_glob(VAR PATTERN...): the files under the current folder that match, at any depth.
macro(kinema_glob variable)
  file(GLOB_RECURSE ${variable} CONFIGURE_DEPENDS ${ARGN})
endmacro()

# kinema_layer(NAME SOURCE...): one layer of the architecture, as the static library kinema::NAME.
function(kinema_layer name)
  add_library(kinema_${name} STATIC ${ARGN})
  add_library(kinema::${name} ALIAS kinema_${name})
  target_include_directories(kinema_${name} PUBLIC
                             $<IF:${KINEMA_IF_INTERNAL},${PROJECT_SOURCE_DIR},${KINEMA_STAGED_INCLUDE_DIR}>)
  target_compile_features(kinema_${name} INTERFACE cxx_std_20)
  add_dependencies(kinema_${name} kinema_headers)
  set_property(GLOBAL APPEND PROPERTY KINEMA_LAYERS kinema_${name})
  # At the end of the layer's folder, since the packages that it finds cannot be seen from any other.
  cmake_language(EVAL CODE "cmake_language(DEFER CALL kinema_note_needs kinema_${name} kinema_${name} LINK_LIBRARIES)")
endfunction()

# kinema_note_needs(LAYER TARGET PROPERTY): adds what the target links to the layer's KINEMA_NEEDS, for the installed
# package: other layers by name, and third-party libraries as files. Those that are only headers leave nothing.
function(kinema_note_needs layer target property)
  get_property(items TARGET ${target} PROPERTY ${property})
  list(TRANSFORM items REPLACE "^\\$<LINK_ONLY:(.*)>$" "\\1")
  foreach(item ${items})
    if(TARGET ${item} AND NOT item MATCHES "^kinema::")
      get_target_property(type ${item} TYPE)
      if(NOT type STREQUAL INTERFACE_LIBRARY)
        get_target_property(file ${item} LOCATION)
        set_property(TARGET ${layer} APPEND PROPERTY KINEMA_NEEDS ${file})
      endif()
      kinema_note_needs(${layer} ${item} INTERFACE_LINK_LIBRARIES)
    else()
      set_property(TARGET ${layer} APPEND PROPERTY KINEMA_NEEDS ${item})
    endif()
  endforeach()
endfunction()

# kinema_program(NAME SOURCE...): a program that is installed.
function(kinema_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE kinema::trainers)
  add_dependencies(programs ${name})
  if(TARGET kinema_cuda)
    add_dependencies(${name} kinema_cuda)
  endif()
  set_property(GLOBAL APPEND PROPERTY KINEMA_PROGRAMS ${name})
endfunction()

# kinema_test(NAME SOURCES ... LIBRARIES ...): a GoogleTest program, build/tests/NAME.
function(kinema_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)  # tests wait on the product, not on themselves
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

# kinema_test_on_each_device(PROGRAM): runs a test program on the CPU and, in a CUDA build, on a GPU or the simulator.
function(kinema_test_on_each_device name)
  add_test(NAME ${name}.cpu COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  if(TARGET kinema_cuda)
    add_dependencies(${name} kinema_cuda)
    kinema_gpu_test(NAME ${name}.cuda COMMAND $<TARGET_FILE:${name}> ENVIRONMENT KINEMA_TEST_DEVICE=cuda)
  endif()
endfunction()

# kinema_instrument(PROGRAM SANITIZERS STEM...): compiles the product's STEM.cpp files into the program again, under
# those sanitizers. The linker takes them before their namesakes in the libraries, which supply all the rest.
function(kinema_instrument name sanitizers)
  list(TRANSFORM ARGN REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/\\1.cpp" OUTPUT_VARIABLE sources)
  target_sources(${name} PRIVATE ${sources})
  target_include_directories(${name} PRIVATE $<TARGET_PROPERTY:kinema_engine,INCLUDE_DIRECTORIES>
                                             $<TARGET_PROPERTY:kinema_data,INCLUDE_DIRECTORIES>)
  target_compile_options(${name} PRIVATE -O1 -g1 -fsanitize=${sanitizers} -fno-sanitize-recover=all)
  target_link_options(${name} PRIVATE -fsanitize=${sanitizers})
  target_link_libraries(${name} PRIVATE kinema::trainers)
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

# process_test(FILE CLASS [LABEL...] [RECIPE name]): runs a class of FILE_test.py, whose tests start real processes.
function(process_test file class)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" RECIPE "")
  string(JOIN . name ${file} ${class} ${arg_RECIPE})
  add_test(NAME ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/${file}_test.py ${class})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT KINEMA_BUILD=${PROJECT_BINARY_DIR} LABELS "${arg_UNPARSED_ARGUMENTS}")
  if(arg_RECIPE)
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT KINEMA_RECIPE=${arg_RECIPE})
  endif()
endfunction()
