// How long a folder of videos takes to open, and how many 16x64x64 clips a second of processor time then gives.
//     kinema-bench-clips FOLDER CACHE_FOLDER BATCHES
#include <chrono>
#include <cstdio>
#include <ctime>

#include "data/loader.h"
#include "data/video_dataset.h"

int main(int argc, char** argv) {
  using namespace kinema;
  if (argc != 4) return std::fputs("usage: kinema-bench-clips FOLDER CACHE_FOLDER BATCHES\n", stderr), 2;
  constexpr int64_t kBatch = 32;
  const int64_t batches = std::atoll(argv[3]);

  // No memory for frames, as for a data set that is far larger than it.
  const data::VideoOptions options{.path = argv[1], .cache_bytes = 0, .disk_cache = {argv[2]}};
  const auto began = std::chrono::steady_clock::now();
  const auto clips = data::open_video_dataset(options, data::Split::train);
  data::open_video_dataset(options, data::Split::test);
  const std::chrono::duration<double> opening = std::chrono::steady_clock::now() - began;

  const std::clock_t start = std::clock();
  data::Loader loader(clips, {.batch_size = kBatch, .workers = -1, .drop_last = true, .packs_pixels = true});
  for (int64_t i = 0; i < batches; ++i) loader.next();
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  std::printf("{\"opening_seconds\": %g, \"clips_per_cpu_second\": %g}\n", opening.count(),
              static_cast<double>(batches * kBatch) / seconds);
}
