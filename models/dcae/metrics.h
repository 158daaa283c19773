// FAR's validation: figures and pictures, for clips in [0, 1].
#pragma once

#include <optional>

#include "models/metrics/lpips.h"

namespace kinema::dcae {

struct VideoMetrics {
  /// The means over clips of those `names` that are mse, psnr, ssim or lpips, for two tensors [clips, tries, frames,
  /// channels, H, W]. Each clip counts its lowest try for lpips and, as in FAR, its highest for the others, even mse.
  StateDict operator()(const Tensor& sample, const Tensor& truth) const;

  std::vector<std::string> names{"mse", "psnr", "ssim"};
  int64_t context_length = 0;     ///< frames at the start that do not count
  bool lpips_unit_range = false;  ///< LPIPS gets the clips as they are, though it expects [-1, 1]
  std::optional<Lpips> lpips;
};

/// Two tensors [clips, frames, 3, H, W] as one [clips, frames, H, 2W, 3], clamped. The first `context_length` frames
/// get a red border.
Tensor side_by_side(const Tensor& left, const Tensor& right, int64_t context_length);

}  // namespace kinema::dcae
