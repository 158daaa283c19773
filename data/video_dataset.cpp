// The layouts: which videos make up a split, and what their classes are.
#include "data/video_dataset.h"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <set>

#include "data/clips.h"
#include "data/motion/text_file.h"
#include "kernels/common/philox.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;
using Names = std::set<std::string>;

bool is_hidden(const fs::path& path) { return path.filename().native().starts_with('.'); }
bool is_hdf5_file(const fs::path& path) { return extension_of(path) == ".hdf5" || extension_of(path) == ".h5"; }
std::string class_of(const fs::path& video) { return video.parent_path().filename(); }

void collect_videos(const fs::path& folder, bool takes_images, std::set<fs::path>& visited, Paths& found) {
  if (!visited.insert(fs::canonical(folder)).second) return;  // links may form a loop
  for (const fs::path& path : std::set<fs::path>(fs::directory_iterator(folder), {})) {
    if (is_hidden(path)) continue;
    if (fs::is_directory(path)) {
      collect_videos(path, takes_images, visited, found);
    } else if (is_video_file(path) || (takes_images && is_image_file(path))) {
      found.push_back(path);
    }
  }
}

/// The names of the videos' folders; none if any video lies directly in `root`.
Names find_classes(const fs::path& root, const Paths& videos) {
  Names classes;
  for (const fs::path& video : videos) {
    if (video == root / video.filename()) return {};
    classes.insert(class_of(video));
  }
  return classes;
}

void add_videos(ClipSource& source, const Videos& videos, const Names& classes = {}) {
  source.class_names.assign(classes.begin(), classes.end());
  const auto& names = source.class_names;
  for (const auto& video : videos) {
    const int64_t label = std::lower_bound(names.begin(), names.end(), class_of(video->name)) - names.begin();
    source.footage.push_back({video, 0, video->frames, label});
  }
}

void add_files(ClipSource& source, const Paths& files, const Names& classes, const VideoOptions& options) {
  const auto report = [&](const fs::path& file, std::string_view reason) {
    ++source.unreadable;
    options.on_unreadable(file, reason, std::ssize(files));
  };
  add_videos(source, options.on_unreadable ? open_videos(files, report) : open_videos(files), classes);
}

ClipSource bair(const fs::path& file) {
  ClipSource source{.layout = "BAIR", .item_per_video = true};
  add_videos(source, open_bair_hdf5(file));
  return source;
}

ClipSource hdf5_file(const fs::path& file, Split split) {
  if (hdf5_has(file, "frames")) {
    if (split != Split::test) return bair(file);
    const fs::path test = file.parent_path() / concat(file.stem(), "_test", file.extension());
    require(fs::exists(test), file, " has no test split: expected ", test, " beside it");
    return bair(test);
  }
  require(hdf5_has(file, "train_data") || hdf5_has(file, "test_data"), file,
          ": expected the array frames, or train_data, train_idx, test_data and test_idx");
  ClipSource source{.layout = "HDF5", .item_per_video = true};
  add_videos(source, open_concatenated_hdf5(file, split == Split::train ? "train" : "test"));
  return source;
}

ClipSource ucf101(const fs::path& videos, const fs::path& lists, const VideoOptions& options, Split split) {
  Names classes;
  for (const fs::path& folder : fs::directory_iterator(videos))
    if (fs::is_directory(folder) && !is_hidden(folder)) classes.insert(folder.filename());

  const fs::path list = lists / (split == Split::train ? "trainlist01.txt" : "testlist01.txt");
  std::set<fs::path> listed;
  for (TextFile lines(list); const auto line = lines.line();) {
    const std::string name = with_forward_slashes(line->substr(0, line->find_first_of(" \t")));
    lines.require(classes.contains(fs::path(name).parent_path()), name, " is not in a class's folder under ", videos);
    listed.insert(videos / name);
  }
  require(!listed.empty(), list, ": it lists no videos: expected one Class/name.avi a line");
  Paths present;
  std::copy_if(listed.begin(), listed.end(), std::back_inserter(present), [](auto& path) { return fs::exists(path); });

  ClipSource source{.layout = "UCF-101", .augments = true};
  if (present.size() < listed.size())
    source.warnings.push_back(concat(listed.size() - present.size(), " of the videos in ", list, " are missing"));
  add_files(source, present, classes, options);
  return source;
}

