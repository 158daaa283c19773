// A video as a folder of numbered pictures.
#include <algorithm>
#include <charconv>
#include <map>

#include "data/video.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;
constexpr std::string_view kDigits = "0123456789";

/// The file name for each number. Empty unless this is a folder of frames.
std::map<int64_t, std::string> numbered_pictures(const fs::path& folder) {
  std::vector<fs::path> names;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const fs::path name = entry.path().filename();
    if (name.native().starts_with('.')) continue;
    if (entry.is_directory(ignored) || (!is_image_file(name) && is_video_file(name))) return {};
    if (is_image_file(name) && name.native().find_first_of(kDigits) != std::string::npos) names.push_back(name);
  }
  if (names.size() < 2 || is_video_file(folder / std::ranges::min(names))) return {};

  // What all names start and end with, less the digits that belong to the number.
  const std::string model = names[0].stem();
  std::string_view start = model, end = model;
  for (const fs::path& name : names) {
    const std::string stem = name.stem();
    while (!stem.starts_with(start)) start.remove_suffix(1);
    while (!stem.ends_with(end)) end.remove_prefix(1);
  }
  const size_t before = start.find_last_not_of(kDigits) + 1;
  const size_t after = end.size() - std::min(end.find_first_not_of(kDigits), end.size());

  std::map<int64_t, std::string> pictures;
  for (const fs::path& name : names) {
    const std::string stem = name.stem();
    if (stem.size() <= before + after) return {};
    const char* last = stem.data() + stem.size() - after;
    int64_t number = 0;
    const auto [stop, error] = std::from_chars(stem.data() + before, last, number);
    if (error != std::errc() || stop != last || number < 0 || !pictures.emplace(number, name).second) return {};
  }
  return pictures;
}

class FrameFolder : public Video {
 public:
  explicit FrameFolder(const fs::path& folder) {
    name = folder;
    compressed = true;
    std::vector<int64_t> steps;
    int64_t previous = 0;
    for (auto& [number, picture] : numbered_pictures(folder)) {
      if (!pictures_.empty()) steps.push_back(number - previous);
      pictures_.push_back(std::move(picture));
      previous = number;
    }
    require(!pictures_.empty(), folder,
            " is a folder, and not one of frames: two or more pictures whose names differ only in a number");

    // The numbers may be those of every fifth frame, or times that jitter.
    const auto longest = std::ranges::max_element(steps) - steps.begin();
    const int64_t gap = steps[longest];
    const auto usual = steps.begin() + (std::ssize(steps) - 1) / 2;
    std::ranges::nth_element(steps, usual);
    require(gap / 2 < *usual, folder, ": frames are missing between ", pictures_[longest], " and ",
            pictures_[longest + 1], "; restore them, or split the folder there");

    const auto first = open_video(folder / pictures_[0]);
    frames = std::ssize(pictures_);
    height = first->height;
    width = first->width;
  }

  void read(int64_t first, int64_t count, const Sink& sink) const override {
    for (int64_t t = first; t < first + count; ++t) {
      const auto picture = open_video(fs::path(name) / pictures_[t]);
      require(picture->height == height && picture->width == width, picture->name, " is ", picture->width, 'x',
              picture->height, ", but the first frame of its folder is ", width, 'x', height);
      picture->read(0, 1, sink);
    }
  }

 private:
  std::vector<std::string> pictures_;
};

}  // namespace

bool is_frame_folder(const fs::path& path) { return !numbered_pictures(path).empty(); }

std::shared_ptr<const Video> open_frame_folder(const fs::path& folder) { return std::make_shared<FrameFolder>(folder); }

}  // namespace kinema::data
