// Layer norm, RMS norm and batch norm, with what is fused into them. Memory-bound.
//
// Each activation or gradient view is f32, bf16 or f16, independently of the others. Statistics, gains and biases are
// f32, and so is the arithmetic. Variances are biased, and stay accurate when the mean is far from zero.
#pragma once

#include <cmath>

#include "kernels/common/philox.h"
#include "kernels/gemm/gemm.h"

namespace kinema::kernels {

/// What a centred row is multiplied by: 1 / sqrt(variance + inside) + outside. The usual norm has only `inside`, and
/// VideoGPT's only `outside`; a constant row then gives 0, not infinity.
struct NormEpsilon {
  float inside = 1e-5F;
  float outside = 0;

  KINEMA_HOST_DEVICE float inverse_deviation(float variance) const {
    return variance + inside == 0 ? 0 : 1 / sqrtf(variance + inside);
  }
};

/// s = residual + dropout(x);  y = activation((s - mean) * (rstd + outside) * gain + bias) + skip, along the last
/// axis. Unless the norm `centres`, the mean is taken as 0, which makes it an RMS norm.
///
/// Without a residual there is no dropout and no `sum`, and s = x. With one, the norm sees s as rounded to sum's type.
struct LayerNormForward {
  static constexpr std::string_view kName = "layer_norm_forward";
  View y;           ///< [groups, rows, width]
  View sum;         ///< like y; s
  View mean, rstd;  ///< [groups, rows]; rstd is epsilon.inverse_deviation(variance)
  View x;           ///< like y
  View residual;    ///< like y, optional
  View gain, bias;  ///< [groups, width]: one group, or one a sample
  NormEpsilon epsilon;
  Dropout dropout;
  Activation activation = Activation::none;
  bool centres = true;
  View skip;  ///< like y, optional

  void operands(auto& use) { use.writes(y, sum, mean, rstd).reads(x, residual, gain, bias, dropout, skip); }
  int64_t bytes() const { return bytes_in(y, sum, mean, rstd, x, residual, gain, bias, skip); }
};

/// With c = s - mean and g = dy * gain (dy masked by the recomputed activation):
///   ds = addend + (rstd + outside) * (g - mean(g)) - rstd^3 * c * mean(g * c);   dx = dropout(ds).
struct LayerNormBackward {
  static constexpr std::string_view kName = "layer_norm_backward";
  View ds;            ///< [groups, rows, width]
  View dx;            ///< like ds, optional
  View dgain, dbias;  ///< [groups, width], overwritten
  View dy, s;         ///< like ds
  View addend;        ///< like ds, optional; may be `ds`
  View mean, rstd, gain, bias;
  NormEpsilon epsilon;
  Dropout dropout;
  Activation activation = Activation::none;
  bool centres = true;  ///< otherwise mean(g) is left out

  void operands(auto& use) { use.writes(ds, dx, dgain, dbias).reads(dy, s, addend, mean, rstd, gain, bias, dropout); }
  int64_t bytes() const { return bytes_in(ds, dx, dgain, dbias, dy, s, addend, mean, rstd, gain, bias); }
};

// Batch norm is a reduction and a pointwise pass in each direction, so that processes can pool statistics in between.

struct ChannelMoments {
  static constexpr std::string_view kName = "channel_moments";
  View mean, variance;  ///< dense, of [groups, channels]
  View x;               ///< [groups, rows, channels]

  void operands(auto& use) { use.writes(mean, variance).reads(x); }
  int64_t bytes() const { return x.bytes(); }
};

/// z = (x - mean) / sqrt(variance + epsilon);  y = activation(z * gain + bias).
struct BatchNormTransform {
  View mean, variance, gain, bias;  ///< [channels]
  float epsilon = 1e-5F;
  Activation activation = Activation::none;

  void operands(auto& use) { use.reads(mean, variance, gain, bias); }
};

struct BatchNormForward {
  static constexpr std::string_view kName = "batch_norm_forward";
  View y, x;  ///< [rows, channels]
  BatchNormTransform transform;
  View skip;  ///< like y, optional; added last

  void operands(auto& use) { use.writes(y).reads(x, transform, skip); }
  int64_t bytes() const { return bytes_in(y, x, skip); }
};

/// With g = dy masked by the recomputed activation: dgain = sum(g * z) and dbias = sum(g), over the rows.
struct BatchNormSums {
  static constexpr std::string_view kName = "batch_norm_sums";
  View dgain, dbias;  ///< [channels], overwritten
  View dy, x;         ///< [rows, channels]
  BatchNormTransform transform;

  void operands(auto& use) { use.writes(dgain, dbias).reads(dy, x, transform); }
  int64_t bytes() const { return bytes_in(dy, x); }
};

/// dx = addend + gain / sqrt(variance + epsilon) * (g - (dbias + z * dgain) * inverse_count).
struct BatchNormBackward {
  static constexpr std::string_view kName = "batch_norm_backward";
  View dx, dy, x;     ///< [rows, channels]
  View addend;        ///< like dx, optional; may be `dx`
  View dgain, dbias;  ///< from BatchNormSums
  BatchNormTransform transform;
  float inverse_count;  ///< 1 / the rows behind the statistics, or 0 if they were constants

  void operands(auto& use) { use.writes(dx).reads(dy, x, addend, dgain, dbias, transform); }
  int64_t bytes() const { return bytes_in(dx, dy, x, addend); }
};

}  // namespace kinema::kernels
