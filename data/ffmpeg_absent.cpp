#include "data/media.h"
#include "data/video.h"

namespace kinema::data {

bool has_ffmpeg() { return false; }

std::shared_ptr<const Video> open_with_ffmpeg(const std::filesystem::path& path) {
  fail("cannot decode ", path, ": this build has no FFmpeg; build with -DKINEMA_FFMPEG=ON, or use .npy videos");
}

std::shared_ptr<const Video> reopen_with_ffmpeg(const Video& known, std::string_view) {
  return open_with_ffmpeg(known.name);
}

const std::string& decoder_version() {
  static const std::string kVersion = "no FFmpeg";
  return kVersion;
}

std::string encode_mp4(const Tensor&, double, int) {
  fail("cannot write MP4: this build has no FFmpeg; build with -DKINEMA_FFMPEG=ON, or write a .gif");
}

}  // namespace kinema::data
