// The threads of a training process, busy at once. `./run sanitize` runs this under ThreadSanitizer.
#include "data/loader.h"
#include "data/media.h"
#include "data/video_dataset.h"
#include "engine/io/npy.h"
#include "tests/io/files.h"
#include "trainers/core/checkpoint.h"
#include "trainers/core/checkpoint_writer.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;
using Threads = test::WithFolder;

TEST_F(Threads, CheckpointsAreWrittenWhileTheLoaderWorks) {
  for (const char* name : {"a.npy", "b.npy"})
    io::write_npy(folder / "arrays" / name, full({20, 6, 6, 3}, 9, DType::u8));
  std::vector<fs::path> sources{folder / "arrays"};
  if (data::has_ffmpeg()) sources.emplace_back("tests/data/files/forms");
  if (data::has_hdf5()) sources.emplace_back("tests/data/files/forms.hdf5");

  for (const fs::path& source : sources) {
    SCOPED_TRACE(source);
    const auto clips = [&] {  // with caches that fill up part of the way
      return data::open_video_dataset({.path = source,
                                       .resolution = 4,
                                       .n_frames = 2,
                                       .cache_bytes = 8000,
                                       .disk_cache = {folder / "cache", 20'000}},
                                      data::Split::train);
    };
    data::Loader busy(clips(), {.batch_size = 2, .workers = 4, .prefetch = 4, .drop_last = true});
    data::Loader alone(clips(), {.batch_size = 2, .workers = 0, .drop_last = true});
    const fs::path run = folder / "runs" / source.filename();
    CheckpointWriter writer(run, {.newest = 1});
    const Tensor weights = empty({2, 3, 2, 4, 4});
    for (int64_t step = 1; step <= 24; ++step) {
      weights.copy_(busy.next()->tensors.at("video"));
      const std::vector<float> expected = alone.next()->tensors.at("video").to_vector<float>();
      ASSERT_EQ(weights.to_vector<float>(), expected);
      writer.poll();
      if (step % 4 != 0) continue;
      writer.save({.recipe = "test", .step = step, .parts = {{"model", {{"w", weights}}}}}, "[model]");
      weights.fill_(0);  // as the next step would, while they are being written
      if (step == 24) {
        EXPECT_EQ(load_checkpoint(*writer.wait()).part("model").at("w").to_vector<float>(), expected);
      }
    }
  }
}

}  // namespace
}  // namespace kinema::trainers
