// The optimiser's one pass over flat buffers. Memory-bound.
#pragma once

#include <cmath>

#include "kernels/common/host_device.h"
#include "kernels/common/view.h"

namespace kinema::kernels {

/// Parameters start at multiples of this many elements, so a chunk has one owner.
inline constexpr int64_t kParameterChunk = 64;

/// One parameter's numbers for one update. They are computed on the device, so a captured step stays current.
struct AdamRates {
  float active;       ///< 0 leaves the parameter and its moments alone: it had no gradient, or the step is skipped
  float grad_scale;   ///< unscales and clips
  float keep;         ///< 1 - lr * weight decay
  float step_size;    ///< lr / (1 - beta1^t)
  float root_second;  ///< sqrt(1 - beta2^t)
};

/// For each element of an active parameter, with g = grad * grad_scale:
///   m += (g - m) * one_minus_beta1;   v += (g * g - v) * one_minus_beta2
///   weight = weight * keep - step_size * m / (sqrt(v) / root_second + epsilon)
///   average += (weight - average) * average_rate;   low = weight, rounded
struct AdamUpdate {
  static constexpr std::string_view kName = "adam_update";
  View weight, m, v, grad;  ///< f32 [n], n a multiple of kParameterChunk, aligned to 256 bytes
  View low;                 ///< bf16 or f16 [n], optional
  View average;             ///< f32 [n], optional
  View average_rate;        ///< f32, one element; present with `average`
  View owner;               ///< i32 [n / kParameterChunk]: each chunk's row of `rates`
  View rates;               ///< f32 [parameters, 5], rows of AdamRates
  float one_minus_beta1, one_minus_beta2, epsilon;
  bool averages_idle = false;  ///< the average of a parameter that is not active moves too

  void operands(auto& use) { use.updates(weight, m, v, low, average).reads(grad, average_rate, owner, rates); }
  int64_t bytes() const { return 2 * bytes_in(weight, m, v, average) + bytes_in(grad, low, owner); }
};

}  // namespace kinema::kernels
