find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-0.1)

kinema_glob(sources *.cpp)
list(FILTER sources EXCLUDE REGEX "/mpi[^/]*$")
kinema_layer(engine ${sources})
target_link_libraries(kinema_engine PUBLIC kinema::kernels PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB PkgConfig::YAML
                      ${CMAKE_DL_LIBS})
set_source_files_properties(core/device.cpp PROPERTIES COMPILE_DEFINITIONS KINEMA_HAS_CUDA=$<BOOL:${KINEMA_HAS_CUDA}>)
if(KINEMA_SANITIZE MATCHES address)
  set_source_files_properties(io/file.cpp PROPERTIES COMPILE_DEFINITIONS KINEMA_ASAN)
endif()

# A user's program loads the CUDA back end through its run path.
target_link_options(kinema_engine INTERFACE "$<$<NOT:${KINEMA_IF_INTERNAL}>:LINKER:-rpath,${PROJECT_BINARY_DIR}/lib>")
if(TARGET kinema_cuda AND NOT PROJECT_IS_TOP_LEVEL)
  add_dependencies(kinema_engine kinema_cuda)
endif()

if(KINEMA_MPI)
  find_package(MPI QUIET COMPONENTS C)
  if(NOT MPI_C_FOUND)
    message(FATAL_ERROR "MPI was not found: install libopenmpi-dev, or configure with -DKINEMA_MPI=OFF")
  endif()
  target_sources(kinema_engine PRIVATE dist/mpi.cpp)
  target_link_libraries(kinema_engine PRIVATE ${MPI_C_LIBRARIES})
  list(TRANSFORM MPI_C_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE mpi_includes)
  set_source_files_properties(dist/mpi.cpp PROPERTIES COMPILE_OPTIONS "${mpi_includes}"
                              COMPILE_DEFINITIONS "OMPI_SKIP_MPICXX;MPICH_SKIP_MPICXX")
else()
  target_sources(kinema_engine PRIVATE dist/mpi_absent.cpp)
endif()
