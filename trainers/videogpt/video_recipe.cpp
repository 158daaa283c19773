#include "trainers/videogpt/video_recipe.h"

#include <cstdlib>

#include <cmath>
#include "data/generated_clips.h"
#include "data/loader.h"
#include "data/media.h"
#include "data/video.h"
#include "engine/core/random.h"
#include "engine/io/weights.h"
#include "engine/ops/finite.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "models/metrics/image.h"
#include "trainers/core/artefacts.h"
#include "trainers/core/log.h"
#include "trainers/core/prerequisites.h"
#include "trainers/core/run_folder.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

constexpr const char* kI3dUrl =
    "https://github.com/wilson1yan/VideoGPT-Paper/raw/HEAD/videogpt/fvd/i3d_pretrained_400.pt";

/// Repeats the pixels of [count, frames, H, W, 3] until a clip is large enough to watch.
Tensor enlarged(const Tensor& clips) {
  const int64_t factor = std::max<int64_t>(128 / clips.size(2), 1);
  return clips.unsqueeze(3).unsqueeze(5).expand({-1, -1, -1, factor, -1, factor, -1}).flatten(4, 5).flatten(2, 3);
}

std::vector<fs::path> files_for(const SampleRequest& request) {
  return sample_files(
      request, {".mp4", ".gif", ".png", ".npy"}, "samples",
      request.events != nullptr ? FileTypes{".png", video_type()} : FileTypes{".npy", ".png", video_type()});
}

}  // namespace

VideoRecipe::VideoRecipe(std::string recipe_name) : Recipe(std::move(recipe_name)) {
  video_.on_unreadable = data::skip_a_few(note_from_anywhere);
  Settings& s = settings;
  s.add("data.path", video_.path, "a folder of videos, BAIR, UCF-101 or an HDF5 file");
  s.add("data.generate", generate_, "without a path, make up clips of moving shapes");
  s.add("data.dataset", dataset_name_,
        "without data.path or data.generate, the data is the folder of this name in $DATA_DIR");
  s.add("data.resolution", video_.resolution, "the height of a clip").at_least(1).below(16384);
  s.add("data.width", video_.width, "the width of a clip; 0: its height").at_least(0).below(16384);
  s.add("data.n_frames", video_.n_frames, "the frames of a clip").at_least(1).below(65536);
  s.add("data.frame_interval", video_.frame_interval, "the step between a clip's frames").at_least(1).below(65536);
  s.add("data.held_out", video_.held_out,
        "the test videos of a folder, as names or globs; none: its test/ or val/, or a tenth");
  s.add("data.test_clip_stride", video_.test_clip_stride, "frames between the starts of test clips").at_least(1);
  s.add("data.augment", video_.augment, "crop at random and mirror in training; auto: as the layout's authors do");
  s.add("data.cache_gib", cache_gib_, "memory for each split's decoded frames").at_least(0).below(1e6);
  s.add("sample.count", sample_count_, "clips that `sample` writes").at_least(1);
  s.add("sample.logged", logged_count_, "the clips in each sample that is made during training").at_least(1);
  s.add("sample.fps", fps_, "the frame rate of the videos that are written").above(0);
  s.add("fvd.weights", fvd_weights_, "i3d_pretrained_400.pt; with it, `eval` also gives FVD");
  s.add("fvd.clips", fvd_clips_, "the real clips, and the made ones, that FVD compares").at_least(2);
  s.add("fvd.truncate", fvd_truncate_, "truncate pixels instead of rounding, as the published figures did");
}

void VideoRecipe::set_clip_shape(const Dims& shape) {
  require(shape.size() == 3, "a clip's shape is [frames, height, width], got ", shape);
  video_.n_frames = shape[0];
  video_.resolution = shape[1];
  video_.width = shape[2] == shape[1] ? 0 : shape[2];
}

void VideoRecipe::prepare(const Setup& setup) {
  folder_ = setup.folder;
  if (!wants_fvd() || setup.synthetic) return;
  require(fs::is_regular_file(fvd_weights_), "fvd.weights: there is no file ", fvd_weights_, ". Get it from ", kI3dUrl);
  require(video_.n_frames >= I3d::kFewestFrames, "FVD needs clips of at least ", I3d::kFewestFrames,
          " frames, and data.n_frames is ", video_.n_frames);
}

std::vector<Prerequisite> VideoRecipe::prerequisites() {
  if (!wants_fvd()) return {};
  return {{"the metric fvd", {from_url(fvd_weights_, kI3dUrl)}, [this] { load_i3d(Device::cpu()); }}};
}

I3d VideoRecipe::load_i3d(Device device) const {
  return I3d::with_weights(io::read_weights(fvd_weights_), device, fvd_weights_.string());
}

fs::path VideoRecipe::data_path() {
  // The authors' flag must not lose in silence to what a run or a configuration holds.
  const std::string winner = !video_.path.empty() ? "data.path" : generate_ ? "data.generate" : "";
  if (settings.is_set_by(Source::flag, "data.dataset") && !winner.empty()) {
    require(settings.is_set_by(Source::flag, winner), "--dataset would have no effect, because ", winner, " is set (",
            settings.origin(winner), "). Pass --data $DATA_DIR/", dataset_name_);
  }
  if (!video_.path.empty()) return video_.path;
  if (generate_) {
    if (!splits_.empty()) return folder_ / "data";
    return generate_data(folder_, [&](const fs::path& own) {
      data::write_generated_clips(own, {.resolution = video_.resolution, .n_frames = video_.span() + 16});
    });
  }
  const char* root = std::getenv("DATA_DIR");
  require(root != nullptr, "no data was given. Pass --data PATH, or set DATA_DIR to the folder that holds ",
          dataset_name_);
  return fs::path(root) / dataset_name_;
}

