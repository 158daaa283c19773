find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(toml11 REQUIRED)
find_package(ZLIB REQUIRED)

kinema_glob(sources *.cpp)
list(FILTER sources EXCLUDE REGEX "(_main|/replay)\\.cpp$")
set(commit_file ${CMAKE_CURRENT_BINARY_DIR}/commit.cpp)
add_custom_target(kinema_commit BYPRODUCTS ${commit_file} COMMENT "Noting the commit"
                  COMMAND ${CMAKE_COMMAND} -DOUT=${commit_file} -DSOURCE=${PROJECT_SOURCE_DIR} -P ${PROJECT_SOURCE_DIR}/cmake/commit.cmake)
kinema_layer(trainers ${sources} ${commit_file})
target_link_libraries(kinema_trainers PUBLIC kinema::models kinema::data PRIVATE CLI11::CLI11 fmt::fmt toml11::toml11 ZLIB::ZLIB)
# These run once at start-up, and their libraries take far longer to optimise than to run.
set_source_files_properties(core/program.cpp core/toml_file.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(core/program.cpp PROPERTIES COMPILE_DEFINITIONS KINEMA_VERSION="${PROJECT_VERSION}")

# Presets name the published configurations, which a program must know wherever it is installed.
file(GLOB configs CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/configs ${PROJECT_SOURCE_DIR}/configs/*/*.toml)
list(FILTER configs EXCLUDE REGEX "/(tiny|small)")
set(presets "")
foreach(config ${configs})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/configs/${config})
  file(READ ${PROJECT_SOURCE_DIR}/configs/${config} text)
  string(REPLACE ".toml" "" name ${config})
  string(APPEND presets "{\"${name}\", R\"toml(${text})toml\"},\n")
endforeach()
file(CONFIGURE OUTPUT generated/presets.inc CONTENT "@presets@" @ONLY)
set_source_files_properties(core/preset.cpp registry.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/generated)

# The adapters of the reference cases, for the programs and the tests. They are not installed as a library.
kinema_glob(adapters replay.cpp)
add_library(kinema_replay STATIC ${adapters})
target_link_libraries(kinema_replay PUBLIC kinema::trainers)

# MODEL_main.cpp becomes kinema-MODEL, and puts MODEL_program in the registry.
set(models "")
add_custom_target(programs)
kinema_glob(mains *_main.cpp)
foreach(main ${mains})
  string(REGEX REPLACE ".*/(.*)_main\\.cpp" "\\1" model ${main})
  kinema_program(kinema-${model} ${main})
  target_link_libraries(kinema-${model} PRIVATE kinema_replay)
  string(APPEND models "KINEMA_MODEL(${model})\n")
endforeach()
file(CONFIGURE OUTPUT generated/models.inc CONTENT "@models@" @ONLY)

# Built programs find the configurations where installed ones do.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/kinema)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/configs ${PROJECT_BINARY_DIR}/share/kinema/configs SYMBOLIC RESULT ignored)
