#include "data/video_list.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "data/frame_cache.h"
#include "data/motion/text_file.h"
#include "data/pixels.h"
#include "data/video_index.h"
#include "engine/io/json.h"
#include "engine/io/npy.h"
#include "engine/io/torch_file.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;
using Type = VideoListOptions::Type;
using Evaluation = VideoListOptions::Evaluation;

struct Entry {
  fs::path video, actions;
  std::optional<int64_t> label;
};

/// A class's name is no number, but 3.0 and "3" are.
std::optional<int64_t> number_of(const io::Object& label) {
  using Kind = io::Object::Kind;
  if (label.kind() == Kind::integer || label.kind() == Kind::real) return label.as_int();
  const std::string_view text = label.kind() == Kind::string ? label.as_string() : std::string_view();
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::vector<Entry> read_entries(const fs::path& list, bool use_latent = false) {
  std::vector<Entry> entries;
  for (const io::Object& given : io::read_json(list).elements()) {
    const auto optional = [&](const char* key) { return given.find(key).value_or(io::Object()); };
    const io::Object actions = optional("action_path"), label = optional("label");
    entries.push_back({with_forward_slashes(given[use_latent ? "latent_path" : "video_path"].as_string()),
                       actions.is_none() ? "" : with_forward_slashes(actions.as_string()), number_of(label)});
  }
  require(!entries.empty(), list, " lists no videos");

  // Paths start from the working folder or, if only that finds any of the first few, from the list's.
  const auto any_found = [&](const fs::path& root) {
    return std::any_of(entries.begin(), entries.begin() + std::min<int64_t>(std::ssize(entries), 16),
                       [&](const Entry& entry) { return fs::exists(root / entry.video); });
  };
  if (any_found("")) return entries;
  require(any_found(list.parent_path()), list, " names videos that are not there, such as ", entries[0].video,
          ". Its paths start from the working folder, or from its own");
  for (Entry& entry : entries) {
    entry.video = list.parent_path() / entry.video;
    if (!entry.actions.empty()) entry.actions = list.parent_path() / entry.actions;
  }
  return entries;
}

/// A shuffle that is the same on every machine and in every run.
std::vector<Entry> shuffled(const std::vector<Entry>& entries, std::string_view name) {
  std::multimap<double, const Entry*> ranked;
  for (const Entry& entry : entries) ranked.emplace(ItemRandom(0, 0, std::ssize(ranked)).uniform(name), &entry);
  std::vector<Entry> result;
  for (const auto& [rank, entry] : ranked) result.push_back(*entry);
  return result;
}

std::vector<Entry> balanced(const std::vector<Entry>& entries, const VideoListOptions& options) {
  require(options.num_sample > 0, "the evaluation type Latte needs num_sample");
  std::map<int64_t, int64_t> taken;
  for (const Entry& entry : entries) {
    require(entry.label.has_value(), options.path, ": the evaluation type Latte needs a whole number as the label of ",
            entry.video);
    taken[*entry.label] = 0;
  }
  const int64_t each = ceil_div(options.num_sample, std::ssize(taken));
  std::vector<Entry> chosen;
  for (const Entry& entry : shuffled(entries, "within a label")) {
    if (taken[*entry.label]++ < each) chosen.push_back(entry);
  }
  return shuffled(chosen, "across labels");
}

Tensor integer(int64_t value) { return from_host(&value, {}, DType::i64); }

class VideoList : public Dataset {
 public:
  explicit VideoList(const VideoListOptions& options)
      : options_(options),
        entries_(read_entries(options.path, options.use_latent)),
        cache_(options.cache_bytes, options.disk_cache) {
    require(options.type == Type::ucf101 || (!options.use_flip && options.evaluation == Evaluation::all),
            "use_flip and evaluation_type apply only to UCFDataset, not to ", options.path);
    if (!options.training && options.evaluation == Evaluation::latte) entries_ = balanced(entries_, options);
    if (!options.training && options.evaluation == Evaluation::mcvd) {
      for (size_t i = 10; i < entries_.size(); i += 10) entries_[i / 10] = entries_[i];
      entries_.resize(ceil_div(size(), 10));
    }
    if (options.num_sample > size())
      options.on_note(concat("warning: num_sample is ", options.num_sample, ", but ", options.path, " gives only ",
                             size(), " videos"));
    if (options.num_sample > 0) entries_.resize(std::min(options.num_sample, size()));

    for (Entry& entry : entries_) {
      if (!options.training) io::expect_input(entry.video);
      if (options.type != Type::minecraft && !options.use_latent)
        entry.actions = options.type == Type::dmlab ? entry.video : "";
      has_actions_ = has_actions_ && !entry.actions.empty();
      has_labels_ = has_labels_ && entry.label;
    }
  }

  int64_t size() const final { return std::ssize(entries_); }
  std::string item_name(int64_t index) const override { return entries_.at(index).video; }
  std::string why_slow() const override { return cache_.why_slow(); }
  std::string describe() const override {
    return concat(options_.path, ": ", size(), " videos, in clips of ", options_.n_frames, " frames ",
                  options_.use_latent             ? "of stored latents"
                  : options_.type == Type::ucf101 ? concat("of ", options_.resolution, 'x', clip_size().width)
                                                  : "at their stored size");
  }

  StateDict pixel_levels() const override {
    if (options_.use_latent) return {};
    return {{"video", tabulate_levels([](int level, int) { return static_cast<float>(level) / 255; })}};
  }

  StateDict get(int64_t index, ItemRandom& random) const override {
    return read_or_replace(
        *this, index, random, [&](int64_t i) { return read(i, random); },
        [&](int64_t i, std::string_view reason) { skip(item_name(i), reason); });
  }

  void fill_cache(const Progress& on_progress) const override {
    const auto video_at = [&](int64_t index) -> std::shared_ptr<const Video> {
      try {
        return options_.type == Type::dmlab || options_.use_latent ? nullptr : open(entries_[index].video);
      } catch (const InputError& error) {
        skip(item_name(index), error.what());
        return nullptr;
      }
    };
    cache_.fill(
        size(), video_at, [&](const Video& video) { return resizer_of(video); },
        [&](const Video& video, std::string_view reason) { skip(video.name, reason); }, on_progress);
  }

 private:
  /// The frames start, start + interval, and so on.
  struct Span {
    int64_t start, count, interval;
  };

  void skip(const std::string& video, std::string_view reason) const {
    require(options_.on_unreadable != nullptr, video, ": ", reason);
    options_.on_unreadable(video, reason, size());
  }

  /// A compressed video is opened once. An array is not held, since it may have been unpacked.
  std::shared_ptr<const Video> open(const fs::path& file) const {
    std::unique_lock lock(mutex_);
    if (const auto found = opened_.find(file); found != opened_.end()) return found->second;
    lock.unlock();
    auto video = open_with_digest(file);
    if (!video->compressed) return video;
    lock.lock();
    return opened_.try_emplace(file, std::move(video)).first->second;
  }

  Resizer::Size clip_size() const {
    return {options_.resolution, options_.width > 0 ? options_.width : options_.resolution};
  }

  Resizer resizer_of(const Video& video) const {
    return {video, options_.type == Type::ucf101 ? clip_size() : std::min(video.height, video.width),
            Resizer::Filter::antialiased};
  }

  Span choose_frames(int64_t frames, const ItemRandom& random) const {
    const int64_t count = options_.n_frames, interval = options_.frame_interval;
    const int64_t starts = frames - (count - 1) * interval;
    if (starts >= 1 && options_.training) return {random.below("start", starts), count, interval};
    if (starts >= 1) return {0, count, options_.type == Type::bair ? 1 : interval};
    const bool pads = (options_.type == Type::bair || options_.type == Type::ucf101) && !options_.use_latent;
    require(frames > 0 && (pads || (!options_.training && frames >= count)), "it has ", frames,
            " frames, too few for a clip of ", count, " that are ", interval, " apart");
    return {0, std::min(count, frames), 1};
  }

  Resizer::Crop choose_crop(const Resizer& resizer, const ItemRandom& random) const {
    if (options_.type != Type::ucf101) return {0, 0, resizer.height(), resizer.width()};
    const Resizer::Size clip = clip_size();
    const auto edge = [&](std::string_view draw, int64_t slack) {
      return options_.training ? random.below(draw, slack + 1)
                               : static_cast<int64_t>(std::nearbyint(static_cast<double>(slack) / 2));
    };
    return {edge("top", resizer.height() - clip.height), edge("left", resizer.width() - clip.width), clip.height,
            clip.width, options_.use_flip && random.uniform("mirror") < 0.5};
  }

  static Tensor read_actions(const fs::path& file, const Span& span) {
    const Tensor all = io::Npz(file)["actions"];
    const int64_t last = span.start + (span.count - 1) * span.interval;
    require(all.rank() == 1 && all.numel() > last, file, ": expected an action for frame ", last, ", got ",
            all.shape());
    // The usual type is read in place, since a conversion is a kernel.
    const Tensor values = all.dtype() == DType::i64 ? all : all.to(DType::i64);
    std::vector<int64_t> chosen;
    for (int64_t t = span.start; t <= last; t += span.interval) chosen.push_back(values.data<int64_t>()[t]);
    return from_vector(chosen);
  }

  Tensor read_latents(const fs::path& file, const ItemRandom& random, Span& span) const {
    const Tensor all = io::read_torch(file).as_tensor();
    require(all.rank() == 4 && is_floating(all.dtype()), file, ": expected latents [frames, channels, h, w], got ",
            all);
    span = choose_frames(all.size(0), random);
    Tensor clip = empty(all.shape().with(0, span.count));
    for (int64_t t = 0; t < span.count; ++t) clip[t].copy_(all[span.start + t * span.interval]);
    return clip;
  }

  Tensor read_frames(const fs::path& file, const ItemRandom& random, Span& span) const {
    const auto video = open(file);
    span = choose_frames(video->frames, random);
    const Resizer resizer = resizer_of(*video);
    const Resizer::Crop crop = choose_crop(resizer, random);

    const Tensor clip = empty({options_.n_frames, crop.height, crop.width, 3});
    float* out = clip.data<float>();
    cache_.read(*video, resizer, span.start, span.count, span.interval,
                [&](const float* frame) { out = resizer.crop(frame, crop, 0, out); });
    std::fill(out, clip.data<float>() + clip.numel(), 0.0F);
    return clip.movedim(3, 1);
  }

  StateDict read(int64_t index, ItemRandom& random) const {
    const Entry& entry = entries_[index];
    Span span{};
    StateDict item{options_.use_latent ? StateDict::Entry("latent", read_latents(entry.video, random, span))
                                       : StateDict::Entry("video", read_frames(entry.video, random, span)),
                   {"index", integer(index)}};
    if (has_labels_) item.set("label", integer(*entry.label));
    if (has_actions_) item.set("action", read_actions(entry.actions, span));
    return item;
  }

  VideoListOptions options_;
  std::vector<Entry> entries_;
  bool has_labels_ = true, has_actions_ = true;
  mutable FrameCache cache_;
  mutable std::mutex mutex_;
  mutable std::map<fs::path, std::shared_ptr<const Video>> opened_;
};

}  // namespace

std::shared_ptr<Dataset> open_video_list(const VideoListOptions& options) {
  return std::make_shared<VideoList>(options);
}

std::vector<fs::path> listed_videos(const fs::path& list) {
  std::vector<fs::path> videos;
  for (const Entry& entry : read_entries(list)) videos.push_back(entry.video);
  return videos;
}

}  // namespace kinema::data
