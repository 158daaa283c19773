// The data set behind every layout: clips cut from videos, resized, cropped and scaled.
#pragma once

#include "data/video.h"
#include "data/video_dataset.h"

namespace kinema::data {

/// A stretch of a video.
struct Footage {
  std::shared_ptr<const Video> video;
  int64_t first = 0, frames = 0;
  int64_t label = 0;
};

/// What a layout found for one split.
struct ClipSource {
  std::string layout;
  std::vector<Footage> footage;
  int64_t video_count = 0;      ///< in all splits, if that is known
  bool item_per_video = false;  ///< with a random start; otherwise each window of frames is an item
  bool augments = false;        ///< unless the options say otherwise
  std::vector<std::string> class_names, warnings;
  std::string note;  ///< ends the description
};

std::shared_ptr<VideoDataset> make_clips(ClipSource source, const VideoOptions& options, Split split);

}  // namespace kinema::data
