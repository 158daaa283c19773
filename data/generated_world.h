#pragma once

#include <memory>

#include "data/dataset.h"

namespace kinema::data {

/// Stay, left, right, up and down.
inline constexpr int64_t kWorldActions = 5;

/// Made-up episodes, in which each action moves a coloured shape by an eighth of the frame, unless a wall stops it. An
/// item has `video` as in frame_dataset.h, and `action`, i64 [frames]: what led to each frame.
std::shared_ptr<Dataset> generated_world(Split split, int64_t resolution, int64_t n_frames);

}  // namespace kinema::data
