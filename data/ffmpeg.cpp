extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/opt.h>
#include <libswscale/swscale.h>
}

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>

#include "data/container.h"
#include "data/media.h"
#include "data/video.h"
#include "engine/io/file.h"

namespace kinema::data {
namespace {

constexpr int64_t kLongestSide = 16'384;

struct Free {
  void operator()(AVFormatContext* input) const { avformat_close_input(&input); }
  void operator()(AVCodecContext* codec) const { avcodec_free_context(&codec); }
  void operator()(AVPacket* packet) const { av_packet_free(&packet); }
  void operator()(AVFrame* frame) const { av_frame_free(&frame); }
  void operator()(SwsContext* converter) const { sws_freeContext(converter); }
};
template <class T>
using Owned = std::unique_ptr<T, Free>;

template <class T>
Owned<T> own(T* pointer) {
  if (pointer == nullptr) throw std::bad_alloc();
  return Owned<T>(pointer);
}

template <class... Parts>
int check(int status, const Parts&... doing) {
  if (status >= 0) return status;
  char reason[AV_ERROR_MAX_STRING_SIZE];
  av_strerror(status, reason, sizeof reason);
  fail("cannot ", doing..., ": ", +reason);
}

void silence_log() {
  static std::once_flag once;
  std::call_once(once, av_log_set_level, AV_LOG_QUIET);
}

/// With the padding that FFmpeg's vector code reads and writes.
Owned<AVFrame> make_frame(AVPixelFormat format, int64_t width, int64_t height) {
  auto frame = own(av_frame_alloc());
  frame->format = format;
  frame->width = static_cast<int>(width);
  frame->height = static_cast<int>(height);
  check(av_frame_get_buffer(frame.get(), 64), "hold a frame of ", width, 'x', height);
  return frame;
}

/// The demuxer of a picture, by its first bytes: collections hold many under the wrong extension.
const char* image_format(const std::string& path) {
  const io::MappedFile file(path);
  for (const auto& [magic, format] :
       {std::pair("\x89PNG", "png_pipe"), {"\xFF\xD8", "jpeg_pipe"}, {"BM", "bmp_pipe"}, {"RIFF", "webp_pipe"}}) {
    if (file.bytes().starts_with(magic)) return format;
  }
  fail("cannot read ", path, ": it is not a PNG, JPEG, BMP or WebP image");
}

/// The packets of a file's video stream, from a key frame on.
class Demuxer {
 public:
  explicit Demuxer(const std::string& path) : path_(path) {
    const char* image = is_image_file(path) ? image_format(path) : nullptr;
    // Containers that hold their own data, from local files: a playlist could name any file or host.
    AVDictionary* options = nullptr;
    const std::string allowed =
        concat("protocol_whitelist=file:format_whitelist=",
               image != nullptr ? image : "mov,avi,matroska,mpeg,mpegts,mpegvideo,m4v,flv,ogg,asf,gif,yuv4mpegpipe");
    check(av_dict_parse_string(&options, allowed.c_str(), "=", ":", 0), "read ", path);
    AVFormatContext* input = nullptr;
    const int status = avformat_open_input(&input, ("file:" + path).c_str(),
                                           image != nullptr ? av_find_input_format(image) : nullptr, &options);
    av_dict_free(&options);
    check(status, "read ", path, " as a video");
    input_.reset(input);
    check(avformat_find_stream_info(input, nullptr), "read ", path, " as a video");
    stream_ = input->streams[check(av_find_best_stream(input, AVMEDIA_TYPE_VIDEO, -1, -1, nullptr, 0), "find video in ",
                                   path)];
    for (unsigned i = 0; i < input->nb_streams; ++i)
      if (input->streams[i] != stream_) input->streams[i]->discard = AVDISCARD_ALL;
    advance();
  }

  const AVStream& stream() const { return *stream_; }
  /// Null at the end.
  const AVPacket* packet() const { return ended_ ? nullptr : packet_.get(); }

  void advance() {
    do {
      av_packet_unref(packet_.get());
      const int status = av_read_frame(input_.get(), packet_.get());
      ended_ = status == AVERROR_EOF;
      if (ended_) return;
      check(status, "read ", path_);
    } while (packet_->stream_index != stream_->index || packet_->size == 0 ||
             !(started_ || (packet_->flags & AV_PKT_FLAG_KEY) != 0));
    started_ = true;
  }

  /// Moves to a key frame near `time`, and returns whether it is shown no later than `limit`.
  bool seek(int64_t time, int64_t limit) {
    if (av_seek_frame(input_.get(), stream_->index, time, AVSEEK_FLAG_BACKWARD) < 0) return false;
    started_ = false;
    advance();
    return !ended_ && packet_->pts != AV_NOPTS_VALUE && packet_->pts <= limit;
  }

