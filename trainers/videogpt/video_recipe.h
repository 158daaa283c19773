// What recipes on video clips share: their data, their pictures and FVD.
#pragma once

#include "data/video_dataset.h"
#include "models/metrics/i3d.h"
#include "trainers/core/recipe.h"

namespace kinema::trainers {

class VideoRecipe : public Recipe {
 public:
  std::shared_ptr<const data::Dataset> dataset(data::Split split) override { return videos(split); }
  StateDict random_batch(int64_t size) const override;
  std::vector<Prerequisite> prerequisites() override;

  /// [frames, height, width]
  Dims clip_shape() const { return {video_.n_frames, video_.resolution, video_.clip_width()}; }
  void set_clip_shape(const Dims& shape);

 protected:
  explicit VideoRecipe(std::string name);

  /// To be called by `build`, before any data is opened.
  void prepare(const Setup& setup);
  std::shared_ptr<const data::VideoDataset> videos(data::Split split);
  /// `count` items of a shuffled split, as one batch on the CPU. A small split repeats.
  StateDict pick_clips(data::Split split, int64_t count, int64_t seed);

  /// Clips are [count, 3, frames, H, W] in [0, 1]. `originals`, if given, are shown next to them.
  std::filesystem::path show(const SampleRequest& request, const std::string& tag, const Tensor& clips,
                             const Tensor& originals = {}) const;
  /// How many clips to make. It refuses a destination that `show` could not write, before the work is done.
  int64_t begin_sampling(const SampleRequest& request, bool shows_originals) const;

  int64_t sample_count() const { return sample_count_; }

  bool wants_fvd() const { return !fvd_weights_.empty(); }
  /// How many clips FVD compares: fvd.clips, or all of a smaller split.
  int64_t fvd_count(data::Split split);
  Tensor fvd_features(const Tensor& clips);

 private:
  /// How many clips a picture shows that the user has not named.
  int64_t previewed() const;
  std::filesystem::path data_path();
  I3d load_i3d(Device device) const;

  data::VideoOptions video_;
  std::string dataset_name_ = "bair_pushing";
  bool generate_ = false;
  double cache_gib_ = 2;
  int64_t sample_count_ = 16, logged_count_ = 4;
  double fps_ = 5;
  std::filesystem::path fvd_weights_;
  int64_t fvd_clips_ = 256;
  bool fvd_truncate_ = false;

  std::filesystem::path folder_;
  std::map<data::Split, std::shared_ptr<const data::VideoDataset>> splits_;
  std::optional<I3d> i3d_;
};

}  // namespace kinema::trainers