ClipSource split_folders(const VideoOptions& options, Split split) {
  const fs::path& root = options.path;
  const Paths train = find_videos(root / "train", options.takes_images);
  const Paths test = find_videos(root / "test", options.takes_images);
  const Names in_train = find_classes(root / "train", train), in_test = find_classes(root / "test", test);
  ClipSource source{.layout = "train and test folders"};
  Names classes;
  if (!in_train.empty() && !in_test.empty()) {
    classes = in_train;
    classes.insert(in_test.begin(), in_test.end());
    const Names& own = split == Split::train ? in_train : in_test;
    const auto [shifted, missing] = std::mismatch(own.begin(), own.end(), classes.begin());
    if (shifted != own.end())
      source.warnings.push_back(
          concat("the class ", *missing, " is missing from ", root / (split == Split::train ? "train" : "test"),
                 "; classes are numbered over both splits, so labels differ from the authors' code"));
  } else if (in_train != in_test) {
    source.warnings.push_back(concat(root, " has no classes, because not all of its videos are in a class's folder"));
  }
  add_files(source, split == Split::train ? train : test, classes, options);
  return source;
}

/// The last tenth of the frames, and at least one clip, is held out.
ClipSource single_video(const fs::path& file, const VideoOptions& options, Split split) {
  ClipSource source{.layout = "one video", .augments = true};
  add_videos(source, {open_video(file)});
  if (split == Split::all) return source;
  Footage& footage = source.footage[0];
  require(footage.frames / 2 >= options.span(), file, " has ", footage.frames,
          " frames, too few for a training clip and ", "a held-out clip of ", options.span(),
          " each; lower n_frames or add videos");
  const int64_t cut = footage.frames - std::max(options.span(), footage.frames / 10);
  source.note = concat("held out: frames ", cut, " to ", footage.frames - 1);
  footage.first = split == Split::train ? 0 : cut;
  footage.frames = split == Split::train ? cut : footage.frames - cut;
  return source;
}

std::set<fs::path> match_held_out(const fs::path& root, const Paths& files, const std::vector<std::string>& patterns) {
  std::set<fs::path> held_out;
  for (const std::string& pattern : patterns) {
    bool matched = false;
    for (const fs::path& file : files) {
      fs::path relative = file.lexically_relative(root);
      for (const fs::path& name : {file.stem(), file.filename(), relative, relative.parent_path() / file.stem()}) {
        if (name != pattern && ::fnmatch(pattern.c_str(), name.c_str(), 0) != 0) continue;
        held_out.insert(file);
        matched = true;
      }
    }
    require(matched, "held_out: \"", pattern, "\" matches no video in ", root, "; give a name such as \"",
            files[0].stem(), "\" or a glob, or leave held_out empty");
  }
  require(held_out.size() < files.size(), "held_out matches every video in ", root, ", leaving none to train on");
  return held_out;
}

/// A tenth of the files: those long enough for a clip whose names hash lowest, so adding files moves few others.
std::set<fs::path> choose_held_out(const Paths& files, const VideoOptions& options) {
  const fs::path& root = options.path;
  const int64_t n_frames = options.span();
  const auto left_to_training = [](const fs::path&, std::string_view) {};  // where it is reported
  std::multimap<uint32_t, fs::path> ranked;
  for (const fs::path& file : files) {
    const uint64_t name = kernels::hash_name(file.lexically_relative(root).replace_extension().native());
    ranked.emplace(kernels::make_philox(0, 0, name)(0).word[0], file);
  }
  const size_t wanted = std::max<size_t>(1, (files.size() + 5) / 10);
  std::set<fs::path> held_out;
  int64_t longest = 0;
  for (auto next = ranked.begin(); held_out.size() < wanted && next != ranked.end();) {
    Paths candidates;
    while (held_out.size() + candidates.size() < wanted && next != ranked.end()) candidates.push_back(next++->second);
    for (const auto& video :
         options.on_unreadable ? open_videos(candidates, left_to_training) : open_videos(candidates)) {
      if (video->frames >= n_frames) held_out.insert(video->name);
      longest = std::max(longest, video->frames);
    }
  }
  require(!held_out.empty(), root, ": clips have ", n_frames, " frames, but the longest video has ", longest,
          "; lower n_frames");
  return held_out;
}

