#include "data/frame_dataset.h"

#include <algorithm>
#include <utility>

#include "data/pixels.h"
#include "engine/ops/pointwise.h"

namespace kinema::data {
namespace {

class FrameFolder : public FrameDataset {
 public:
  FrameFolder(VideoOptions options, Split split) {
    options.antialias = options.takes_images = true;
    options.on_unreadable = [this](const std::string& video, std::string_view reason, int64_t among) {
      skip(video, reason, among);
    };
    clips_ = open_video_dataset(options, split);
    for (const std::string& line : clips_->warnings()) warn(line);
  }

  int64_t size() const override { return clips_->size(); }
  std::string item_name(int64_t index) const override { return clips_->item_name(index); }
  std::string describe() const override { return clips_->describe(); }
  StateDict pixel_levels() const override { return {{"video", clips_->pixel_levels().at("video") + 0.5}}; }

 private:
  std::string video_name(int64_t index) const override { return clips_->video_name(index); }
  int64_t video_count() const override { return clips_->video_count(); }

  StateDict read(int64_t index, ItemRandom& random) const override {
    const Tensor clip = clips_->get(index, random).at("video");
    std::for_each_n(clip.data<float>(), clip.numel(), [](float& value) { value += 0.5F; });
    return {{"video", clip.transpose(0, 1)}};
  }

  std::shared_ptr<const VideoDataset> clips_;
};

}  // namespace

std::string SkippedVideos::add(const std::string& video, std::string_view reason, int64_t among) {
  const bool is_new = names_.insert(video).second;
  require(100 * std::ssize(names_) <= among, names_.size(), " of ", among,
          " videos cannot be used, which is over 1%. The latest is ", video, ": ", reason);
  return is_new ? concat("skipping ", video, " (", names_.size(), " of ", among, " videos so far): ", reason) : "";
}

StateDict FrameDataset::get(int64_t index, ItemRandom& random) const {
  for (int attempt = 0;; ++attempt) {
    const std::string video = video_name(index);
    try {
      return read(index, random);
    } catch (const InputError& error) {
      skip(video, error.what(), video_count());
      index = random.below(concat("instead ", attempt), size());
    }
  }
}

StateDict FrameDataset::pixel_levels() const {
  return {{"video", tabulate_levels([](int level, int) { return static_cast<float>(level) / 255; })}};
}

void FrameDataset::warn(std::string line) const {
  const std::scoped_lock lock(mutex_);
  warnings_.push_back(std::move(line));
}

void FrameDataset::skip(const std::string& video, std::string_view reason, int64_t among) const {
  const std::scoped_lock lock(mutex_);
  if (std::string line = skipped_.add(video, reason, among); !line.empty()) warnings_.push_back(std::move(line));
}

std::vector<std::string> FrameDataset::take_warnings() const {
  const std::scoped_lock lock(mutex_);
  return std::exchange(warnings_, {});
}

std::shared_ptr<FrameDataset> open_frame_folder(VideoOptions options, Split split) {
  return std::make_shared<FrameFolder>(std::move(options), split);
}

}  // namespace kinema::data
