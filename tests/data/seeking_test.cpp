// Any clip equals the same frames of a read from the start, in videos that are encoded here with drawn settings.
extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
}

#include "data/dataset.h"
#include "data/ffmpeg.h"
#include "tests/io/files.h"

namespace kinema::data {
namespace {

using namespace ffmpeg;
using Names = std::vector<std::string>;
using Packets = std::vector<Owned<AVPacket>>;

constexpr int kWidth = 96, kHeight = 48, kFrames = 48;

struct Codec {
  std::string encoder;
  Names containers;
  Names settings;  ///< one is drawn
  bool reorders = false;
};

const Codec kCodecs[] = {
    {"libx264",
     {"mp4", "mkv", "mts", "flv", "avi", "3gp", "h264", "nut"},
     {"", "x264-params=open-gop=1", "x264-params=b-pyramid=normal:ref=4:open-gop=1", "x264-params=interlaced=1"},
     true},
    {"libx264", {"mp4", "mkv", "ts"}, {"x264-params=intra-refresh=1:ref=1"}},
    {"libx265",
     {"mp4", "mkv", "ts", "hevc"},
     {"x265-params=log-level=none:pools=none:open-gop=1", "x265-params=log-level=none:pools=none:open-gop=0"},
     true},
    {"mpeg4", {"avi", "mp4", "mkv", "ts"}, {""}, true},
    {"mpeg2video", {"mpg", "vob", "ts", "mkv", "mov", "m2v"}, {"", "flags=+cgop;sc_threshold=1000000000"}, true},
    {"libvpx", {"webm", "ivf"}, {"cpu-used=8"}},
    {"libvpx-vp9", {"webm", "mp4", "ivf"}, {"cpu-used=8"}},
    {"libtheora", {"ogv"}, {""}},
    {"wmv2", {"wmv", "avi"}, {""}},
    {"flv", {"flv"}, {""}},
    {"ffv1", {"mkv", "avi"}, {""}}};

/// A texture that drifts, under a block that moves, so that no two frames are alike.
Owned<AVFrame> picture_at(int t) {
  auto picture = make_frame(AV_PIX_FMT_YUV420P, kWidth, kHeight);
  for (int plane = 0; plane < 3; ++plane) {
    const int shift = plane == 0 ? 0 : 1;
    for (int y = 0; y < kHeight >> shift; ++y)
      for (int x = 0; x < kWidth >> shift; ++x) {
        const bool is_block = plane == 0 && y / 16 == 1 && x >= t && x < t + 16;
        picture->data[plane][y * picture->linesize[plane] + x] = is_block ? 230 : 60 + (3 * (x + t) + 2 * y) % 100;
      }
  }
  picture->pts = t;
  return picture;
}

Packets encode(AVCodecContext& encoder) {
  Packets packets;
  for (int t = 0; t <= kFrames; ++t) {
    check(avcodec_send_frame(&encoder, t < kFrames ? picture_at(t).get() : nullptr), "encode");
    for (auto packet = own(av_packet_alloc()); avcodec_receive_packet(&encoder, packet.get()) == 0;
         packet = own(av_packet_alloc()))
      packets.push_back(std::move(packet));
  }
  return packets;
}

/// With `is_cut`, from the second key frame on, as a copy that does not encode again would start.
void write_drawn(const std::string& path, const Codec& codec, const std::string& settings, bool is_cut) {
  AVFormatContext* output = nullptr;
  check(avformat_alloc_output_context2(&output, nullptr, nullptr, path.c_str()), "write ", path);
  const std::unique_ptr<AVFormatContext, decltype(&avformat_free_context)> owner(output, avformat_free_context);
  const auto encoder = own(avcodec_alloc_context3(avcodec_find_encoder_by_name(codec.encoder.c_str())));
  encoder->width = kWidth;
  encoder->height = kHeight;
  encoder->pix_fmt = AV_PIX_FMT_YUV420P;
  encoder->time_base = {1, 25};
  encoder->framerate = {25, 1};
  AVDictionary* options = nullptr;
  av_dict_parse_string(&options, settings.c_str(), "=", ";", 0);
  if ((output->oformat->flags & AVFMT_GLOBALHEADER) != 0) encoder->flags |= AV_CODEC_FLAG_GLOBAL_HEADER;
  const int status = avcodec_open2(encoder.get(), nullptr, &options);
  av_dict_free(&options);
  check(status, "encode ", path);

  Packets packets = encode(*encoder);
  const auto is_key = [](const auto& packet) { return (packet->flags & AV_PKT_FLAG_KEY) != 0; };
  if (is_cut) packets.erase(packets.begin(), std::find_if(packets.begin() + 1, packets.end(), is_key));

  AVStream* stream = avformat_new_stream(output, nullptr);
  stream->time_base = encoder->time_base;
  check(avcodec_parameters_from_context(stream->codecpar, encoder.get()), "write ", path);
  check(avio_open(&output->pb, path.c_str(), AVIO_FLAG_WRITE), "write ", path);
  const Owned<AVIOContext> file(output->pb);
  check(avformat_write_header(output, nullptr), "write ", path);
  const int64_t start = packets.at(0)->pts;
  for (const auto& packet : packets) {
    packet->pts -= start;
    packet->dts -= start;
    packet->duration = 1;
    av_packet_rescale_ts(packet.get(), encoder->time_base, stream->time_base);
    check(av_interleaved_write_frame(output, packet.get()), "write ", path);
  }
  check(av_write_trailer(output), "write ", path);
}

/// As `ffprobe -count_frames` counts.
int64_t pictures_in(const std::string& path) {
  AVFormatContext* input = nullptr;
  check(avformat_open_input(&input, path.c_str(), nullptr, nullptr), "read ", path);
  const Owned<AVFormatContext> owner(input);
  check(avformat_find_stream_info(input, nullptr), "read ", path);
  const auto decoder = own(avcodec_alloc_context3(avcodec_find_decoder(input->streams[0]->codecpar->codec_id)));
  check(avcodec_parameters_to_context(decoder.get(), input->streams[0]->codecpar), "decode ", path);
  check(avcodec_open2(decoder.get(), nullptr, nullptr), "decode ", path);
  int64_t count = 0;
  for (bool has_more = true; has_more;) {
    const auto packet = own(av_packet_alloc());
    has_more = av_read_frame(input, packet.get()) >= 0;
    avcodec_send_packet(decoder.get(), has_more ? packet.get() : nullptr);
    while (avcodec_receive_frame(decoder.get(), own(av_frame_alloc()).get()) == 0) ++count;
  }
  return count;
}

/// Each frame's bytes.
Names frames_of(const Video& video, int64_t first, int64_t count) {
  Names frames;
  video.read(first, count, [&](const Frame& frame) {
    std::string& bytes = frames.emplace_back();
    for (int y = 0; y < kHeight; ++y)
      bytes.append(reinterpret_cast<const char*>(frame.pixels + y * frame.row_stride), 3 * kWidth);
  });
  return frames;
}

using Seeking = test::WithFolder;

TEST_F(Seeking, AnyClipEqualsThoseFramesOfAReadFromTheStart) {
  silence_log();
  const char* asked = std::getenv("KINEMA_TEST_SEEDS");
  const int seeds = asked != nullptr ? std::stoi(asked) : 132;
  int tried = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    const Codec& codec = kCodecs[seed % std::size(kCodecs)];
    if (avcodec_find_encoder_by_name(codec.encoder.c_str()) == nullptr) continue;
    const ItemRandom random(seed, 0, 0);
    const auto one_of = [&](const char* name, const Names& all) { return all[random.below(name, std::ssize(all))]; };
    const std::string settings =
        concat("g=", 5 + random.below("group", 14), ";bf=", codec.reorders ? random.below("b-frames", 4) : 0, ';',
               one_of("settings", codec.settings));
    const std::string path = folder / concat(seed, '.', one_of("container", codec.containers));
    const bool is_cut = random.below("cut", 3) == 0;
    SCOPED_TRACE(concat(path, ": ", codec.encoder, ' ', settings, is_cut ? ", cut" : ""));
    write_drawn(path, codec, settings, is_cut);
    ++tried;

    EXPECT_EQ(
        test::refusal([&] {
          const auto video = open_video(path);
          ASSERT_EQ(video->frames, is_cut ? pictures_in(path) : kFrames);
          const Names whole = frames_of(*video, 0, video->frames);
          EXPECT_TRUE(std::ranges::adjacent_find(whole) == whole.end()) << "a frame is repeated";
          for (int clip = 0; clip < 12; ++clip) {
            const ItemRandom draw(seed, 1, clip);
            const int64_t first = draw.below("first", video->frames);
            const int64_t count = 1 + draw.below("count", std::min<int64_t>(16, video->frames - first));
            ASSERT_TRUE(std::ranges::equal(frames_of(*video, first, count), std::span(whole).subspan(first, count)))
                << count << " frames from " << first;
          }
        }),
        "(accepted)");
  }
  EXPECT_GT(tried, seeds / 3);  // FFmpeg's own encoders are always there
}

}  // namespace
}  // namespace kinema::data

// x265's encoder, which only makes these tests' inputs, leaks its parameters.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() { return "leak:libx265"; }