ClipSource plain_folder(const VideoOptions& options, Split split) {
  const fs::path& root = options.path;
  Paths files = find_videos(root, options.takes_images);
  if (files.size() == 1 && options.held_out.empty()) return single_video(files[0], options, split);
  ClipSource source{.layout = "folder of videos", .augments = true};
  const Names classes = find_classes(root, files);
  if (split != Split::all) {
    const auto held_out =
        options.held_out.empty() ? choose_held_out(files, options) : match_held_out(root, files, options.held_out);
    std::erase_if(files, [&](const fs::path& file) { return held_out.contains(file) == (split == Split::train); });
    constexpr size_t kNamed = 8;
    auto file = held_out.begin();
    for (size_t i = 0; i < std::min(held_out.size(), kNamed); ++i)
      source.note += concat(i == 0 ? "held out: " : ", ", file++->lexically_relative(root));
    if (held_out.size() > kNamed) source.note += concat(" and ", held_out.size() - kNamed, " more");
  }
  add_files(source, files, classes, options);
  return source;
}

ClipSource find_source(const VideoOptions& options, Split split) {
  const fs::path& path = options.path;
  require(fs::exists(path), "there is no data at ", path.empty() ? "an empty path" : path.native(),
          ": expected a folder of videos, a video or an HDF5 file");
  const bool is_file = !fs::is_directory(path);
  const bool is_bair = fs::exists(path / "bair_pushing.hdf5") || fs::exists(path / "bair_pushing_test.hdf5");
  const bool is_ucf_root = fs::is_directory(path / "UCF-101") && fs::is_directory(path / "ucfTrainTestlist");
  const bool is_ucf_videos =
      fs::canonical(path).filename() == "UCF-101" && fs::is_directory(path / "../ucfTrainTestlist");
  const bool is_split = fs::is_directory(path / "train") && fs::is_directory(path / "test");
  if (!is_file && !is_bair && !is_ucf_root && !is_ucf_videos && !is_split) return plain_folder(options, split);

  require(options.held_out.empty() || split == Split::all, "held_out applies only to a plain folder of videos, and ",
          path, " has a split of its own; leave held_out empty");
  if (is_bair) return bair(path / (split == Split::train ? "bair_pushing.hdf5" : "bair_pushing_test.hdf5"));
  if (is_ucf_root) return ucf101(path / "UCF-101", path / "ucfTrainTestlist", options, split);
  if (is_ucf_videos) return ucf101(path, path / "../ucfTrainTestlist", options, split);
  if (is_split) return split_folders(options, split);
  return is_hdf5_file(path) ? hdf5_file(path, split) : single_video(path, options, split);
}

}  // namespace

Paths find_videos(const fs::path& folder, bool takes_images) {
  std::set<fs::path> visited;
  Paths found;
  collect_videos(folder, takes_images, visited, found);
  require(!found.empty(), folder, " holds no videos: expected files such as .mp4, .avi, .webm",
          takes_images ? ", .png, .jpg" : "", " or .npy in it or below it (for HDF5, give the file itself)");
  return found;
}

std::shared_ptr<VideoDataset> open_video_dataset(const VideoOptions& options, Split split) {
  require(options.resolution > 0 && options.resolution <= 16384, "resolution must be from 1 to 16384, not ",
          options.resolution);
  require(options.n_frames > 0, "n_frames must be positive, not ", options.n_frames);
  require(options.frame_interval > 0, "frame_interval must be positive, not ", options.frame_interval);
  require(options.test_clip_stride > 0, "test_clip_stride must be positive, not ", options.test_clip_stride);
  require(options.cache_bytes >= 0, "the frame cache cannot have ", options.cache_bytes, " bytes");
  try {
    return make_clips(find_source(options, split), options, split);
  } catch (const fs::filesystem_error& error) {
    fail("cannot read ", error.path1().empty() ? options.path : error.path1(), ": ", error.code().message());
  }
}

}  // namespace kinema::data
