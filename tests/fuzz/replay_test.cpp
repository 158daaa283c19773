// inputs/TARGET holds the fuzzer's seeds, named good-*, and what it or a reading of the code has found.
#include <gtest/gtest.h>

#include "engine/io/file.h"
#include "tests/fuzz/targets.h"

namespace kinema::fuzz {
namespace {

TEST(Fuzz, SeedsAreAcceptedAndFindingsRefused) {
  for (const auto& [name, target] : targets()) {
    int seeds = 0;
    for (const std::filesystem::path& input : std::filesystem::directory_iterator("tests/fuzz/inputs/" + name)) {
      SCOPED_TRACE(input);
      const bool is_good = input.filename().native().starts_with("good-");
      EXPECT_EQ(target(io::MappedFile(input).bytes()), is_good);
      seeds += is_good ? 1 : 0;
    }
    EXPECT_GT(seeds, 0) << name;
  }
}

}  // namespace
}  // namespace kinema::fuzz
