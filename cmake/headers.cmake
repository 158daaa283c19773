# Kinema's own targets include from the root of the source tree. All others, such as the examples and a project that
# fetches Kinema, see only the public headers, staged as they are installed.
set(KINEMA_STAGED_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
define_property(TARGET PROPERTY KINEMA_INTERNAL INHERITED BRIEF_DOCS "The target is a part of Kinema" FULL_DOCS " ")
set_property(DIRECTORY PROPERTY KINEMA_INTERNAL ON)
set(KINEMA_IF_INTERNAL "$<BOOL:$<TARGET_PROPERTY:KINEMA_INTERNAL>>")

set(list ${CMAKE_CURRENT_LIST_DIR}/public_headers.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${list})
file(STRINGS ${list} headers REGEX "^[^#]")
list(TRANSFORM headers REPLACE "^(include/kinema/)?(.+)" "${KINEMA_STAGED_INCLUDE_DIR}/kinema/\\2" OUTPUT_VARIABLE staged)
list(TRANSFORM headers PREPEND ${PROJECT_SOURCE_DIR}/)
add_custom_command(OUTPUT ${staged} DEPENDS ${list} ${headers} COMMENT "Staging the public headers"
                   COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUT=${KINEMA_STAGED_INCLUDE_DIR}/kinema
                           -DLIST=${list} -P ${CMAKE_CURRENT_LIST_DIR}/stage_headers.cmake)
add_custom_target(kinema_headers DEPENDS ${staged})
