add_library(kinema_harness STATIC harness.cpp)
target_link_libraries(kinema_harness PUBLIC kinema::trainers kinema_test_support GTest::gmock)
target_compile_options(kinema_harness PRIVATE -O0)

kinema_test(cases_test SOURCES cases_test.cpp LIBRARIES kinema_harness)
kinema_test_on_each_device(cases_test)

kinema_test(programs_test SOURCES programs_test.cpp LIBRARIES kinema_harness)
add_test(NAME programs_test COMMAND programs_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

kinema_test(core_test SOURCES settings_test.cpp threads_test.cpp LIBRARIES kinema::trainers)
add_test(NAME trainers_core COMMAND core_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

# For `./run sanitize`: all that the loader's and the checkpoints' threads share with the main one.
add_executable(threads_tsan EXCLUDE_FROM_ALL threads_test.cpp)
target_link_libraries(threads_tsan PRIVATE GTest::gmock GTest::gtest_main)
kinema_instrument(threads_tsan thread
  data/clips data/dataset data/loader data/resizer data/video
  engine/core/allocator engine/core/layout engine/core/state_dict engine/core/storage
  engine/core/tensor engine/ops/view engine/io/file engine/io/npy engine/io/safetensors trainers/core/checkpoint)
foreach(library ffmpeg hdf5)
  if(TARGET PkgConfig::${library})
    target_sources(threads_tsan PRIVATE ${PROJECT_SOURCE_DIR}/data/${library}.cpp)
  endif()
endforeach()

kinema_test(vpp_cases_test SOURCES vpp_cases_test.cpp LIBRARIES kinema_harness)
kinema_test_on_each_device(vpp_cases_test)
kinema_test(vpp_test SOURCES vpp_test.cpp LIBRARIES kinema_harness)
add_test(NAME vpp_test COMMAND vpp_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME vpp_learns COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/vpp-learns $<TARGET_FILE:kinema-vpp> WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(vpp_learns PROPERTIES LABELS full)

add_test(NAME demo COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tiny-learns $<TARGET_FILE:kinema-videogpt> WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(demo PROPERTIES LABELS full PROCESSORS 2)

kinema_test(dcae_cases_test SOURCES dcae_cases_test.cpp LIBRARIES kinema_harness)
kinema_test_on_each_device(dcae_cases_test)
kinema_test(dcae_test SOURCES dcae_test.cpp LIBRARIES kinema_harness)
add_test(NAME dcae_test COMMAND dcae_test --gtest_filter=-*Fvd* WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME dcae_fvd_test COMMAND dcae_test --gtest_filter=*Fvd* WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME dcae_learns COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/dcae-learns $<TARGET_FILE:kinema-dcae> WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(dcae_fvd_test dcae_learns PROPERTIES LABELS full)

# What the loop promises every recipe, tested on real processes.
add_library(failing_io MODULE failing_io.cpp)
target_compile_options(failing_io PRIVATE -fno-sanitize=all -U_FORTIFY_SOURCE -Wno-ignored-attributes)
target_link_options(failing_io PRIVATE -fno-sanitize=all)
target_link_libraries(failing_io PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(failing_io PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

file(GLOB mains CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/trainers/*/*_main.cpp)
foreach(main ${mains})
  string(REGEX REPLACE ".*/(.*)_main\\.cpp" "\\1" recipe ${main})
  process_test(recovery Killed many_processes RECIPE ${recipe})
  if(recipe STREQUAL vqvae)
    process_test(recovery FailingDisk many_processes RECIPE ${recipe})
  else()
    process_test(recovery FailingDisk full RECIPE ${recipe})
  endif()
endforeach()
process_test(recovery Signalled)
process_test(recovery Damaged)
process_test(recovery Slurm)
process_test(parallel Cpu)
process_test(parallel TwoHosts full)
if(KINEMA_MPI)
  process_test(parallel Mpi)
endif()
if(TARGET kinema_nccl)
  process_test(parallel SimulatedGpus.test_two_ranks_over_nccl)
  process_test(parallel SimulatedGpus.test_sharded_optimizer full)
endif()
