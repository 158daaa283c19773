#pragma once

#include <cmath>

#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"

namespace kinema::nn {

/// The sines and cosines of a number at width / 2 frequencies, which fall geometrically from 1 toward 1 / 10,000.
class Sinusoid {
 public:
  struct Options {
    bool cosine_first = false;
    bool interleaved = false;   ///< a sine and a cosine take turns, instead of filling a half each
    bool reaches_last = false;  ///< the last frequency is 1 / 10,000 itself, not one step before it
  };

  Sinusoid(int64_t width, Device device) : Sinusoid(width, device, Options{}) {}
  Sinusoid(int64_t width, Device device, Options options) : options_(options) {
    require(width % 2 == 0, "a sinusoidal code needs an even width, got ", width);
    const int64_t count = width / 2, steps = count - (options.reaches_last ? 1 : 0);
    frequencies_ = exp(arange(count, device).to(DType::f64) * (-std::log(1e4) / static_cast<double>(steps)));
  }

  /// [...] to f32 [..., width].
  Tensor operator()(const Tensor& values) const {
    const Tensor angles = values.unsqueeze(-1) * frequencies_, sines = sin(angles), cosines = cos(angles);
    const auto halves = options_.cosine_first ? std::vector{cosines, sines} : std::vector{sines, cosines};
    return (options_.interleaved ? stack(halves, -1).flatten(-2) : cat(halves, -1)).to(DType::f32);
  }

 private:
  Tensor frequencies_;
  Options options_;
};

}  // namespace kinema::nn
