// Which frames a file has, and the pictures for any run of them.
extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/cpu.h>
}

#include <algorithm>

#include "data/container.h"
#include "data/ffmpeg_screen.h"
#include "engine/io/checksum.h"

namespace kinema::data {
namespace {

using namespace ffmpeg;

/// Those whose first packet may say how to turn the picture, and may be called a key without being one.
bool is_h26x(const AVCodecParameters& video) {
  return video.codec_id == AV_CODEC_ID_H264 || video.codec_id == AV_CODEC_ID_HEVC;
}

/// The packets of a file's video stream, from a key frame on.
class Demuxer {
 public:
  enum class Use { listing, decoding };

  /// Without a `format`, FFmpeg recognises it.
  Demuxer(const std::string& path, const std::string& format, Use use = Use::decoding) : path_(path) {
    AVIOContext* file = nullptr;
    check(avio_open(&file, ("file:" + path).c_str(), AVIO_FLAG_READ), "read ", path);
    file_.reset(file);
    AVFormatContext* input = own(avformat_alloc_context()).release();
    input->pb = file;
    input->protocol_whitelist = av_strdup("none");  // a playlist could name any other file, or a host
    check(avformat_open_input(&input, ("file:" + path).c_str(),
                              format.empty() ? nullptr : av_find_input_format(format.c_str()), nullptr),
          "read ", path, " as a video");
    input_.reset(input);
    // FFmpeg would draw a .txt or .bin file as a terminal shows it.
    const std::string_view found = input->iformat->name;
    require(found != "tty" && found != "bin", "cannot read ", path, " as a video: it is text, or plain bytes");
    if (!is_described(use)) check(avformat_find_stream_info(input, nullptr), "read ", path, " as a video");
    stream_ = input->streams[check(av_find_best_stream(input, AVMEDIA_TYPE_VIDEO, -1, -1, nullptr, 0), "find video in ",
                                   path)];
    require((stream_->disposition & AV_DISPOSITION_ATTACHED_PIC) == 0, path, " holds a cover picture, but no video");
    for (unsigned i = 0; i < input->nb_streams; ++i)
      if (input->streams[i] != stream_) input->streams[i]->discard = AVDISCARD_ALL;
    advance();
  }

  AVStream& stream() const { return *stream_; }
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

  /// Moves to a key frame near `time`.
  bool seek(int64_t time) {
    if (av_seek_frame(input_.get(), stream_->index, time, AVSEEK_FLAG_BACKWARD) < 0) return false;
    started_ = false;
    advance();
    return !ended_;
  }

 private:
  /// Probing decodes a picture, which a header can make needless. Matroska's does not say how far frames are reordered.
  bool is_described(Use use) const {
    const std::span streams(input_->streams, input_->nb_streams);
    const auto is_video = [](const AVStream* stream) { return stream->codecpar->codec_type == AVMEDIA_TYPE_VIDEO; };
    const std::string_view format = input_->iformat->name;
    return std::ranges::count_if(streams, is_video) == 1 &&
           is_h26x(*(*std::ranges::find_if(streams, is_video))->codecpar) &&
           (format.starts_with("mov") || (format.starts_with("matroska") && use == Use::listing));
  }

  std::string path_;
  Owned<AVIOContext> file_;
  Owned<AVFormatContext> input_;
  Owned<AVPacket> packet_ = own(av_packet_alloc());
  AVStream* stream_ = nullptr;
  bool started_ = false, ended_ = false;
};

class Decoder {
 public:
  Decoder(const AVCodecParameters& parameters, const std::string& path) : path_(path) {
    const AVCodec* codec = avcodec_find_decoder(parameters.codec_id);
    require(codec != nullptr, "cannot decode ", path, ": FFmpeg has no decoder for ",
            avcodec_get_name(parameters.codec_id));
    codec_ = own(avcodec_alloc_context3(codec));
    check(avcodec_parameters_to_context(codec_.get(), &parameters), "decode ", path);
    codec_->thread_count = 1;  // the loader's threads are the parallelism
    codec_->max_pixels = kLongestSide * kLongestSide;
    check(avcodec_open2(codec_.get(), codec, nullptr), "decode ", path);
  }

  AVCodecContext& codec() { return *codec_; }

  /// No packet drains the decoder.
  void send(const AVPacket* packet) { check(avcodec_send_packet(codec_.get(), packet), "decode ", path_); }

