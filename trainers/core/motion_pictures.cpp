#include "trainers/core/motion_pictures.h"

#include <numeric>

#include "data/media.h"
#include "engine/ops/index.h"
#include "trainers/core/log.h"

namespace kinema::trainers {

Artefacts motion_pictures(const std::vector<data::SkeletonScene>& scenes, double fps, int64_t size,
                          int64_t most_frames) {
  const int64_t length = std::ssize(*scenes.at(0).subject);
  const auto draw = [=](const std::vector<int64_t>& frames) {
    std::vector<Tensor> clips;
    for (const data::SkeletonScene& scene : scenes) clips.push_back(data::draw_skeletons(scene, frames, size));
    return stack(clips, 0);
  };
  const auto sheet = [=] {
    constexpr int64_t kColumns = 6;
    std::vector<int64_t> frames(kColumns);
    for (int64_t i = 0; i < kColumns; ++i) frames[i] = (2 * i + 1) * length / (2 * kColumns);
    const int64_t margin = size / 6;
    return data::tile_frames(draw(frames).narrow(3, margin, size - 2 * margin), 0);
  };
  const auto video = [=] {
    std::vector<int64_t> frames(std::min(length, most_frames));
    std::iota(frames.begin(), frames.end(), 0);
    if (most_frames < length)
      note(concat("the video shows the first ", most_frames, " frames; see sample.video_frames"));
    return scenes.size() == 1 ? data::draw_skeletons(scenes[0], frames, size) : data::tile_clips(draw(frames), 0, 0);
  };
  return {.sheet = sheet, .video = video, .fps = fps, .sheet_tag = "samples/frames"};
}

}  // namespace kinema::trainers
