#include "data/clips.h"

#include <algorithm>

#include "data/frame_cache.h"
#include "data/pixels.h"

namespace kinema::data {
namespace {

std::string counted(int64_t count, std::string_view one, std::string_view many) {
  return concat(count, ' ', count == 1 ? one : many);
}

class Clips : public VideoDataset {
 public:
  Clips(ClipSource source, const VideoOptions& options, Split split)
      : clip_(options.resolution, options.clip_width()),
        n_frames_(options.n_frames),
        interval_(options.frame_interval),
        span_(options.span()),
        stride_(split == Split::train ? 1 : options.test_clip_stride),
        item_per_video_(source.item_per_video),
        augments_(split == Split::train && options.augment.value_or(source.augments)),
        filter_(options.antialias ? Resizer::Filter::antialiased : Resizer::Filter::plain),
        on_unreadable_(options.on_unreadable),
        cache_(options.cache_bytes, options.disk_cache) {
    class_names_ = std::move(source.class_names);
    warnings_ = std::move(source.warnings);
    const std::string_view role = split == Split::train        ? "training "
                                  : split == Split::test       ? "test "
                                  : split == Split::validation ? "validation "
                                                               : "";
    require(!source.footage.empty(), options.path, " has no ", role, "videos");

    video_count_ = std::max(std::ssize(source.footage), source.video_count);
    int64_t longest = 0, pixels = 0;
    std::vector<std::string> too_short;
    for (const Footage& footage : source.footage) {
      const Video& video = *footage.video;
      Resizer::check(video);
      longest = std::max(longest, footage.frames);
      if (footage.frames < span_) {
        too_short.push_back(video.name);
        continue;
      }
      entries_.push_back({footage, size_});
      const Resizer::Size resized = Resizer::size_for({video.height, video.width}, clip_, filter_);
      if (video.compressed) pixels += footage.frames * resized.height * resized.width;
      size_ += item_per_video_ ? 1 : (footage.frames - span_) / stride_ + 1;
    }
    require(size_ > 0, options.path, ": clips have ", span_, " frames, but the longest ", role, "video has ", longest,
            "; lower n_frames");
    cache_.expect(pixels * 3 * int64_t{sizeof(float)});
    if (!too_short.empty())
      warnings_.push_back(concat("left out ", counted(std::ssize(too_short), "video", "videos"), " of fewer than ",
                                 span_, " frames", too_short.size() == 1 ? ": " : ", such as ", too_short[0]));

    description_ = concat(options.path, " (", source.layout, "): ", size_, ' ', role, size_ == 1 ? "clip" : "clips",
                          " of ", n_frames_, 'x', clip_.height, 'x', clip_.width, " from ",
                          counted(std::ssize(entries_), "video", "videos"));
    if (n_classes() > 0) description_ += ", " + counted(n_classes(), "class", "classes");
    if (augments_) description_ += ", cropped and mirrored at random";
    if (!source.note.empty()) description_ += "; " + source.note;
  }

  int64_t size() const override { return size_; }
  std::string describe() const override { return description_; }
  bool augments() const override { return augments_; }
  std::string why_slow() const override { return cache_.why_slow(); }

  StateDict pixel_levels() const override {
    return {{"video", tabulate_levels([](int level, int) { return static_cast<float>(level) / 255 - 0.5F; })}};
  }

  std::string item_name(int64_t index) const override {
    const Entry& entry = entry_of(index);
    if (item_per_video_) return entry.footage.video->name;
    const int64_t start = entry.footage.first + (index - entry.first_item) * stride_;
    return concat(entry.footage.video->name, ", frames ", start, " to ", start + span_ - 1);
  }

  StateDict get(int64_t index, ItemRandom& random) const override {
    if (!on_unreadable_) return read(index, random);
    return read_or_replace(
        *this, index, random, [&](int64_t i) { return read(i, random); },
        [&](int64_t i, std::string_view reason) { skip(*entry_of(i).footage.video, reason); });
  }

  void fill_cache(const Progress& on_progress) const override {
    cache_.fill(
        std::ssize(entries_), [&](int64_t i) { return entries_[i].footage.video; },
        [&](const Video& video) { return Resizer(video, clip_, filter_); },
        [&](const Video& video, std::string_view reason) { skip(video, reason); }, on_progress);
  }

 private:
  struct Entry {
    Footage footage;
    int64_t first_item;
  };

  void skip(const Video& video, std::string_view reason) const {
    require(on_unreadable_ != nullptr, reason);
    on_unreadable_(video.name, reason, video_count_);
  }

  StateDict read(int64_t index, ItemRandom& random) const {
    const Entry& entry = entry_of(index);
    const Footage& footage = entry.footage;
    const Resizer resizer(*footage.video, clip_, filter_);
    const int64_t start =
        item_per_video_ ? random.below("start", footage.frames - span_ + 1) : (index - entry.first_item) * stride_;
    const auto edge = [&](std::string_view draw, int64_t slack) {
      return augments_ ? random.below(draw, slack + 1) : slack / 2;
    };
    const int64_t left = edge("left", resizer.width() - clip_.width),
                  top = edge("top", resizer.height() - clip_.height);
    const bool mirror = augments_ && random.uniform("mirror") < 0.5;

    const Tensor clip = empty({n_frames_, clip_.height, clip_.width, 3});
    float* out = clip.data<float>();
    cache_.read(*footage.video, resizer, footage.first + start, n_frames_, interval_, [&](const float* frame) {
      out = resizer.crop(frame, {top, left, clip_.height, clip_.width, mirror}, -0.5F, out);
    });

    StateDict item{{"video", clip.permute({3, 0, 1, 2})}};
    if (n_classes() > 0) {
      const Tensor label = empty({}, DType::i64);
      *label.data<int64_t>() = footage.label;
      item.set("label", label);
    }
    return item;
  }

  const Entry& entry_of(int64_t index) const {
    require(index >= 0 && index < size_, "there is no clip ", index, " among ", size_);
    return std::partition_point(entries_.begin(), entries_.end(),
                                [&](const Entry& entry) { return entry.first_item <= index; })[-1];
  }

  Resizer::Size clip_;
  int64_t n_frames_, interval_, span_, stride_;
  bool item_per_video_, augments_;
  Resizer::Filter filter_;
  OnUnreadable on_unreadable_;
  mutable FrameCache cache_;
  std::vector<Entry> entries_;
  int64_t size_ = 0, video_count_ = 0;
  std::string description_;
};

}  // namespace

std::shared_ptr<VideoDataset> make_clips(ClipSource source, const VideoOptions& options, Split split) {
  return std::make_shared<Clips>(std::move(source), options, split);
}

}  // namespace kinema::data