  /// The next picture in the order in which they are shown. `feed` must `send` one packet. Null at the end.
  Owned<AVFrame> next(const std::function<void()>& feed) {
    auto picture = own(av_frame_alloc());
    int status = 0;
    while ((status = avcodec_receive_frame(codec_.get(), picture.get())) == AVERROR(EAGAIN)) feed();
    if (status == AVERROR_EOF) return nullptr;
    check(status, "decode ", path_);
    return picture;
  }

  /// The picture of one packet alone, if it has one.
  Owned<AVFrame> only(const AVPacket& packet) {
    send(&packet);
    return next([&] { send(nullptr); });
  }

 private:
  std::string path_;
  Owned<AVCodecContext> codec_;
};

/// A file's pictures, from where its demuxer stands.
class Player {
 public:
  Player(Demuxer input, const std::string& path)
      : input_(std::move(input)), decoder_(*input_.stream().codecpar, path) {}

  /// Null at the end.
  Owned<AVFrame> next() {
    if (waiting_) return std::move(waiting_);
    return decoder_.next([&] {
      decoder_.send(input_.packet());
      if (input_.packet() != nullptr) input_.advance();
    });
  }

  /// Whether the packet at hand gives a whole picture by itself, which then comes next. Containers also call a packet a
  /// key if it only starts a gradual refresh.
  bool starts_afresh() {
    // H.264's decoder would otherwise hold back the last pictures of a file that ends soon after an open group starts.
    decoder_.codec().flags |= AV_CODEC_FLAG_OUTPUT_CORRUPT;
    const int64_t time = input_.packet()->pts;
    Owned<AVFrame> picture = next();
    while (picture && picture->pts < time) picture = next();
    waiting_ = std::move(picture);
    return waiting_ && waiting_->pts == time && waiting_->pict_type <= AV_PICTURE_TYPE_I;
  }

 private:
  Demuxer input_;
  Decoder decoder_;
  Owned<AVFrame> waiting_;
};

Owned<AVFrame> required(Owned<AVFrame> picture, const std::string& path) {
  require(picture != nullptr, path, " is damaged: none of its frames can be decoded");
  return picture;
}

/// Where each frame has a time of its own, the sorted times number the frames, which makes seeking exact. Otherwise
/// frames are counted from the start of the file.
class EncodedVideo : public Video {
 public:
  EncodedVideo(const std::filesystem::path& path, std::string format) : format_(std::move(format)) {
    name = path;
    compressed = true;
    if (!list_packets() && !trim_start()) list_pictures();
    set_size(*this, geometry_.width(), geometry_.height());
    require(!times_.empty(), path, " has no frames that can be decoded");
    frames = std::ssize(times_);
    std::ranges::sort(times_);
    if (times_[0] == AV_NOPTS_VALUE || std::ranges::adjacent_find(times_) != times_.end() ||
        !std::ranges::is_sorted(keys_, {}, &Key::time)) {
      times_ = std::vector<int64_t>();
      keys_ = std::vector<Key>();
    }
  }

  EncodedVideo(const Video& known, io::Unpacker layout) : Video(known), format_(layout.text()) {
    for (int64_t* side : {&geometry_.columns, &geometry_.rows}) *side = layout.take<int64_t>();
    for (bool* turn : {&geometry_.transposed, &geometry_.flip_columns, &geometry_.flip_rows})
      *turn = layout.take<bool>();
    keys_.resize(layout.take<size_t>());
    for (Key& key : keys_) key = layout.take<Key>();
    while (!layout.empty()) times_.push_back(layout.take<int64_t>());
  }

  std::string layout() const override {
    std::string bytes;
    io::put_text(bytes, format_);
    for (const int64_t side : {geometry_.columns, geometry_.rows}) io::put<int64_t>(bytes, side);
    for (const bool turn : {geometry_.transposed, geometry_.flip_columns, geometry_.flip_rows})
      io::put<bool>(bytes, turn);
    io::put<size_t>(bytes, keys_.size());
    for (const Key& key : keys_) io::put<Key>(bytes, key);
    for (const int64_t time : times_) io::put<int64_t>(bytes, time);
    return bytes;
  }

