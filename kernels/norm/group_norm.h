// Group norm, after a pass of ChannelMoments over each sample. Types are as in norm.h.
#pragma once

#include <cmath>

#include "kernels/common/host_device.h"
#include "kernels/common/view.h"

namespace kinema::kernels {

/// A group's moments, from those of its channels.
struct GroupMoments {
  float mean = 0, inverse_deviation;

  KINEMA_HOST_DEVICE GroupMoments(const float* means, const float* variances, int channels, float epsilon) {
    const float share = 1 / static_cast<float>(channels);
    for (int i = 0; i < channels; ++i) mean += means[i] * share;
    float variance = epsilon;
    for (int i = 0; i < channels; ++i) variance += (variances[i] + (means[i] - mean) * (means[i] - mean)) * share;
    inverse_deviation = 1 / sqrtf(variance);
  }
};

/// y = (x - mean) * inverse_deviation * gain + bias, with the moments of the channel's group; then perhaps a SiLU.
struct GroupNormForward {
  static constexpr std::string_view kName = "group_norm_forward";
  View y, x;            ///< [samples, rows, channels]
  View mean, variance;  ///< [samples, channels]
  View gain, bias;      ///< [channels]
  int group_size;
  float epsilon;
  bool silu = false;

  void operands(auto& use) { use.writes(y).reads(x, mean, variance, gain, bias); }
  int64_t bytes() const { return bytes_in(y, x); }
};

/// Backward's view of it: with c = x - mean, g is dy times the SiLU's slope at c * scale + bias, or dy itself.
struct GroupNormUpstream {
  View dy, x;        ///< [samples, rows, channels]
  View mean, scale;  ///< [samples, channels]: the group's mean, and its inverse deviation times the gain
  View bias;         ///< [channels]
  View variance;     ///< the forward call's, by which the step compiler knows it
  bool silu = false;

  void operands(auto& use) { use.reads(dy, x, mean, scale, bias, variance); }
  int64_t bytes() const { return bytes_in(dy, x); }
};

/// moment = sum(g * c) and total = sum(g), over each sample's rows.
struct GroupNormSums {
  static constexpr std::string_view kName = "group_norm_sums";
  View moment, total;  ///< [samples, channels]
  GroupNormUpstream upstream;

  void operands(auto& use) { use.writes(moment, total).reads(upstream); }
  int64_t bytes() const { return upstream.bytes(); }
};

/// dx = g * scale - c * slope - offset.
struct GroupNormBackward {
  static constexpr std::string_view kName = "group_norm_backward";
  View dx;             ///< like x
  View slope, offset;  ///< [samples, channels]
  GroupNormUpstream upstream;

  void operands(auto& use) { use.writes(dx).reads(slope, offset, upstream); }
  int64_t bytes() const { return bytes_in(dx, upstream); }
};

}  // namespace kinema::kernels
