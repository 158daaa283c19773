// The estimates of FP8 products against an H100's timings of cuBLASLt, for layers from k to n features on m rows.
#include "kernels/fp8/fp8.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "kernels/estimate/estimate.h"

namespace kinema::kernels {
namespace {

TEST(Fp8Estimates, AreNearTheTimings) {
  std::vector<double> errors;
  const auto compare = [&](int64_t m, int64_t n, int64_t k, DType out, double microseconds) {
    const ScaledGemm call{
        {dense_view({}, out, {1, m, n}), dense_view({}, DType::u8, {1, m, k}), dense_view({}, DType::u8, {1, k, n})}};
    errors.push_back(std::abs(estimate(call).seconds * 1e6 / microseconds - 1));
  };
  std::ifstream file("tests/estimate/h100_fp8.tsv");
  file.ignore(100, '\n');
  int64_t m = 0, n = 0, k = 0;
  for (double forward = 0, gradient = 0; file >> m >> n >> k >> forward >> gradient;) {
    compare(m, n, k, DType::bf16, forward);
    compare(n, k, m, DType::f32, gradient);
  }
  ASSERT_EQ(errors.size(), 36);
  std::ranges::sort(errors);
  EXPECT_LT(errors[errors.size() / 2], 0.08);
  EXPECT_LT(errors.back(), 0.25);
}

}  // namespace
}  // namespace kinema::kernels