 private:
  std::string path_;
  Owned<AVFormatContext> input_;
  Owned<AVPacket> packet_ = own(av_packet_alloc());
  AVStream* stream_ = nullptr;
  bool started_ = false, ended_ = false;
};

/// How the stored picture is turned for display: transposed first, then flipped.
struct Orientation {
  bool transposed = false, flip_columns = false, flip_rows = false;

  static Orientation of(const AVStream& stream) {
    std::array<int32_t, 9> matrix{};
#if LIBAVFORMAT_VERSION_INT >= AV_VERSION_INT(60, 15, 100)
    const AVPacketSideData* side = av_packet_side_data_get(
        stream.codecpar->coded_side_data, stream.codecpar->nb_coded_side_data, AV_PKT_DATA_DISPLAYMATRIX);
    const uint8_t* data = side != nullptr && side->size >= sizeof matrix ? side->data : nullptr;
#else
    const uint8_t* data = av_stream_get_side_data(&stream, AV_PKT_DATA_DISPLAYMATRIX, nullptr);
#endif
    if (data != nullptr) std::memcpy(matrix.data(), data, sizeof matrix);
    // (x, y) is shown at (a x + c y, b x + d y).
    const int64_t a = matrix[0], b = matrix[1], c = matrix[3], d = matrix[4];
    return std::abs(b) > std::abs(a) ? Orientation{true, c < 0, b < 0} : Orientation{false, a < 0, d < 0};
  }

  Frame view(const AVFrame& rgb) const {
    Frame frame{rgb.data[0], rgb.linesize[0], 3, 1};
    if (transposed) std::swap(frame.row_stride, frame.column_stride);
    const auto flip = [&](int64_t& stride, int64_t size) {
      frame.pixels += (size - 1) * stride;
      stride = -stride;
    };
    if (flip_rows) flip(frame.row_stride, transposed ? rgb.width : rgb.height);
    if (flip_columns) flip(frame.column_stride, transposed ? rgb.height : rgb.width);
    return frame;
  }
};

/// Pictures in the order in which they are shown.
class Decoder {
 public:
  Decoder(Demuxer input, const std::string& path) : input_(std::move(input)), path_(path) {
    const AVCodecParameters* parameters = input_.stream().codecpar;
    const AVCodec* codec = avcodec_find_decoder(parameters->codec_id);
    require(codec != nullptr, "cannot decode ", path, ": FFmpeg has no decoder for ",
            avcodec_get_name(parameters->codec_id));
    codec_ = own(avcodec_alloc_context3(codec));
    check(avcodec_parameters_to_context(codec_.get(), parameters), "decode ", path);
    codec_->thread_count = 1;  // the loader's threads are the parallelism
    codec_->max_pixels = kLongestSide * kLongestSide;
    codec_->pkt_timebase = input_.stream().time_base;
    check(avcodec_open2(codec_.get(), codec, nullptr), "decode ", path);
  }

  /// Null at the end.
  Owned<AVFrame> next() {
    auto picture = own(av_frame_alloc());
    int status = 0;
    while ((status = avcodec_receive_frame(codec_.get(), picture.get())) == AVERROR(EAGAIN)) {
      check(avcodec_send_packet(codec_.get(), input_.packet()), "decode ", path_);  // no packet drains the decoder
      if (input_.packet() != nullptr) input_.advance();
    }
    if (status == AVERROR_EOF) return nullptr;
    check(status, "decode ", path_);
    return picture;
  }

  /// Converts by the picture's own matrix and range, and to `rgb`'s size should the stream's have changed.
  void to_rgb(const AVFrame& picture, AVFrame& rgb) {
    // A decoder paints over what it cannot read, and says so only here.
    require(picture.decode_error_flags == 0, path_, " is damaged: a frame can be decoded only in part");
    const std::array<int, 5> kind{picture.width, picture.height, picture.format, picture.colorspace,
                                  picture.color_range};
    if (!converter_ || kind != converted_kind_) {
      converted_kind_ = kind;
      converter_.reset(sws_getContext(picture.width, picture.height, static_cast<AVPixelFormat>(picture.format),
                                      rgb.width, rgb.height, AV_PIX_FMT_RGB24, SWS_BILINEAR, nullptr, nullptr,
                                      nullptr));
      require(converter_ != nullptr, "cannot convert the pixels of ", path_, " to RGB");
      // Where the picture does not say, its format decides: grey and JPEG's formats have the full range.
      int *from = nullptr, *to = nullptr, is_full = 0, to_full = 0, brightness = 0, contrast = 0, saturation = 0;
      if (sws_getColorspaceDetails(converter_.get(), &from, &is_full, &to, &to_full, &brightness, &contrast,
                                   &saturation) >= 0) {
        if (picture.color_range != AVCOL_RANGE_UNSPECIFIED) is_full = picture.color_range == AVCOL_RANGE_JPEG;
        const int* matrix = sws_getCoefficients(picture.colorspace);
        sws_setColorspaceDetails(converter_.get(), matrix, is_full, matrix, 1, brightness, contrast, saturation);
      }
    }
    check(sws_scale(converter_.get(), picture.data, picture.linesize, 0, picture.height, rgb.data, rgb.linesize),
          "convert the pixels of ", path_);
  }

