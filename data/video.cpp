#include "data/video.h"

#include <algorithm>

#include "data/container.h"
#include "engine/io/npy.h"

namespace kinema::data {
namespace {

constexpr std::string_view kExtensions[] = {
    ".264", ".265",  ".3g2",  ".3gp",  ".3gpp", ".amv",  ".apng", ".asf",  ".avi",  ".divx", ".dv",  ".f4v",   ".flv",
    ".gif", ".h264", ".h265", ".hevc", ".ivf",  ".m1v",  ".m2t",  ".m2ts", ".m2v",  ".m4v",  ".mj2", ".mjpeg", ".mjpg",
    ".mkv", ".mod",  ".mov",  ".mp4",  ".mpe",  ".mpeg", ".mpg",  ".mts",  ".mxf",  ".npy",  ".nut", ".obu",   ".ogm",
    ".ogv", ".qt",   ".rm",   ".rmvb", ".tod",  ".ts",   ".vob",  ".vro",  ".webm", ".wmv",  ".wtv", ".y4m"};
constexpr std::string_view kImageExtensions[] = {".bmp", ".jpeg", ".jpg", ".png", ".webp"};

/// A `.npy` file is mapped for each read, since a process may hold only some 65,000 mappings. A `.npz` is unpacked
/// once.
class ArrayVideo : public Video {
 public:
  explicit ArrayVideo(const std::filesystem::path& path) {
    name = path;
    if (extension_of(path) == ".npz") unpacked_ = io::Npz(path)["video"];
    const Tensor array = pixels();
    require(array.dtype() == DType::u8 && array.rank() == 4 && array.size(3) == 3, path,
            ": a video must be uint8 [frames, height, width, 3], not ", array.dtype(), array.shape());
    frames = array.size(0);
    height = array.size(1);
    width = array.size(2);
  }

  void read(int64_t first, int64_t count, const Sink& sink) const override {
    const Tensor array = pixels();
    require(array.shape() == Dims{frames, height, width, 3}, name, " has changed since it was opened");
    for (int64_t t = first; t < first + count; ++t)
      sink({array.data<uint8_t>() + t * array.stride(0), array.stride(1), array.stride(2), array.stride(3)});
  }

 private:
  Tensor pixels() const { return unpacked_.defined() ? unpacked_ : io::read_npy(name); }

  Tensor unpacked_;
};

}  // namespace

std::string extension_of(const std::filesystem::path& path) {
  std::string extension = path.extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return extension;
}

bool is_video_file(const std::filesystem::path& path) {
  const std::string type = extension_of(path);
  if (type != ".png" && type != ".webp") return std::ranges::find(kExtensions, type) != std::end(kExtensions);
  try {
    const Picture picture = picture_in(io::Reader(path));
    return picture == Picture::animated_png || picture == Picture::animated_webp;
  } catch (const InputError&) {  // it may be a name to write to
    return false;
  }
}

bool is_image_file(const std::filesystem::path& path) {
  return std::ranges::find(kImageExtensions, extension_of(path)) != std::end(kImageExtensions);
}

std::shared_ptr<const Video> open_video(const std::filesystem::path& path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) return open_frame_folder(path);
  const std::string type = extension_of(path);
  return type == ".npy" || type == ".npz" ? std::make_shared<ArrayVideo>(path) : open_with_ffmpeg(path);
}

}  // namespace kinema::data