std::shared_ptr<const data::VideoDataset> VideoRecipe::videos(data::Split split) {
  if (splits_.contains(split)) return splits_[split];
  data::VideoOptions options = video_;
  options.path = data_path();
  options.cache_bytes = static_cast<int64_t>(cache_gib_ * 0x1p30);
  options.disk_cache = loop.disk_cache();
  options.on_progress = progress_bar(1);
  options.holdout = &holdout;
  options.on_note = note_once;
  const auto opened = data::open_video_dataset(options, split);
  for (const std::string& warning : opened->warnings()) note("warning: " + warning);
  return splits_[split] = opened;
}

StateDict VideoRecipe::random_batch(int64_t size) const {
  const Dims clip = clip_shape();
  return {{"video", (random_uniform("video", {size, clip[0], clip[1], clip[2], 3}) - 0.5).movedim(-1, 1)}};
}

StateDict VideoRecipe::pick_clips(data::Split split, int64_t count, int64_t seed) {
  data::Loader loader(dataset(split), {.seed = static_cast<uint64_t>(seed), .workers = static_cast<int>(loop.workers)});
  std::map<std::string, std::vector<Tensor>> items;
  for (int64_t i = 0; i < count; ++i) {
    const StateDict item = loader.next()->tensors;
    for (const auto& [key, tensor] : item) items[key].push_back(tensor);
  }
  StateDict batch;
  for (const auto& [key, tensors] : items) batch.set(key, cat(tensors, 0));
  return batch;
}

int64_t VideoRecipe::previewed() const {
  return std::clamp<int64_t>(UINT16_MAX / (2 * (video_.resolution + 2)), 1, 64);
}

int64_t VideoRecipe::begin_sampling(const SampleRequest& request, bool shows_originals) const {
  const std::vector<fs::path> files = files_for(request);
  const int64_t count = request.events != nullptr ? logged_count_ : sample_count_;
  const bool is_named = files[0] == request.out;
  const int64_t tiles = (shows_originals ? 2 : 1) * (is_named ? count : std::min(count, previewed()));
  const Dims clip = clip_shape();
  const int64_t tile = std::max<int64_t>(128 / clip[1], 1) * std::max(clip[1], clip[2]) + 2;
  for (const fs::path& file : files) {
    const std::string type = data::extension_of(file);
    const bool fits = type == ".png" ? std::max(tiles * (clip[1] + 2), clip[0] * (clip[2] + 2)) <= UINT16_MAX
                                     : type == ".npy" || (std::sqrt(tiles) + 2) * static_cast<double>(tile) <= 16'000;
    require(fits || request.events != nullptr, file, " would be too large a picture of ", count,
            " clips. Write a .npy file, or ask for fewer");
  }
  return count;
}

fs::path VideoRecipe::show(const SampleRequest& request, const std::string& tag, const Tensor& clips,
                           const Tensor& originals) const {
  const Tensor own = to_bytes(require_finite<NotFinite>(clips, "what the model made")).movedim(1, -1);
  const std::vector<fs::path> files = files_for(request);
  const int64_t count = files[0] == request.out ? own.size(0) : std::min(own.size(0), previewed());
  const auto shown = [&] {
    const Tensor first = own.narrow(0, 0, count);
    return originals.defined() ? stack({to_bytes(originals.narrow(0, 0, count)).movedim(1, -1), first}, 1).flatten(0, 1)
                               : first;
  };
  const auto grid = [&] {
    const Tensor tiles = enlarged(shown());
    int64_t columns = 1;
    while (columns * columns < tiles.size(0) || (originals.defined() && columns % 2 != 0)) ++columns;
    return data::tile_clips(tiles, columns);
  };
  const Artefacts made{.sheet = [&] { return data::tile_frames(shown()); },
                       .video = grid,
                       .fps = fps_,
                       .sheet_tag = tag + "/frames",
                       .video_tag = tag + "/video",
                       .array = own};
  const bool is_folder = request.events == nullptr && files[0] != request.out;
  fs::path first = made.write(request, files);
  for (int64_t i = 0; is_folder && i < std::min<int64_t>(own.size(0), 32); ++i)
    data::write_video(request.out / concat("samples_", i, video_type()), own[i], fps_);
  return first;
}

int64_t VideoRecipe::fvd_count(data::Split split) {
  const int64_t available = dataset(split)->size();
  if (available < fvd_clips_)
    note(concat("warning: FVD on ", available, " clips, not ", fvd_clips_, "; it rises as the count falls"));
  return std::min(available, fvd_clips_);
}

Tensor VideoRecipe::fvd_features(const Tensor& clips) {
  if (!i3d_) i3d_ = load_i3d(model().device());
  return i3d_->features(
      to_bytes(require_finite<NotFinite>(clips, "what the model made"), fvd_truncate_).movedim(1, -1));
}

}  // namespace kinema::trainers
