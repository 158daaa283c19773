kinema_test(fuzz_test SOURCES replay_test.cpp targets.cpp LIBRARIES kinema::trainers)
add_test(NAME fuzz_replay COMMAND fuzz_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

# For `./run fuzz`.
add_executable(fuzzer EXCLUDE_FROM_ALL targets.cpp)
kinema_instrument(fuzzer fuzzer,address,undefined
  engine/io/file engine/io/json engine/io/npy engine/io/object engine/io/omegaconf engine/io/pickle
  engine/io/safetensors engine/io/torch_file engine/io/unpickle engine/io/yaml engine/io/zip data/clip_tokenizer
  data/text data/wav data/motion/bvh data/motion/retarget data/motion/stance data/motion/text_file
  trainers/core/settings trainers/core/spelling)
target_compile_definitions(fuzzer PRIVATE KINEMA_ASAN)
target_compile_options(fuzzer PRIVATE -Wno-error)
set(clang ${CMAKE_CURRENT_SOURCE_DIR}/with-clang)
set_target_properties(fuzzer PROPERTIES CXX_COMPILER_LAUNCHER ${clang} CXX_LINKER_LAUNCHER ${clang})
