find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)

kinema_glob(sources *.cpp)
kinema_program(kinema ${sources})
target_link_libraries(kinema PRIVATE CLI11::CLI11 fmt::fmt ${CMAKE_DL_LIBS})
# These run for a moment, and take far longer to optimise than to run.
set_source_files_properties(doctor.cpp main.cpp self_check.cpp PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(doctor.cpp main.cpp PROPERTIES COMPILE_DEFINITIONS KINEMA_VERSION="${PROJECT_VERSION}")
