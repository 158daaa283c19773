find_package(PkgConfig REQUIRED)
find_package(PNG REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

kinema_glob(sources *.cpp)
list(FILTER sources EXCLUDE REGEX "/(ffmpeg|hdf5)[^/]*$")
kinema_layer(data ${sources})
target_link_libraries(kinema_data PUBLIC kinema::geometry PRIVATE PkgConfig::utf8proc PNG::PNG Threads::Threads ZLIB::ZLIB)
set_source_files_properties(resizer.cpp PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O3>)  # for its loops

pkg_check_modules(TEXT_AND_SOUND REQUIRED IMPORTED_TARGET GLOBAL sentencepiece sndfile soxr)
target_link_libraries(kinema_data PRIVATE PkgConfig::TEXT_AND_SOUND)

# kinema_optional(NAME PACKAGES MODULE...): with KINEMA_<NAME> on, builds NAME*.cpp against those pkg-config modules.
# Otherwise NAME_absent.cpp takes their place and says what is missing.
function(kinema_optional name packages)
  string(TOUPPER KINEMA_${name} option)
  if(NOT ${option})
    target_sources(kinema_data PRIVATE ${name}_absent.cpp)
    return()
  endif()
  pkg_check_modules(${name} QUIET IMPORTED_TARGET GLOBAL ${ARGN})
  if(NOT ${name}_FOUND)
    message(FATAL_ERROR "${name} was not found: install ${packages}, or configure with -D${option}=OFF")
  endif()
  kinema_glob(sources ${name}*.cpp)
  list(FILTER sources EXCLUDE REGEX "_absent.cpp$")
  target_sources(kinema_data PRIVATE ${sources})
  target_link_libraries(kinema_data PRIVATE PkgConfig::${name})
endfunction()

kinema_optional(ffmpeg "libavfilter-dev and libwebp-dev" libavfilter libavformat libavcodec libswscale libavutil
                libwebpdemux)
kinema_optional(hdf5 "libhdf5-dev and liblzf-dev" hdf5 liblzf)
