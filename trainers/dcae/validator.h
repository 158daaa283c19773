#pragma once

#include "models/dcae/metrics.h"
#include "trainers/dcae/pretrained.h"

namespace kinema::trainers {

/// Compares reconstructions with the true clips, both [clips, frames, 3, H, W] in [0, 1].
class Validator {
 public:
  /// Declares the table `metrics`, and its two keys of `compat`.
  Validator(Settings& settings, const PretrainedFiles& files);

  /// Checks the settings against clips of that length.
  void prepare(Device device, int64_t n_frames);
  /// Loads the networks that the metrics need, unless that has been done.
  void load_networks();

  /// Every metric but FVD.
  StateDict compare(const Tensor& reconstruction, const Tensor& truth);
  /// I3D's features of the two, on the CPU.
  std::pair<Tensor, Tensor> features(const Tensor& reconstruction, const Tensor& truth);

  bool measures(std::string_view name) const;

  dcae::VideoMetrics metrics;
  int64_t fvd_clips = 256;

 private:
  /// The two as they are measured: clamped or, as in FAR, after being written to a lossy video.
  std::pair<Tensor, Tensor> as_measured(const Tensor& reconstruction, const Tensor& truth) const;

  const PretrainedFiles& files_;
  Device device_;
  bool from_mp4_ = false;
  std::optional<I3d> i3d_;
};

}  // namespace kinema::trainers
