// The kernels of kernels/line and kernels/special, in each type, against the standard library.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "engine/ops/gather.h"
#include "engine/ops/math.h"
#include "engine/ops/order.h"
#include "tests/support/compare.h"

namespace kinema::testing {
namespace {

using Values = std::vector<double>;
constexpr DType kWide[] = {DType::f32, DType::f64, DType::i64};

/// Whole numbers with many ties, and more of them than a warp or a vector has lanes.
Values ragged(int count = 171) {
  Values values(count);
  for (int i = 0; i < count; ++i) values[i] = i * 37 % 23 - 11;
  return values;
}

Tensor on_device(const Values& values, DType dtype) { return from_vector(values, test_device()).to(dtype); }

TEST(Lines, RunningSums) {
  Values sums = ragged();
  std::partial_sum(sums.begin(), sums.end(), sums.begin());
  for (const DType dtype : kWide) EXPECT_EQ(cumsum(on_device(ragged(), dtype), 0).to_vector<double>(), sums);
}

TEST(Lines, SortingIsStable) {
  const Values values = ragged();
  std::vector<int64_t> order = iota(std::ssize(values), test_device()).to_vector<int64_t>();
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return values[a] > values[b]; });
  for (const DType dtype : kWide) {
    for (const int64_t count : {int64_t{5}, std::ssize(values)}) {
      EXPECT_EQ(argsort(on_device(values, dtype), 0, count, /*descending=*/true).to_vector<int64_t>(),
                std::vector(order.begin(), order.begin() + count));
    }
  }
}

TEST(Lines, GatherAndScatter) {
  const Tensor index = on_device({2, 0, 2}, DType::i64);
  for (const DType dtype : {DType::u8, DType::bf16, DType::f32, DType::f64, DType::i64}) {
    const Tensor x = on_device({1, 2, 3}, dtype), values = on_device({4, 5, 6}, dtype);
    EXPECT_EQ(gather(x, 0, index).to_vector<double>(), Values({3, 1, 3}));
    EXPECT_EQ(scatter(x, 0, index, values).to_vector<double>(), Values({5, 2, 6}));
    EXPECT_EQ(scatter_add(x, 0, index, values).to_vector<double>(), Values({6, 2, 13}));
  }
}

TEST(Special, RemaindersAndMasks) {
  Values rests = ragged();
  for (double& rest : rests) rest = std::fmod(rest, 4);
  for (const DType dtype : kWide) EXPECT_EQ(fmod(on_device(ragged(), dtype), 4).to_vector<double>(), rests);
  for (double& rest : rests) rest = rest == 0 ? 1 : 0;
  EXPECT_EQ(logical_not(fmod(on_device(ragged(), DType::i64), 4).to(DType::boolean)).to_vector<double>(), rests);
}

}  // namespace
}  // namespace kinema::testing
