// Writing MP4.
extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/opt.h>
#include <libswscale/swscale.h>
}

#include <algorithm>

#include "data/ffmpeg.h"
#include "data/video.h"

namespace kinema::data {
namespace {

using namespace ffmpeg;

Owned<AVCodecContext> open_encoder(int width, int height, double fps, int crf) {
  for (const char* name : {"libx264", "libopenh264", "mpeg4"}) {
    const AVCodec* codec = avcodec_find_encoder_by_name(name);
    if (codec == nullptr) continue;
    auto encoder = own(avcodec_alloc_context3(codec));
    encoder->width = width;
    encoder->height = height;
    encoder->pix_fmt = AV_PIX_FMT_YUV420P;
    encoder->colorspace = AVCOL_SPC_SMPTE170M;  // what swscale converts to
    encoder->color_range = AVCOL_RANGE_MPEG;
    encoder->framerate = av_d2q(fps, 60000);
    encoder->time_base = av_inv_q(encoder->framerate);
    encoder->flags |= AV_CODEC_FLAG_GLOBAL_HEADER;
    // For the same bytes in every run. With AVX-512, x264's rate control otherwise depends on memory that it never set.
    encoder->thread_count = 1;
    av_opt_set(encoder->priv_data, "x264-params", "cpu-independent=1", 0);
    if (av_opt_set_double(encoder->priv_data, "crf", crf, 0) < 0) {
      encoder->bit_rate = static_cast<int64_t>(std::max(4.0 * width * height * fps, 2e5));
      encoder->qmax = codec->id == AV_CODEC_ID_MPEG4 ? 2 : 16;
    }
    if (avcodec_open2(encoder.get(), codec, nullptr) >= 0) return encoder;
  }
  fail("FFmpeg has no H.264 or MPEG-4 encoder for ", width, 'x', height, " at ", fps, " frames a second; write a .gif");
}

/// An MP4 file that grows in memory.
class Muxer {
 public:
  explicit Muxer(const AVCodecContext& encoder) {
    AVFormatContext* output = nullptr;
    check(avformat_alloc_output_context2(&output, nullptr, "mp4", nullptr), "write MP4");
    output_.reset(output);
    check(avio_open_dyn_buf(&output->pb), "write MP4");
    stream_ = avformat_new_stream(output, nullptr);
    if (stream_ == nullptr) throw std::bad_alloc();
    stream_->time_base = encoder.time_base;
    check(avcodec_parameters_from_context(stream_->codecpar, &encoder), "write MP4");
    check(avformat_write_header(output, nullptr), "write MP4");
  }

  /// Encodes the picture, or with none drains the encoder.
  void add(AVCodecContext& encoder, const AVFrame* picture) {
    check(avcodec_send_frame(&encoder, picture), "encode a video");
    const auto packet = own(av_packet_alloc());
    for (int status = 0;
         (status = avcodec_receive_packet(&encoder, packet.get())) != AVERROR(EAGAIN) && status != AVERROR_EOF;) {
      check(status, "encode a video");
      packet->duration = 1;
      av_packet_rescale_ts(packet.get(), encoder.time_base, stream_->time_base);
      check(av_interleaved_write_frame(output_.get(), packet.get()), "write MP4");
    }
  }

  std::string finish() {
    check(av_write_trailer(output_.get()), "write MP4");
    uint8_t* bytes = nullptr;
    const int size = avio_get_dyn_buf(output_->pb, &bytes);
    return {bytes, bytes + size};
  }

 private:
  struct Close {
    void operator()(AVFormatContext* output) const {
      uint8_t* bytes = nullptr;
      if (output->pb != nullptr) avio_close_dyn_buf(output->pb, &bytes);
      av_free(bytes);
      avformat_free_context(output);
    }
  };

  std::unique_ptr<AVFormatContext, Close> output_;
  AVStream* stream_ = nullptr;
};

}  // namespace

std::string encode_mp4(const Tensor& video, double fps, int crf) {
  silence_log();
  const int64_t rows = video.size(1), columns = video.size(2);
  const auto rgb = make_frame(AV_PIX_FMT_RGB24, round_up(columns, 2), round_up(rows, 2));
  const int width = rgb->width, height = rgb->height;
  const auto encoder = open_encoder(width, height, fps, crf);
  const auto converter = own(sws_getContext(width, height, AV_PIX_FMT_RGB24, width, height, AV_PIX_FMT_YUV420P,
                                            SWS_AREA | SWS_ACCURATE_RND, nullptr, nullptr, nullptr));
  Muxer file(*encoder);
  for (int64_t t = 0; t < video.size(0); ++t) {
    for (int64_t y = 0; y < height; ++y) {
      const uint8_t* row = video.data<uint8_t>() + (t * rows + std::min(y, rows - 1)) * columns * 3;
      uint8_t* end = std::copy_n(row, columns * 3, rgb->data[0] + y * rgb->linesize[0]);
      if (width > columns) std::copy_n(end - 3, 3, end);
    }
    const auto picture = make_frame(AV_PIX_FMT_YUV420P, width, height);
    check(sws_scale(converter.get(), rgb->data, rgb->linesize, 0, height, picture->data, picture->linesize),
          "convert to YUV");
    picture->pts = t;
    file.add(*encoder, picture.get());
  }
  file.add(*encoder, nullptr);
  return file.finish();
}

}  // namespace kinema::data
