// Layouts that are files of video: which of them make up each split, and what their classes are.
#pragma once

#include "data/clips.h"

namespace kinema::data {

/// What pictures are taken for. Photos are numbered just as frames are, so only their use can tell.
enum class Pictures {
  frames,  ///< a folder of frames is a video, and other pictures are passed over
  images,  ///< each is a video of one frame
  either   ///< a folder of frames is a video, and so is each other picture
};

/// The videos at any depth below a folder, or the one that `source` is. An error if there are none.
std::vector<std::filesystem::path> find_videos(const std::filesystem::path& source, Pictures pictures,
                                               const std::function<void(const std::string&)>& on_note = {},
                                               const Names& known = {});

/// `options.path` is a folder of videos, with or without splits, or one video.
ClipSource video_files(const VideoOptions& options, Split split);

ClipSource ucf101(const std::filesystem::path& videos, const std::filesystem::path& lists, const VideoOptions& options,
                  Split split);

}  // namespace kinema::data
