// What opening the videos of a folder finds out, kept so that the next start reads none of them.
#pragma once

#include <map>

#include "data/video.h"
#include "data/video_dataset.h"

namespace kinema::data {

/// As `open_video`, but a compressed video has its `digest`, and refuses to be read once its content has changed.
std::shared_ptr<const Video> open_with_digest(const std::filesystem::path& path);

/// A file counts as unchanged while its size, its inode and both its times are the same.
class VideoIndex {
 public:
  using OnFailure = std::function<void(const std::filesystem::path&, std::string_view reason)>;

  VideoIndex(std::filesystem::path root, const VideoOptions& options);

  const std::filesystem::path& root() const { return root_; }
  /// `names` start from the root. One process opens those that are new, on all its cores, while the others wait.
  /// With `on_unreadable`, a file that cannot be opened is reported there and left out.
  Videos open(const std::vector<std::string>& names, const OnFailure& on_unreadable = {});

  struct Record {
    std::string stamp, digest;
    std::string layout;  ///< Video::layout
    int64_t frames = 0, height = 0, width = 0;
  };

 private:
  void load();
  void save();

  std::filesystem::path root_;
  DiskCache cache_;
  const VideoOptions& options_;
  std::string key_;
  std::map<std::string, Record> records_;
};

}  // namespace kinema::data
