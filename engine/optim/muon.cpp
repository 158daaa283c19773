#include "engine/optim/muon.h"

#include <cmath>

#include "engine/ops/matmul.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"

namespace kinema::optim {

Tensor muon_steps(const Tensor& momenta) {
  if (momenta.size(1) > momenta.size(2)) return muon_steps(momenta.transpose(1, 2)).transpose(1, 2);

  // Newton-Schulz iterations, each of which takes a singular value s to a s + b s^3 + c s^5. They do not converge, but
  // bring most values near 1 quickly.
  constexpr int kIterations = 5;
  constexpr double kA = 3.4445, kB = -4.7750, kC = 2.0315;
  Tensor x = momenta / clamp(sqrt(sum_of_squares(momenta, {1, 2}, true)), 1e-7, INFINITY);
  for (int i = 0; i < kIterations; ++i) {
    const Tensor gram = matmul(x, x.transpose(1, 2));
    x = kA * x + matmul(kB * gram + kC * matmul(gram, gram), x);
  }
  constexpr double kRmsOfAdam = 0.2;
  return x * (kRmsOfAdam * std::sqrt(static_cast<double>(x.size(2))));
}

}  // namespace kinema::optim
