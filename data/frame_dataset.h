// Clips as FAR's loaders give them: `video` is f32 [frames, 3, H, W] in [0, 1], and channels-last in memory.
#pragma once

#include "data/video_dataset.h"

namespace kinema::data {

/// Any layout of video_dataset.h, with antialiasing, and with images as videos of one frame. Its warnings go to
/// `on_note`.
std::shared_ptr<Dataset> open_frame_dataset(VideoOptions options, Split split);

}  // namespace kinema::data
