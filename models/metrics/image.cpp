#include "models/metrics/image.h"

#include <cmath>

#include "engine/core/precision.h"
#include "engine/ops/ops.h"

namespace kinema {
namespace {

constexpr int kRadius = 5;

/// [size, size]: column j holds the Gaussian about j, folded back at the edges.
Tensor blur_matrix(int64_t size, Device device) {
  const auto bell = [](int offset) { return std::exp(-offset * offset / (2 * 1.5 * 1.5)); };
  double total = 0;
  for (int offset = -kRadius; offset <= kRadius; ++offset) total += bell(offset);
  std::vector<float> weights(size * size);
  for (int64_t j = 0; j < size; ++j) {
    for (int offset = -kRadius; offset <= kRadius; ++offset) {
      const int64_t i = size - 1 - std::abs(size - 1 - std::abs(j + offset));
      weights[i * size + j] += static_cast<float>(bell(offset) / total);
    }
  }
  return from_vector(weights, device).reshape({size, size});
}

}  // namespace

Tensor to_bytes(const Tensor& pixels, bool truncate) {
  return (clamp(pixels.to(DType::f32), 0, 1) * 255 + (truncate ? 0 : 0.5)).to(DType::u8);
}

Tensor psnr(const Tensor& a, const Tensor& b, const Dims& axes) {
  const Tensor error = a - b;
  return log(mean(error * error, axes) + 1e-10) * (-10 / std::log(10.0));
}

Tensor ssim(const Tensor& a, const Tensor& b) {
  require(a.rank() == 4 && a.shape() == b.shape() && std::min(a.size(2), a.size(3)) > kRadius,
          "SSIM compares images of one size, more than ", kRadius, " pixels a side, got ", a, " and ", b);
  const PrecisionScope exact(Precision::fp32);
  const Tensor across = blur_matrix(a.size(3), a.device()), down = blur_matrix(a.size(2), a.device());
  const auto local_mean = [&](const Tensor& x) {  // transposed, which the final mean does not mind
    return matmul(matmul(x.contiguous(), across).transpose(2, 3).contiguous(), down);
  };
  const Tensor mean_a = local_mean(a), mean_b = local_mean(b), product = mean_a * mean_b;
  const Tensor variances = relu(local_mean(a * a) - mean_a * mean_a) + relu(local_mean(b * b) - mean_b * mean_b);
  const Tensor covariance = local_mean(a * b) - product;
  return mean((2 * product + 1e-4) * (2 * covariance + 9e-4) /
                  ((mean_a * mean_a + mean_b * mean_b + 1e-4) * (variances + 9e-4)),
              {1, 2, 3});
}

}  // namespace kinema
