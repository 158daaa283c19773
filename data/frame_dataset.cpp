#include "data/frame_dataset.h"

#include <algorithm>

#include "engine/ops/pointwise.h"

namespace kinema::data {
namespace {

class FrameDataset : public Dataset {
 public:
  explicit FrameDataset(std::shared_ptr<const VideoDataset> clips) : clips_(std::move(clips)) {}

  int64_t size() const override { return clips_->size(); }
  std::string item_name(int64_t index) const override { return clips_->item_name(index); }
  std::string describe() const override { return clips_->describe(); }
  StateDict pixel_levels() const override { return {{"video", clips_->pixel_levels().at("video") + 0.5}}; }
  void fill_cache(const Progress& on_progress) const override { clips_->fill_cache(on_progress); }
  std::string why_slow() const override { return clips_->why_slow(); }

  StateDict get(int64_t index, ItemRandom& random) const override {
    StateDict item = clips_->get(index, random);
    const Tensor clip = item.at("video");
    std::for_each_n(clip.data<float>(), clip.numel(), [](float& value) { value += 0.5F; });
    item.set("video", clip.transpose(0, 1));
    return item;
  }

 private:
  std::shared_ptr<const VideoDataset> clips_;
};

}  // namespace

std::shared_ptr<Dataset> open_frame_dataset(VideoOptions options, Split split) {
  options.antialias = options.takes_images = true;
  const auto clips = open_video_dataset(options, split);
  for (const std::string& warning : clips->warnings()) {
    if (options.on_note) options.on_note("warning: " + warning);
  }
  return std::make_shared<FrameDataset>(clips);
}

}  // namespace kinema::data
