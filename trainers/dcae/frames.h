#pragma once

#include "data/video_list.h"
#include "trainers/core/recipe.h"

namespace kinema::trainers {

/// The tables `data` and `test_data`, and the clips that they describe.
class FrameSource {
 public:
  explicit FrameSource(Recipe& recipe);

  /// Checks the settings. Generated clips will go into `folder`.
  void prepare(const std::filesystem::path& folder);
  std::shared_ptr<const data::Dataset> open(data::Split split);

  /// Every video of data.path, whatever its split.
  std::vector<std::filesystem::path> files() const;

  /// Whether frames are brought to `resolution`, or keep their stored size.
  bool resizes() const;
  int64_t resolution() const { return train_.resolution; }
  int64_t width() const { return train_.width > 0 ? train_.width : train_.resolution; }
  int64_t n_frames(data::Split split) const { return table(split).n_frames; }
  /// Whether training clips are cropped or mirrored at random, so that a frame seldom recurs.
  bool crops_at_random() const;

  /// Declares the keys by which a list gives stored latents, in place of frames.
  void allow_latents(Settings& settings);
  bool gives_latents(data::Split split) const;

  /// What data.generate makes up, if not files of gliding shapes.
  std::function<std::shared_ptr<data::Dataset>(data::Split, int64_t resolution, int64_t n_frames)> generated;

 private:
  struct Table {
    std::filesystem::path path;
    std::string type, split;
    int64_t n_frames = 0, frame_interval = 0, resolution = 0, width = 0, num_sample = 0;
    bool use_flip = false;
    data::VideoListOptions::Evaluation evaluation = data::VideoListOptions::Evaluation::all;
  };

  /// With what test_data leaves unset taken from data.
  Table table(data::Split split) const;
  std::filesystem::path path();
  std::shared_ptr<data::Dataset> open_list(data::Split split) const;
  std::shared_ptr<data::Dataset> open_folder(data::Split split);

  const LoopConfig& loop_;
  Table train_{.type = "UCFDataset", .split = "training", .n_frames = 4, .frame_interval = 2, .resolution = 64};
  Table test_{.split = "validation"};
  data::VideoOptions folder_options_;
  bool generate_ = false, use_latent_ = false;
  std::optional<bool> test_use_latent_;
  double cache_gib_ = 2;
  std::filesystem::path folder_;
  std::map<data::Split, std::shared_ptr<const data::Dataset>> splits_;
};

}  // namespace kinema::trainers
