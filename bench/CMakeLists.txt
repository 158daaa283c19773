find_package(benchmark CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(kinema-bench kernels/main.cpp kernels/workloads.cpp)
target_link_libraries(kinema-bench PRIVATE kinema_op_cases kinema::trainers benchmark::benchmark CLI11::CLI11 fmt::fmt
                                           nlohmann_json::nlohmann_json)
target_compile_options(kinema-bench PRIVATE -O0)  # it only launches what is timed
if(TARGET kinema_cuda)
  add_dependencies(kinema-bench kinema_cuda)
endif()

add_test(NAME bench.smoke COMMAND kinema-bench --smoke --device cpu --precision bf16 --json)
set_tests_properties(bench.smoke PROPERTIES PASS_REGULAR_EXPRESSION "optimizer/adam.*\"share_of_ceiling\": [0-9]")
add_test(NAME bench.shape COMMAND kinema-bench --smoke --device cpu --shape "conv/2x5x6x8 to 7 k3x4 s1x2 relu")
set_tests_properties(bench.shape PROPERTIES PASS_REGULAR_EXPRESSION "conv/2x5x6x8 to 7 k3x4 s1x2 relu +backward")
add_test(NAME bench.bad_shape COMMAND kinema-bench --shape "gemm/linear 2x3")
set_tests_properties(bench.bad_shape PROPERTIES PASS_REGULAR_EXPRESSION "not of the form 'gemm/linear MxNxK")
add_test(NAME bench.unknown_filter COMMAND kinema-bench --filter no-such-kernel)
set_tests_properties(bench.unknown_filter PROPERTIES PASS_REGULAR_EXPRESSION "nothing matches --filter")
add_test(NAME bench.full_output COMMAND sh -c "\"$0\" --help >/dev/full; test $? = 2" $<TARGET_FILE:kinema-bench>)

add_executable(kinema-bench-clips loader/clips.cpp)
target_link_libraries(kinema-bench-clips PRIVATE kinema::data)

add_executable(kinema-bench-motion loader/motion.cpp)
target_link_libraries(kinema-bench-motion PRIVATE kinema::data)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME bench.compare COMMAND Python3::Interpreter -B -m compare.compare_test $<TARGET_FILE_DIR:kinema-vqvae>
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})

add_executable(kinema-bench-opening loader/opening.cpp)
target_link_libraries(kinema-bench-opening PRIVATE kinema::data)