  void read(int64_t first, int64_t count, const Sink& sink) const override {
    Player player = start_before(first);
    Screen screen(geometry_, name);
    // A packet may stand for "the same picture again" and decode to nothing, so a picture lasts until the next.
    Owned<AVFrame> shown;
    int64_t shown_number = -1;
    for (int64_t wanted = first, decoded = 0; wanted < first + count; ++decoded) {
      Owned<AVFrame> picture = player.next();
      const int64_t number = !picture ? frames : times_.empty() ? decoded : number_at(picture->pts);
      require(shown || number <= wanted, name, " is damaged: frame ", wanted, " cannot be decoded");
      require(picture || frames - shown_number <= kLongestRepeat, name, " is damaged: only ", shown_number + 1,
              " of its ", frames, " frames can be decoded");
      for (; wanted <= number && wanted < first + count; ++wanted)
        sink(screen.show(wanted < number ? *shown : *picture));
      shown = std::move(picture);
      shown_number = number;
    }
  }

 private:
  static constexpr int64_t kLongestRepeat = 16;

  struct Key {
    int64_t time, bytes;
  };

  /// Takes each packet for a frame, and returns whether nothing about the first few casts doubt on that.
  bool list_packets() {
    Demuxer input(name, format_, Demuxer::Use::listing);
    const AVCodecParameters& video = *input.stream().codecpar;
    require(input.packet() != nullptr, name, " has no frames that can be decoded");
    Owned<AVFrame> first;
    if (is_h26x(video)) {
      Decoder decoder(video, name);
      decoder.codec().skip_loop_filter = AVDISCARD_ALL;
      const auto packet = own(av_packet_clone(input.packet()));
      packet->flags &= ~AV_PKT_FLAG_DISCARD;  // by an edit list
      first = decoder.only(*packet);
    }
    geometry_ = Geometry::of(input.stream(), first.get());
    bool is_plain = !is_h26x(video) || (first && video.field_order <= AV_FIELD_PROGRESSIVE);

    const int64_t start = input.packet()->pts;
    for (int64_t i = 0; input.packet() != nullptr; input.advance(), ++i) {
      const AVPacket& packet = *input.packet();
      // An open group's second packet is shown before its first. Without times, a B-frame is one that is not delayed.
      if (i == 1 && start != AV_NOPTS_VALUE) {
        is_plain &= packet.pts > start;
      } else if (i == 1 && video.video_delay > 0) {
        is_plain &= packet.pts != packet.dts && !is_h26x(video);
      }
      // No call of FFmpeg's tells of the VP8 packets that are only references.
      const bool is_hidden = video.codec_id == AV_CODEC_ID_VP8 && (packet.data[0] & 0x10) == 0;
      if ((packet.flags & AV_PKT_FLAG_KEY) != 0) keys_.push_back({packet.pts, packet.size});
      if ((packet.flags & AV_PKT_FLAG_DISCARD) == 0 && !is_hidden) times_.push_back(packet.pts);
    }
    return is_plain;
  }

  /// Leaves out what would be shown before the first picture that can be decoded, since a cut took its references.
  /// Returns whether the other packets up to there gave a picture each, which those that hold one field do not.
  bool trim_start() {
    Demuxer input(name, format_);
    Decoder decoder(*input.stream().codecpar, name);
    int64_t sent = 0, pictures = 1;
    const auto feed = [&] {
      decoder.send(input.packet());
      if (input.packet() == nullptr) return;
      sent += (input.packet()->flags & AV_PKT_FLAG_DISCARD) == 0 ? 1 : 0;
      input.advance();
    };
    const auto first = required(decoder.next(feed), name);
    geometry_ = Geometry::of(input.stream(), first.get());
    while (decoder.next([&] { decoder.send(nullptr); })) ++pictures;

    const auto end = times_.begin() + std::min(sent, std::ssize(times_));
    const auto kept =
        std::remove_if(times_.begin(), end, [&](int64_t time) { return time != AV_NOPTS_VALUE && time < first->pts; });
    const bool is_one_each = kept - times_.begin() == pictures;
    times_.erase(kept, end);
    return is_one_each;
  }

  void list_pictures() {
    times_.clear();
    Player player(Demuxer(name, format_), name);
    while (const auto picture = player.next()) times_.push_back(picture->pts);
  }

  int64_t number_at(int64_t time) const { return std::ranges::upper_bound(times_, time) - times_.begin() - 1; }

