// The arithmetic by channel that batch norm's general and specialised kernels share.
#pragma once

#include "kernels/common/floats.cuh"

namespace kinema::kernels::cuda {

/// Moments are summed about a pivot, the mean of a few rows, so little cancels however far the mean is from zero.
inline constexpr int kPivotRows = 4;

KINEMA_DEVICE int64_t pivot_row(int i, int64_t rows) { return rows * (2 * i + 1) / (2 * kPivotRows + 1); }

/// `sample(i)` is the pack or element in pivot row i.
template <class Sample>
KINEMA_DEVICE auto pivot_from(Sample sample) {
  return ((sample(0) + sample(1)) + (sample(2) + sample(3))) * (1.0F / kPivotRows);
}

/// A Transform for one pack. Both directions share `affine`, so backward sees the signs that forward saw.
struct Channels {
  Pack mean, rstd, scale, bias;
  bool rectify;

  KINEMA_DEVICE Pack affine(const Pack& centred) const { return multiply_add(centred, scale, bias); }
  /// The gradient in front of the activation.
  KINEMA_DEVICE Pack masked(const Pack& dy, const Pack& centred) const {
    return rectify ? relu_backward(dy, affine(centred)) : dy;
  }
};

/// A BatchNormTransform.
struct Transform {
  const float *mean, *variance, *gain, *bias;
  float epsilon;
  bool rectify;

  /// `load(array)` gives the pack's share of an array by channel.
  template <class Load>
  KINEMA_DEVICE Channels of(Load load) const {
    const Pack spread = load(variance) + epsilon, rstd = make_pack([&](int i) { return rsqrtf(spread[i]); });
    return {load(mean), rstd, rstd * load(gain), load(bias), rectify};
  }
};

}  // namespace kinema::kernels::cuda
