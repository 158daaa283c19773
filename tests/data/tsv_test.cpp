#include "data/tsv.h"

#include <gtest/gtest.h>

namespace kinema::data {
namespace {

TEST(Tsv, AnyTextIsOneFieldAndReadsBack) {
  const std::vector<std::string> row{"a\tb\r\nc", "=1+1", "\"quoted", "'tis", "back\\n", "caf\xe9", "café", ""};
  EXPECT_EQ(tsv_row(row), "a\\tb\\r\\nc\t'=1+1\t'\"quoted\t''tis\tback\\\\n\tcaf\\xe9\tcafé\t\n");
  EXPECT_EQ(tsv_rows(tsv_row(row) + tsv_row(row)), (std::vector{row, row}));
}

}  // namespace
}  // namespace kinema::data