  /// Some containers seek by decoding time and overshoot, so the key frame before is tried too, and then the start.
  Player start_before(int64_t frame) const {
    const auto last_key = [&](int64_t time) {
      return std::ranges::upper_bound(keys_, time, {}, &Key::time) - keys_.begin() - 1;
    };
    const int64_t nearest = keys_.empty() ? 0 : last_key(times_[frame]);
    for (int64_t candidate = nearest; candidate > std::max<int64_t>(0, nearest - 2); --candidate) {
      Demuxer input(name, format_);
      if (!input.seek(keys_[candidate].time)) continue;
      // A seek may end inside a packet, or give one the time of another.
      const int64_t reached = last_key(input.packet()->pts);
      if (reached < 0 || reached > nearest || keys_[reached].time != input.packet()->pts ||
          keys_[reached].bytes != input.packet()->size)
        continue;
      if (Player player(std::move(input), name); player.starts_afresh()) return player;
    }
    return {Demuxer(name, format_), name};
  }

  std::string format_;
  Geometry geometry_;
  std::vector<int64_t> times_;
  std::vector<Key> keys_;
};

/// The first picture of a file, since a JPEG may be followed by its previews.
class Photo : public Video {
 public:
  Photo(const io::Reader& file, AVCodecID codec) : codec_(codec) {
    name = file.path();
    compressed = true;
    frames = 1;
    // A decoder finds the size without the pixels, but tells of EXIF only with a picture, be it an unfinished one.
    const std::string jpeg = codec == AV_CODEC_ID_MJPEG ? jpeg_without_pixels(file) : "";
    const std::string_view bytes = jpeg.empty() ? file.bytes() : jpeg;
    Decoder decoder = start();
    if (codec != AV_CODEC_ID_WEBP && bytes.find(jpeg.empty() ? "eXIf" : "Exif") == bytes.npos)
      decoder.codec().skip_frame = AVDISCARD_ALL;
    const auto picture = decode(decoder, bytes);
    geometry_ = picture ? Geometry::of(*picture) : Geometry{decoder.codec().width, decoder.codec().height};
    set_size(*this, geometry_.width(), geometry_.height());
  }

  void read(int64_t, int64_t count, const Sink& sink) const override {
    if (count == 0) return;
    Decoder decoder = start();
    const auto picture = required(decode(decoder, io::MappedFile(name).bytes()), name);
    sink(Screen(geometry_, name).show(*picture));
  }

 private:
  Decoder start() const {
    const auto parameters = own(avcodec_parameters_alloc());
    parameters->codec_type = AVMEDIA_TYPE_VIDEO;
    parameters->codec_id = codec_;
    return {*parameters, name};
  }

  Owned<AVFrame> decode(Decoder& decoder, std::string_view bytes) const {
    const auto packet = own(av_packet_alloc());
    check(av_new_packet(packet.get(), static_cast<int>(std::min<size_t>(bytes.size(), INT_MAX))), "hold ", name);
    std::ranges::copy(bytes, packet->data);
    return decoder.only(*packet);
  }

  AVCodecID codec_;
  Geometry geometry_;
};

}  // namespace

std::shared_ptr<const Video> open_with_ffmpeg(const std::filesystem::path& path) {
  silence_log();
  const io::Reader file(path);
  file.reject_placeholder();
  require_whole_container(file);
  switch (picture_in(file)) {
    case Picture::bmp: return std::make_shared<Photo>(file, AV_CODEC_ID_BMP);
    case Picture::png: return std::make_shared<Photo>(file, AV_CODEC_ID_PNG);
    case Picture::webp: return std::make_shared<Photo>(file, AV_CODEC_ID_WEBP);
    case Picture::jpeg:
      if (is_video_file(path)) return std::make_shared<EncodedVideo>(path, "mjpeg");
      return std::make_shared<Photo>(file, AV_CODEC_ID_MJPEG);
    case Picture::animated_png: return std::make_shared<EncodedVideo>(path, "apng");
    case Picture::animated_webp: return open_animated_webp(path);
    case Picture::none: break;
  }
  require(!is_image_file(path) || file.bytes().starts_with("GIF8"), "cannot read ", path,
          ": it is not a PNG, JPEG, BMP, WebP or GIF image");
  return std::make_shared<EncodedVideo>(path, "");
}

std::shared_ptr<const Video> reopen_with_ffmpeg(const Video& known, std::string_view layout) {
  silence_log();
  return std::make_shared<EncodedVideo>(known, io::Unpacker(layout));
}

const std::string& decoder_version() {
  static const std::string kVersion =
      concat("FFmpeg ", av_version_info(), " built as ", io::hash(avcodec_configuration()), " with the instructions ",
             av_get_cpu_flags());
  return kVersion;
}

}  // namespace kinema::data