 private:
  Demuxer input_;
  std::string path_;
  Owned<AVCodecContext> codec_;
  Owned<SwsContext> converter_;
  std::array<int, 5> converted_kind_{};
};

/// Opening reads the packets without decoding them. Where each has a time of its own, the sorted times number the
/// frames, which makes seeking exact. Otherwise frames are counted from the start of the file.
class EncodedVideo : public Video {
 public:
  explicit EncodedVideo(const std::filesystem::path& path) {
    name = path;
    compressed = true;
    Demuxer input(name);
    orientation_ = Orientation::of(input.stream());
    width = input.stream().codecpar->width;
    height = input.stream().codecpar->height;
    require(std::min(width, height) > 0, path, " is damaged: none of its frames can be decoded");
    require(std::max(width, height) <= kLongestSide, path, " has frames of ", width, 'x', height, ", and at most ",
            kLongestSide, " a side are read");
    if (orientation_.transposed) std::swap(width, height);

    for (; input.packet() != nullptr; input.advance()) {
      const AVPacket& packet = *input.packet();
      if ((packet.flags & AV_PKT_FLAG_KEY) != 0) key_times_.push_back(packet.pts);
      if ((packet.flags & AV_PKT_FLAG_DISCARD) == 0) times_.push_back(packet.pts);
    }
    require(!times_.empty(), path, " has no frames that can be decoded");
    std::sort(times_.begin(), times_.end());
    const bool timed = times_[0] != AV_NOPTS_VALUE &&
                       std::adjacent_find(times_.begin(), times_.end()) == times_.end() &&
                       std::is_sorted(key_times_.begin(), key_times_.end());
    // Frames shown before the first key frame depend on some that were cut away.
    if (timed) times_.erase(times_.begin(), std::lower_bound(times_.begin(), times_.end(), key_times_[0]));
    frames = is_image_file(path) ? 1 : std::ssize(times_);  // a JPEG may be followed by its previews
    if (!timed) times_ = key_times_ = {};
  }

  void read(int64_t first, int64_t count, const Sink& sink) const override {
    Decoder decoder(start_before(first), name);
    const auto rgb = orientation_.transposed ? make_frame(AV_PIX_FMT_RGB24, height, width)
                                             : make_frame(AV_PIX_FMT_RGB24, width, height);
    // A packet may stand for "the same picture again" and decode to nothing, so a picture lasts until the next.
    Owned<AVFrame> shown;
    int64_t shown_number = -1;
    for (int64_t wanted = first, decoded = 0; wanted < first + count; ++decoded) {
      Owned<AVFrame> picture = decoder.next();
      require(picture || frames - shown_number <= kLongestRepeat, name, " is damaged: only ", shown_number + 1,
              " of its ", frames, " frames can be decoded");
      const int64_t number = !picture ? frames : times_.empty() ? decoded : number_at(picture->pts);
      for (; wanted < std::min(number, first + count); ++wanted) {
        require(shown || picture, name, " is damaged: none of its frames can be decoded");
        decoder.to_rgb(shown ? *shown : *picture, *rgb);
        sink(orientation_.view(*rgb));
      }
      shown = std::move(picture);
      shown_number = number;
    }
  }

 private:
  static constexpr int64_t kLongestRepeat = 16;

  int64_t number_at(int64_t time) const {
    return std::upper_bound(times_.begin(), times_.end(), time) - times_.begin() - 1;
  }

  /// Some containers seek by decoding time and overshoot, so the key frame before is tried too, and then the start.
  Demuxer start_before(int64_t frame) const {
    if (times_.empty()) return Demuxer(name);
    const int64_t key = std::upper_bound(key_times_.begin(), key_times_.end(), times_[frame]) - key_times_.begin() - 1;
    for (int64_t candidate = key; candidate > std::max<int64_t>(0, key - 2); --candidate)
      if (Demuxer input(name); input.seek(key_times_[candidate], times_[frame])) return input;
    return Demuxer(name);
  }

  Orientation orientation_;
  std::vector<int64_t> times_, key_times_;
};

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

bool has_ffmpeg() { return true; }

std::shared_ptr<const Video> open_with_ffmpeg(const std::filesystem::path& path) {
  silence_log();
  const io::Reader file(path);
  file.reject_placeholder();
  require_whole_container(file);
  return std::make_shared<EncodedVideo>(path);
}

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
