#include "data/media.h"

#include <malloc.h>
#include <png.h>

#include "data/dataset.h"
#include "data/generated_clips.h"
#include "data/tensorboard.h"
#include "tests/data/pixels.h"
#include "tests/io/files.h"

namespace kinema::data {
namespace {

using namespace std::string_literals;
using test::decode;
using test::difference;
using testing::ElementsAre;
using testing::HasSubstr;
using Media = test::WithFolder;

Tensor gradient(int64_t frames, int64_t height, int64_t width) {
  std::vector<uint8_t> pixels;
  for (int t = 0; t < frames; ++t)
    for (int y = 0; y < height; ++y)
      for (int x = 0; x < width; ++x)
        pixels.insert(pixels.end(), {uint8_t(3 * x + 20), uint8_t(3 * y + 20), uint8_t(40 * t)});
  return from_vector(pixels).reshape({frames, height, width, 3});
}

TEST_F(Media, PngIsLossless) {
  const Tensor image = gradient(1, 5, 7)[0].transpose(0, 1);
  write_png(folder / "a.png", image);
  png_image png{.version = PNG_IMAGE_VERSION};
  ASSERT_TRUE(png_image_begin_read_from_file(&png, (folder / "a.png").c_str()));
  const Tensor read = empty({png.height, png.width, 3}, DType::u8);
  ASSERT_TRUE(png_image_finish_read(&png, nullptr, read.raw_data(), 0, nullptr));
  EXPECT_EQ(difference(read, image).largest, 0);
  EXPECT_REFUSED(encode_png(zeros({4, 4, 3})), "expected an image, u8 [H, W, 3], got f32");
}

TEST_F(Media, Mp4KeepsEveryFrameAndPadsOddSizes) {
  const Tensor video = gradient(5, 31, 45);
  EXPECT_REFUSED(write_video(folder / "a.mkv", video, 5), ".mp4 or .gif");
  if (!has_ffmpeg()) {
    EXPECT_REFUSED(write_video(folder / "a.mp4", video, 5), "KINEMA_FFMPEG");
    return;
  }
  write_video(folder / "a.mp4", video, 5);
  const auto read = open_video(folder / "a.mp4");
  ASSERT_EQ((Dims{read->frames, read->height, read->width}), (Dims{5, 32, 46}));
  EXPECT_LT(difference(decode(*read, 0, 5).narrow(1, 0, 31).narrow(2, 0, 45), video).mean, 3);
}

TEST_F(Media, Mp4DoesNotDependOnWhatTheHeapHeld) {
  if (!has_ffmpeg()) GTEST_SKIP();
  const auto encoded = [&](int filler) {
    mallopt(M_PERTURB, filler);
    write_generated_clips(folder, {.resolution = 40, .n_classes = 1, .train_videos = 8, .test_videos = 1});
    std::string bytes;
    for (int i = 0; i < 8; ++i) bytes += io::MappedFile(folder / concat("train/diamond/", i, ".mp4")).bytes();
    return bytes;
  };
  const std::string first = encoded(255);
  for (const int filler : {1, 128, 190, 0}) EXPECT_TRUE(encoded(filler) == first) << filler;
}

TEST_F(Media, GifFitsItsPalette) {
  std::vector<uint8_t> noise;  // 216 colours, in enough disorder to fill the compressor's table several times
  for (int i = 0; i < 2 * 120 * 110 * 3; ++i) noise.push_back(51 * ItemRandom(0, 0, i).below("level", 6));
  const Tensor few = from_vector(noise).reshape({2, 120, 110, 3}), many = gradient(3, 64, 64);
  write_video(folder / "few.gif", few, 5);
  write_video(folder / "many.gif", many, 5);
  EXPECT_THAT(test::contents(folder / "few.gif"), testing::StartsWith("GIF89an\0x\0"s));
  if (!has_ffmpeg()) return;
  EXPECT_EQ(difference(decode(*open_video(folder / "few.gif"), 0, 2), few).largest, 0);
  EXPECT_LT(difference(decode(*open_video(folder / "many.gif"), 0, 3), many).mean, 5);
}

TEST_F(Media, Tiles) {
  const Tensor clips = from_vector<uint8_t>({1, 2, 3, 4, 5, 6}).reshape({3, 2, 1, 1, 1}).expand({3, 2, 1, 1, 3});
  const Tensor sheet = tile_frames(clips, 1), grid = tile_clips(clips, 0, 0);
  EXPECT_EQ(sheet.shape(), (Dims{5, 3, 3}));
  EXPECT_THAT(sheet.select(2, 2).to_vector<uint8_t>(), ElementsAre(1, 0, 2, 0, 0, 0, 3, 0, 4, 0, 0, 0, 5, 0, 6));
  EXPECT_EQ(grid.shape(), (Dims{2, 2, 2, 3}));
  EXPECT_THAT(grid.select(3, 2).to_vector<uint8_t>(), ElementsAre(1, 3, 5, 0, 2, 4, 6, 0));
}

TEST_F(Media, EventsAreTensorBoardRecords) {
  const Tensor video = gradient(2, 4, 6);
  EventWriter events(folder / "logs", 7);
  events.scalar("loss", 1.5, 300);
  events.image("picture", video[0], 300);
  events.video("clip", video, 300);
  events.flush();

  // Every event file starts with a record of 24 bytes, and so with this checksum.
  EXPECT_THAT(test::contents(events.path()), testing::StartsWith("\x18\0\0\0\0\0\0\0\xa3\x7f\x4b\x22"s));
  std::vector<std::string> records;
  for (io::Reader file(events.path()); file.remaining() > 0; file.take(4)) {
    const auto size = file.read<uint64_t>();
    file.take(4);
    records.emplace_back(file.take(size).substr(9));  // after the time
  }
  const std::string restart = "\x10\x07\x3a\x02\x08\x01";
  EXPECT_THAT(records, ElementsAre(HasSubstr("brain.Event:2"), restart, restart,
                                   "\x10\xac\x02\x2a\x0d\x0a\x0b\x0a\x04loss\x15\0\0\xc0\x3f"s,
                                   HasSubstr(encode_png(video[0])), HasSubstr(encode_gif(video, 4))));
}

}  // namespace
}  // namespace kinema::data
