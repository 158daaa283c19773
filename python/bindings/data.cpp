// Data sets, the loader, and the readers and writers of pictures.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/shared_ptr.h>

#include <numeric>

#include "data/loader.h"
#include "data/media.h"
#include "data/motion/skeleton_video.h"
#include "data/video.h"
#include "data/video_dataset.h"
#include "engine/ops/finite.h"
#include "models/geometry/tensors.h"
#include "python/bindings/callbacks.h"

namespace kinema::python {
namespace {

namespace fs = std::filesystem;
using Shared = std::shared_ptr<const data::Dataset>;

constexpr std::array kSplits{"train", "test", "all", "validation"};

class PythonDataset final : public data::Dataset {
 public:
  explicit PythonDataset(nb::object items)
      : size_(static_cast<int64_t>(nb::len(items))), description_(nb::str(items).c_str()), items_(hold(items)) {}

  int64_t size() const override { return size_; }
  std::string item_name(int64_t index) const override { return concat("item ", index); }
  std::string describe() const override { return description_; }

  /// What the item draws through Kinema depends on nothing but the seed, the epoch and its number.
  StateDict get(int64_t index, data::ItemRandom& random) const override {
    const RandomScope draws(random.below("seed", int64_t{1} << 52), 0, Device::cpu());
    return in_python([&] { return state_of(nb::cast<Named>(items_->attr("get")(index))); });
  }

 private:
  int64_t size_;
  std::string description_;
  Held items_;
};

/// Its workers may be waiting for the GIL.
struct Loader {
  Loader(const Shared& dataset, const data::LoaderOptions& options) : batches(std::in_place, dataset, options) {}
  ~Loader() {
    const nb::gil_scoped_release released;
    batches.reset();
  }

  std::optional<data::Loader> batches;
};

Shared open_videos(const fs::path& path, const std::string& split, int64_t resolution, int64_t frames,
                   int64_t frame_interval, bool augment) {
  return data::open_video_dataset({.path = path,
                                   .resolution = resolution,
                                   .n_frames = frames,
                                   .augment = augment,
                                   .frame_interval = frame_interval},
                                  split_named(split));
}

Tensor read_video(const fs::path& path, int64_t first, std::optional<int64_t> wanted) {
  const auto video = data::open_video(path);
  const int64_t count = wanted.value_or(video->frames - first);
  require(first >= 0 && count > 0 && count <= video->frames - first, path, " has ", video->frames, " frames, not ",
          count, " from frame ", first);
  Tensor frames = empty({count, video->height, video->width, 3}, DType::u8);
  auto* out = frames.data<uint8_t>();
  video->read(first, count, [&](const data::Frame& frame) {
    for (int64_t y = 0; y < video->height; ++y) {
      for (int64_t x = 0; x < video->width; ++x) {
        for (int c = 0; c < 3; ++c)
          *out++ = frame.pixels[y * frame.row_stride + x * frame.column_stride + c * frame.channel_stride];
      }
    }
  });
  return frames;
}

geometry::Motion motion_of(const Tensor& poses) {
  require(poses.rank() == 3 && poses.size(0) > 0 && poses.size(1) >= 22 && poses.size(2) == 7,
          "expected the poses [frames, joints, 7] of at least SMPL's 22 body joints, got ", poses);
  geometry::Motion motion;
  for (int64_t frame = 0; frame < poses.size(0); ++frame)
    motion.push_back(geometry::unpack<geometry::Pose>(poses.detach()[frame]));
  return motion;
}

Tensor draw_skeletons(const Tensor& poses, const Maybe& ghost_poses, double floor, int64_t size) {
  require(!ghost_poses || ghost_poses->shape() == poses.shape(), "the ghost must have the shape of ", poses);
  require(size >= 16 && size <= 4096, "the size must be from 16 to 4096 pixels, got ", size);
  const geometry::Motion subject = motion_of(require_finite(poses, "the motion"));
  const geometry::Motion ghost =
      ghost_poses ? motion_of(require_finite(*ghost_poses, "the ghost")) : geometry::Motion();
  std::vector<int64_t> frames(subject.size());
  std::iota(frames.begin(), frames.end(), 0);
  return data::draw_skeletons({&subject, ghost_poses ? &ghost : nullptr, floor}, frames, size);
}

void bind_datasets(nb::module_& m) {
  const auto get = [](const data::Dataset& dataset, int64_t index, uint64_t seed) {
    data::ItemRandom random(seed, 0, index);
    return named(dataset.get(index, random));
  };
  nb::class_<data::Dataset>(m, "Dataset")
      .def("size", &data::Dataset::size)
      .def("describe", &data::Dataset::describe)
      .def("get", get, kUnlocked);
  m.def("dataset_of", dataset_of);
  m.def("open_videos", open_videos, kUnlocked);

  const auto open = [](Loader* self, const Shared& dataset, int64_t batch_size, bool shuffle, uint64_t seed,
                       int workers, bool drop_last, int64_t first_batch) {
    new (self) Loader(dataset, {.batch_size = batch_size,
                                .shuffle = shuffle,
                                .seed = seed,
                                .workers = workers,
                                .drop_last = drop_last,
                                .first_batch = first_batch,
                                .one_epoch = true});
  };
  const auto next = [](Loader& self) {
    const std::optional<data::Batch> batch = self.batches->next();
    return batch ? std::optional(named(batch->tensors)) : std::nullopt;
  };
  nb::class_<Loader>(m, "Loader").def("__init__", open, kUnlocked).def("next", next, kUnlocked);
}

}  // namespace

void rethrow(const nb::python_error& error) {
  if (error.matches(nb::module_::import_("kinema._engine").attr("InputError"))) fail(nb::str(error.value()).c_str());
  fail<Error>(error.what());
}

Shared dataset_of(nb::object items) { return std::make_shared<PythonDataset>(std::move(items)); }

const char* name_of(data::Split split) { return kSplits.at(static_cast<size_t>(split)); }

data::Split split_named(const std::string& name) {
  const auto* found = std::find(kSplits.begin(), kSplits.end(), name);
  require(found != kSplits.end(), "a split is train, validation, test or all, got '", name, "'");
  return static_cast<data::Split>(found - kSplits.begin());
}

void bind_data(nb::module_& m) {
  bind_datasets(m);
  m.def("read_video", read_video, "path"_a, "first"_a, "count"_a.none(), kUnlocked);
  m.def("write_video", data::write_video, kUnlocked);
  m.def("write_png", data::write_png, kUnlocked);
  m.def("tile_clips", data::tile_clips, kUnlocked);
  m.def("draw_skeletons", draw_skeletons, "poses"_a, "ghost"_a.none(), "floor"_a, "size"_a, kUnlocked);
}

}  // namespace kinema::python
