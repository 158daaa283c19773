// Which layout a path has, and the two layouts of HDF5.
#include "data/video_dataset.h"

#include "data/video_folder.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;

bool is_hdf5_file(const fs::path& path) { return extension_of(path) == ".hdf5" || extension_of(path) == ".h5"; }

void add_videos(ClipSource& source, const Videos& videos) {
  for (const auto& video : videos) source.footage.push_back({video, 0, video->frames});
}

ClipSource bair(const fs::path& file) {
  ClipSource source{.layout = "BAIR", .item_per_video = true};
  add_videos(source, open_bair_hdf5(file));
  return source;
}

ClipSource hdf5_file(const fs::path& file, Split split) {
  if (hdf5_has(file, "frames")) {
    if (split == Split::train || split == Split::all) return bair(file);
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

ClipSource find_source(const VideoOptions& options, Split split) {
  const fs::path& path = options.path;
  require(fs::exists(path), "there is no data at ", path.empty() ? "an empty path" : path.native(),
          ": expected a folder of videos, a video or an HDF5 file");
  const bool is_bair = fs::exists(path / "bair_pushing.hdf5") || fs::exists(path / "bair_pushing_test.hdf5");
  const bool is_ucf_root = fs::is_directory(path / "UCF-101") && fs::is_directory(path / "ucfTrainTestlist");
  const bool is_ucf_videos =
      fs::canonical(path).filename() == "UCF-101" && fs::is_directory(path / "../ucfTrainTestlist");
  const bool is_hdf5 = is_hdf5_file(path) && !fs::is_directory(path);
  if (!is_hdf5 && !is_bair && !is_ucf_root && !is_ucf_videos) return video_files(options, split);

  require(options.held_out.empty() || split == Split::all, "held_out applies only to a folder of videos, and ", path,
          " has a split of its own; leave held_out empty");
  if (is_bair) return bair(path / (split == Split::train ? "bair_pushing.hdf5" : "bair_pushing_test.hdf5"));
  if (is_ucf_root) return ucf101(path / "UCF-101", path / "ucfTrainTestlist", options, split);
  if (is_ucf_videos) return ucf101(path, path / "../ucfTrainTestlist", options, split);
  return hdf5_file(path, split);
}

}  // namespace

std::shared_ptr<VideoDataset> open_video_dataset(const VideoOptions& options, Split split) {
  require(options.resolution > 0 && options.resolution <= 16384, "resolution must be from 1 to 16384, not ",
          options.resolution);
  require(options.width >= 0 && options.width <= 16384, "width must be from 0 to 16384, not ", options.width);
  require(options.n_frames > 0, "n_frames must be positive, not ", options.n_frames);
  require(options.frame_interval > 0, "frame_interval must be positive, not ", options.frame_interval);
  require(options.test_clip_stride > 0, "test_clip_stride must be positive, not ", options.test_clip_stride);
  try {
    return make_clips(find_source(options, split), options, split);
  } catch (const fs::filesystem_error& error) {
    fail("cannot read ", error.path1().empty() ? options.path : error.path1(), ": ", error.code().message());
  }
}

}  // namespace kinema::data
