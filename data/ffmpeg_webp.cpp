// Animated WebP, which FFmpeg does not decode.
#include <webp/demux.h>

#include "data/ffmpeg.h"
#include "engine/io/file.h"

namespace kinema::data {
namespace {

WebPData webp_data(const io::Reader& file) {
  return {reinterpret_cast<const uint8_t*>(file.bytes().data()), file.size()};
}

/// Each frame is painted over the last, so every read starts at the first.
class AnimatedWebp : public Video {
 public:
  explicit AnimatedWebp(const std::filesystem::path& path) {
    name = path;
    compressed = true;
    const io::Reader file(path);
    const WebPData data = webp_data(file);
    const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> demuxer(WebPDemux(&data), WebPDemuxDelete);
    file.require(demuxer != nullptr, "this WebP animation is damaged");
    frames = WebPDemuxGetI(demuxer.get(), WEBP_FF_FRAME_COUNT);
    ffmpeg::set_size(*this, WebPDemuxGetI(demuxer.get(), WEBP_FF_CANVAS_WIDTH),
                     WebPDemuxGetI(demuxer.get(), WEBP_FF_CANVAS_HEIGHT));
  }

  void read(int64_t first, int64_t count, const Sink& sink) const override {
    const io::Reader file(name);
    const WebPData data = webp_data(file);
    const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(WebPAnimDecoderNew(&data, nullptr),
                                                                                     WebPAnimDecoderDelete);
    WebPAnimInfo info{};
    require(
        WebPAnimDecoderGetInfo(decoder.get(), &info) != 0 && info.canvas_height == height && info.canvas_width == width,
        name, " has changed since it was opened");
    for (int64_t t = 0; t < first + count; ++t) {
      uint8_t* rgba = nullptr;
      int time = 0;
      require(WebPAnimDecoderGetNext(decoder.get(), &rgba, &time) != 0, name, " is damaged: only ", t, " of its ",
              frames, " frames can be decoded");
      if (t >= first) sink({rgba, 4 * width, 4, 1});
    }
  }
};

}  // namespace

std::shared_ptr<const Video> open_animated_webp(const std::filesystem::path& path) {
  return std::make_shared<AnimatedWebp>(path);
}

}  // namespace kinema::data
