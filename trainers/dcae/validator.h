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

  /// Every metric but FVD. Each clip comes `tries` times in a row.
  StateDict compare(const Tensor& reconstruction, const Tensor& truth, int64_t tries = 1);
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

/// A Validator's figures, FVD included, over clips that come a batch at a time.
class ClipScores {
 public:
  explicit ClipScores(Validator& validator) : validator_(validator) {}

  /// `made` is [clips, tries, frames, 3, H, W].
  void add(const Tensor& made, const Tensor& truth);
  /// `others`, and then these with a prefix.
  Metrics after(Metrics others, const std::string& prefix) const;

 private:
  Validator& validator_;
  std::map<std::string, double> sums_;
  int64_t count_ = 0;
  std::vector<Tensor> made_features_, real_features_;
};

}  // namespace kinema::trainers
