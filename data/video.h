// Frames from one video, whatever holds it.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/core/tensor.h"

namespace kinema::data {

/// Borrowed RGB pixels. Strides are in bytes, and may be negative.
struct Frame {
  const uint8_t* pixels;
  int64_t row_stride, column_stride, channel_stride;
};

/// Holds no open decoder, so any number of videos can exist, and threads can share them.
class Video {
 public:
  using Sink = std::function<void(const Frame&)>;

  virtual ~Video() = default;
  /// Gives `sink` exactly the frames [first, first + count), in order.
  virtual void read(int64_t first, int64_t count, const Sink& sink) const = 0;
  /// What `reopen_with_ffmpeg` needs in order not to read the file. Empty for other videos.
  virtual std::string layout() const { return {}; }
  /// An error unless the content still has its `digest`. Called after a read, it vouches for the pixels.
  virtual void require_unchanged() const {}

  std::string name;
  int64_t frames = 0, height = 0, width = 0;
  bool compressed = false;  ///< decoding costs enough to be worth a cache
  std::string digest;       ///< of the content, if that is known
};

using Videos = std::vector<std::shared_ptr<const Video>>;

/// Whether the extension, in either case, is that of a video. A `.png` or `.webp` file is one if it is animated.
bool is_video_file(const std::filesystem::path& path);
/// Whether it is that of a PNG, JPEG, BMP or WebP file, which opens as a video of one frame unless it is animated.
bool is_image_file(const std::filesystem::path& path);
/// Whether this is a folder of two or more pictures whose names differ only in one number, with no video and no other
/// folder in it. Hidden files, pictures without a digit in their name, and files of other kinds do not count.
bool is_frame_folder(const std::filesystem::path& path);
/// A `.npy` file of u8 [T, H, W, 3], a `.npz` file with such an array named `video`, a folder of frames, or whatever
/// FFmpeg decodes.
std::shared_ptr<const Video> open_video(const std::filesystem::path& path);
/// The extension in lower case, with its dot.
std::string extension_of(const std::filesystem::path& path);

// From frame_folder.cpp.

std::shared_ptr<const Video> open_frame_folder(const std::filesystem::path& folder);

// From ffmpeg*.cpp.

std::shared_ptr<const Video> open_with_ffmpeg(const std::filesystem::path& path);
std::shared_ptr<const Video> reopen_with_ffmpeg(const Video& known, std::string_view layout);
/// All that decoded pixels depend on besides the file: the libraries, and the instructions that they choose.
const std::string& decoder_version();
std::shared_ptr<const Video> open_animated_webp(const std::filesystem::path& path);
/// `video` is dense u8 [T, H, W, 3] on the CPU. `crf` is x264's loss of quality, from 0 to 51; the default is close to
/// lossless, since these videos are looked at for a model's flaws.
std::string encode_mp4(const Tensor& video, double fps, int crf = 12);

// From hdf5.cpp.

bool hdf5_has(const std::filesystem::path& path, const std::string& name);
/// `frames`, u8 [N, 3, T, H, W].
Videos open_bair_hdf5(const std::filesystem::path& path);
/// `SPLIT_data`, u8 [all frames, H, W, 3], and `SPLIT_idx`, the first frame of each video.
Videos open_concatenated_hdf5(const std::filesystem::path& path, const std::string& split);

}  // namespace kinema::data
