// FAR's four data sets, each a JSON list of videos; docs/dcae.md describes them.
#pragma once

#include "data/video_dataset.h"

namespace kinema::data {

struct VideoListOptions {
  enum class Type { ucf101, bair, dmlab, minecraft };
  /// Which entries UCF-101 is evaluated on: all, every tenth, or as many of each label.
  enum class Evaluation { all, mcvd, latte };

  std::filesystem::path path;
  Type type = Type::ucf101;
  bool training = true;
  int64_t n_frames = 4, frame_interval = 2;
  int64_t resolution = 64;  ///< only UCF-101 is resized and cropped
  bool use_flip = false;
  int64_t num_sample = 0;  ///< entries to keep; 0: all
  Evaluation evaluation = Evaluation::all;

  /// As in VideoOptions.
  int64_t width = 0, cache_bytes = VideoOptions().cache_bytes;
  DiskCache::Options disk_cache;
  OnUnreadable on_unreadable;
  std::function<void(const std::string&)> on_note = [](const std::string&) {};
  /// Entries have `latent_path`, a torch file of [frames, channels, h, w], and an item has `latent` in place of
  /// `video`.
  bool use_latent = false;
};

/// Files are opened only when they are read. An item has `video` as in frame_dataset.h, `index` and, if every entry has
/// them, `label` and `action` [frames], all i64. Its draws are "start", "top", "left" and "mirror".
std::shared_ptr<Dataset> open_video_list(const VideoListOptions& options);

/// Each `video_path` of a list.
std::vector<std::filesystem::path> listed_videos(const std::filesystem::path& list);

}  // namespace kinema::data
