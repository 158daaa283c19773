// Clips from the on-disk layouts that docs/data.md describes.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/disk_cache.h"
#include "data/holdout.h"
#include "data/skipped_videos.h"

namespace kinema::data {

struct VideoOptions {
  std::filesystem::path path;
  int64_t resolution = 64;  ///< the short side is resized to this, and the long one cropped
  int64_t n_frames = 16;
  /// Frames between the starts of clips outside training, in every layout of video files. In HDF5 an item is a video.
  int64_t test_clip_stride = 16;
  /// Random crop and mirror in training. Unset: on for UCF-101, plain folders and single videos, otherwise off.
  std::optional<bool> augment;
  /// The test videos of a folder, as file stems or globs. Empty: its own test split, or else a tenth, chosen by name.
  std::vector<std::string> held_out;
  /// Memory for decoded and resized frames. A split that does not fit goes to `disk_cache`.
  int64_t cache_bytes = int64_t{2} << 30;

  int64_t frame_interval = 1;  ///< between the frames of a clip
  bool antialias = false;
  bool takes_images = false;  ///< in folders, as videos of one frame
  /// If given, a video that cannot be opened is left out, and another clip takes the place of one that cannot be read.
  OnUnreadable on_unreadable;

  /// Keeps the split from one opening to the next. Without it, the split follows from the files that are there now.
  Holdout* holdout = nullptr;
  int64_t test_span = 0;  ///< the `span` of held-out clips, if it is another
  /// Is told what the search of a folder has passed over.
  std::function<void(const std::string&)> on_note;

  int64_t width = 0;  ///< of a clip, if that is not `resolution`, which is then its height
  DiskCache::Options disk_cache;
  Progress on_progress;  ///< of opening the files

  int64_t clip_width() const { return width > 0 ? width : resolution; }
  /// The frames of a video that a clip stretches over.
  int64_t span() const { return (n_frames - 1) * frame_interval + 1; }
};

/// An item has `video`, f32 [3, T, H, W] in [-0.5, 0.5] and channels-last in memory, and, if there are classes,
/// `label`, i64 []. Its draws are "start", "left", "top" and "mirror".
class VideoDataset : public Dataset {
 public:
  /// In the order of their labels, which is the same in every split. Empty if the layout has no classes.
  const std::vector<std::string>& class_names() const { return class_names_; }
  int64_t n_classes() const { return static_cast<int64_t>(class_names_.size()); }
  /// What the user should be told about the files, a line each.
  const std::vector<std::string>& warnings() const { return warnings_; }

  /// Whether clips are cropped and mirrored at random.
  virtual bool augments() const = 0;

 protected:
  std::vector<std::string> class_names_, warnings_;
};

/// Recognises the layout from what is at `options.path`.
std::shared_ptr<VideoDataset> open_video_dataset(const VideoOptions& options, Split split);

}  // namespace kinema::data
