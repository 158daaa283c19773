// Clips as FAR's loaders give them, from its JSON lists or from any layout of video_dataset.h.
#pragma once

#include <mutex>
#include <set>

#include "data/video_dataset.h"

namespace kinema::data {

/// Counts the videos that cannot be used.
class SkippedVideos {
 public:
  /// A line for the user, or nothing if the video has been counted before. An error once they are over 1% of `among`.
  std::string add(const std::string& video, std::string_view reason, int64_t among);

 private:
  std::set<std::string> names_;
};

/// An item has `video`, f32 [frames, 3, H, W] in [0, 1] and channels-last in memory. A video that cannot be read is
/// named and counted, and an item drawn as "instead" takes its place, until over 1% of the videos have failed.
class FrameDataset : public Dataset {
 public:
  StateDict get(int64_t index, ItemRandom& random) const final;
  StateDict pixel_levels() const override;

  /// What the user has not been told yet, a line each.
  std::vector<std::string> take_warnings() const;

 protected:
  virtual StateDict read(int64_t index, ItemRandom& random) const = 0;
  virtual std::string video_name(int64_t index) const = 0;
  virtual int64_t video_count() const = 0;

  void warn(std::string line) const;
  void skip(const std::string& video, std::string_view reason, int64_t among) const;

 private:
  mutable std::mutex mutex_;
  mutable SkippedVideos skipped_;
  mutable std::vector<std::string> warnings_;
};

/// With antialiasing, and with images as videos of one frame.
std::shared_ptr<FrameDataset> open_frame_folder(VideoOptions options, Split split);

}  // namespace kinema::data
