// The processor time and memory that opening large inputs takes, at two sizes ten times apart.
//     kinema-bench-opening EMPTY_FOLDER SMALL_VIDEO
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>

#include "data/motion/bvh.h"
#include "data/video_dataset.h"
#include "data/video_list.h"
#include "engine/io/file.h"
#include "engine/io/weights.h"

namespace kinema {
namespace {

namespace fs = std::filesystem;

/// In a process of its own, so that the peak is that of `open` alone.
void measure(const char* what, int64_t count, const std::function<void()>& open) {
  if (::fork() == 0) {
    open();
    std::_Exit(0);
  }
  int status = 0;
  rusage usage{};
  require(::wait3(&status, 0, &usage) > 0 && status == 0, "could not open the ", what);
  const auto seconds = [](const timeval& time) {
    return static_cast<double>(time.tv_sec * 1'000'000 + time.tv_usec) / 1e6;
  };
  std::printf("%9ld %-32s %7.2f s %6ld MiB\n", count, what, seconds(usage.ru_utime) + seconds(usage.ru_stime),
              usage.ru_maxrss >> 10);
}

void videos(const fs::path& folder, const fs::path& video, int64_t count) {
  std::ofstream list(folder / "list.json");
  for (int64_t i = 0; i < count; ++i) {
    const fs::path copy = folder / concat(i % 100) / concat(i, video.extension());
    fs::create_directories(copy.parent_path());
    fs::copy_file(video, copy);
    list << (i == 0 ? '[' : ',') << R"({"label": 0, "video_path": )" << copy << '}';
  }
  list << ']' << std::flush;
  measure("videos in a folder", count, [&] {
    data::open_video_dataset({.path = folder, .n_frames = 2, .disk_cache = {folder / ".cache"}}, data::Split::train);
  });
  measure("videos in a JSON list", count, [&] { data::open_video_list({.path = folder / "list.json"}); });
}

void motion(const fs::path& path, int64_t frames) {
  constexpr int kJoints = 22;
  std::ofstream file(path);
  std::string frame;
  file << "HIERARCHY\n";
  for (int j = 0; j < kJoints; ++j, frame += "1.25 -30.5 7 ")
    file << (j == 0 ? "ROOT" : "JOINT") << " a { OFFSET 0 1 0 CHANNELS 3 Zrotation Yrotation Xrotation\n";
  for (int j = 0; j < kJoints; ++j) file << "}\n";
  file << "MOTION\nFrames: " << frames << "\nFrame Time: 0.01\n";
  for (int64_t t = 0; t < frames; ++t) file << frame << '\n';
  file.close();
  measure("frames of BVH", frames, [&] { data::read_bvh(path); });
}

/// Of 1 MB each. They are a hole in the file, which takes no disk.
void weights(const fs::path& path, int64_t count) {
  constexpr int64_t kBytes = 1'000'000;
  std::string header, start;
  for (int64_t i = 0; i < count; ++i) {
    header += concat(i == 0 ? "{\"" : ",\"", i, R"(":{"dtype":"F32","shape":[)", kBytes / 4, R"(],"data_offsets":[)",
                     i * kBytes, ',', (i + 1) * kBytes, i + 1 < count ? "]}" : "]}}");
  }
  header.resize(round_up(std::ssize(header), 8), ' ');
  io::put<uint64_t>(start, header.size());
  io::write_file_atomically(path, start + header);
  fs::resize_file(path, start.size() + header.size() + count * kBytes);
  measure("MB of safetensors", count, [&] { io::read_weights(path); });
}

}  // namespace
}  // namespace kinema

int main(int argc, char** argv) {
  using namespace kinema;
  if (argc != 3) return std::fputs("usage: kinema-bench-opening EMPTY_FOLDER SMALL_VIDEO\n", stderr), 2;
  for (const int64_t scale : {1, 10}) {
    const fs::path folder = fs::absolute(argv[1]) / concat(scale);
    fs::create_directories(folder);
    videos(folder, fs::absolute(argv[2]), 10'000 * scale);
    motion(folder / "motion.bvh", 100'000 * scale);
    weights(folder / "weights.safetensors", 1000 * scale);
  }
}
