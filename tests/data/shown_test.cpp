// A frame is what a player shows. files/make.sh makes the files.
#include "data/media.h"
#include "tests/data/pixels.h"
#include "tests/io/files.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using test::contents;
using test::decode;
using test::difference;
using Shown = test::WithFolder;

const fs::path kShown = "tests/data/files/shown";

/// The size, and which corner is red.
std::string look_at(const fs::path& file) {
  const auto video = open_video(file);
  const Tensor red = decode(*video, video->frames - 1, 1)[0].select(2, 0);
  std::string seen = concat(video->width, 'x', video->height);
  for (const int64_t row : {2L, video->height - 3})
    for (const int64_t column : {2L, video->width - 3})
      if (red[row][column].item() > 200)
        seen += concat(row == 2 ? " top" : " bottom", column == 2 ? " left" : " right");
  return seen;
}

std::string exif(char orientation) {
  return "II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0"s + orientation + std::string(7, 0);
}

std::string with_segment(std::string jpeg, const std::string& segment) {
  const size_t size = segment.size() + 2;
  return jpeg.insert(2, "\xff\xe1"s + static_cast<char>(size >> 8) + static_cast<char>(size) + segment);
}

std::string with_exif(const std::string& webp, char orientation) {
  std::string chunks = "WEBPVP8X\x0a\0\0\0\x08\0\0\0\x1f\0\0\x0f\0\0"s + webp.substr(12) + "EXIF", file = "RIFF";
  io::put<uint32_t>(chunks, exif(orientation).size());
  chunks += exif(orientation);
  io::put<uint32_t>(file, chunks.size());
  return file + chunks;
}

TEST_F(Shown, EachExifOrientation) {
  const std::string jpeg = contents(kShown / "corner.jpg"), webp = contents(kShown / "corner.webp");
  char orientation = 0;
  for (const char* seen : {"32x16 top left", "32x16 top right", "32x16 bottom right", "32x16 bottom left",
                           "16x32 top left", "16x32 top right", "16x32 bottom right", "16x32 bottom left"}) {
    ++orientation;
    EXPECT_EQ(look_at(write("a.jpg", with_segment(jpeg, "Exif\0\0"s + exif(orientation)))), seen) << +orientation;
    EXPECT_EQ(look_at(write("a.webp", with_exif(webp, orientation))), seen) << +orientation;
  }
}

TEST_F(Shown, APhotoThatIsLargeForItsHeaderOpens) {
  const auto photo = open_video(kShown / "large.jpg");
  EXPECT_EQ((Dims{photo->height, photo->width}), (Dims{400, 640}));
}

TEST_F(Shown, RotationInTheStreamAndPixelAspect) {
  EXPECT_EQ(look_at(kShown / "turned-in-stream.h264"), "16x32 bottom left");
  EXPECT_EQ(look_at(kShown / "wide-pixels.mp4"), "64x16 top left");
  EXPECT_EQ(look_at(kShown / "narrow-pixels.mkv"), "16x16 top left");
  EXPECT_EQ(look_at(kShown / "almost-square.mp4"), "32x16 top left");
}

TEST_F(Shown, HlgAndPqAreToneMapped) {
  for (const char* name : {"hlg.mp4", "pq.webm", "odd-pq.webm"}) {
    const Tensor frame = decode(*open_video(kShown / name), 1, 1)[0];
    // As they are stored, the red is 65 levels off or more. FFmpeg 8's own conversion of HLG is 30 off.
    EXPECT_LE(difference(frame[8][4], from_vector<uint8_t>({220, 30, 30})).largest, 32) << name;
    EXPECT_LE(difference(frame[8][28], full({3}, 128)).largest, 4) << name;
  }
}

TEST_F(Shown, ACutJpegIsRefusedAndATrailerIgnored) {
  const std::string jpeg = contents(kShown / "corner.jpg"), with_preview = with_segment(jpeg, jpeg);
  for (size_t size = 2; size < with_preview.size(); ++size)
    EXPECT_REFUSED(open_video(write("a.jpg", with_preview.substr(0, size))), "a.jpg: the file is cut short");
  EXPECT_EQ(look_at(write("a.jpg", with_preview + "a motion photo's \xff\xda video")), "32x16 top left");
}

TEST_F(Shown, PacketsThatAreOnlyReferencesAreNoFrames) {
  const auto video = open_video(kShown / "hidden-frames.webm");
  ASSERT_EQ(video->frames, 60);
  const Tensor whole = decode(*video, 0, 60);
  for (int t = 0; t < 60; ++t) {
    EXPECT_GT(std::min(whole[t][8][t + 1][0].item(), whole[t][8][t + 7][0].item()), 140) << t;
    EXPECT_EQ(difference(decode(*video, t, 1)[0], whole[t]).largest, 0) << t;
  }
}

TEST_F(Shown, TwoFieldsThatAreCodedApartAreOneFrame) {
  const auto video = open_video(kShown / "fields.MTS");
  ASSERT_EQ(video->frames, 6);
  for (int t = 0; t < 6; ++t)
    EXPECT_LE(difference(decode(*video, t, 1), full({1, 32, 16, 3}, 40.0 * t * 255 / 219)).largest, 3) << t;
}

TEST_F(Shown, RecordingsThatWereJoinedKeepAllTheirFrames) {
  const std::string six = contents(kShown / "six.MTS");
  const auto video = open_video(write("a.mts", six + six));
  ASSERT_EQ(video->frames, 12);
  EXPECT_EQ(difference(decode(*video, 6, 6), decode(*video, 0, 6)).largest, 0);
}

TEST_F(Shown, OtherContainersAndAnimatedPictures) {
  for (const char* name : {"six.MTS", "six.3gp", "six.nut", "six.mjpeg", "six.png", "six.webp"}) {
    EXPECT_TRUE(is_video_file(kShown / name)) << name;
    const auto video = open_video(kShown / name);
    ASSERT_EQ(video->frames, 6) << name;
    for (int t = 0; t < 6; ++t) {
      const Tensor colour = from_vector<float>({40.0F * t + 20, 100, 200 - 30.0F * t});
      EXPECT_LE(difference(decode(*video, t, 1)[0][8][8], colour).largest, 4) << name << ", frame " << t;
    }
  }
  write_png(folder / "still.png", zeros({4, 4, 3}, DType::u8));
  for (const fs::path& file : {kShown / "corner.webp", folder / "still.png", folder / "absent.png"})
    EXPECT_FALSE(is_video_file(file)) << file;
  EXPECT_REFUSED(open_video(write("cut.webp", contents(kShown / "six.webp").substr(0, 200))), "cut short");
}

TEST_F(Shown, APlaylistOpensNoOtherFile) {
  fs::copy(kShown / "six.MTS", folder / "a.ts");
  EXPECT_REFUSED(open_video(write("a.mp4", "ffconcat version 1.0\nfile a.ts\n")), "a.mp4 as a video");
  EXPECT_REFUSED(open_video(write("a.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.ts\n#EXT-X-ENDLIST\n")),
                 "a.m3u8 as a video");
}

TEST_F(Shown, TextIsNoVideo) {
  EXPECT_REFUSED(open_video(write("list.txt", std::string(4000, 'a'))), "list.txt as a video");
}

class FrameFolders : public test::WithFolder {
 protected:
  /// Picture i is grey of level i.
  fs::path with(const std::vector<std::string>& names) {
    const fs::path made = folder / concat(++count_);
    for (size_t i = 0; i < names.size(); ++i) write_png(made / names[i], full({4, 6, 3}, i, DType::u8));
    return made;
  }

 private:
  int count_ = 0;
};

TEST_F(FrameFolders, AreReadInTheOrderOfTheirNumbers) {
  for (const std::vector<std::string>& names :
       {std::vector<std::string>{"8.png", "9.png", "10.png"},
        {"frame_0100.png", "frame_0110.PNG", "frame_0120.jpg", "cover.png", ".5.png", "labels-1.txt"},
        {"take2_99_cam0.png", "take2_100_cam0.png", "take2_101_cam0.png"},
        {"1403636579763555584.png", "1403636579813555456.png", "1403636579863555584.png"}}) {
    const fs::path frames = with(names);
    ASSERT_TRUE(is_frame_folder(frames)) << names[0];
    const auto video = open_video(frames);
    ASSERT_EQ((Dims{video->frames, video->height, video->width}), (Dims{3, 4, 6}));
    EXPECT_THAT(decode(*video, 1, 2).select(1, 0).select(1, 0).to_vector<int64_t>(),
                testing::ElementsAre(1, 1, 1, 2, 2, 2));
  }
}

TEST_F(FrameFolders, OtherFoldersAreNotTakenForOne) {
  for (const std::vector<std::string>& names : {std::vector<std::string>{"1.png"},
                                                {"cat.png", "dog.png"},
                                                {"a_1.png", "a_2.png", "b_1.png"},
                                                {"1.png", "1.jpg"},
                                                {"1.png", "2.png", "1.mp4"},
                                                {"1.png", "2.png", "more/1.png"}}) {
    EXPECT_FALSE(is_frame_folder(with(names))) << names.back();
    EXPECT_REFUSED(open_video(with(names)), "not one of frames");
  }
  EXPECT_FALSE(is_frame_folder(folder / "absent"));
  fs::create_directory(folder / "a");
  for (const char* name : {"1.webp", "2.webp"}) fs::copy(kShown / "six.webp", folder / "a" / name);
  EXPECT_FALSE(is_frame_folder(folder / "a"));
}

TEST_F(FrameFolders, AMissingFrameOrAnotherSizeIsNamed) {
  EXPECT_REFUSED(open_video(with({"1.png", "2.png", "4.png", "5.png"})), "missing between 2.png and 4.png");
  const fs::path frames = with({"1.png", "2.png"});
  write_png(frames / "3.png", zeros({5, 6, 3}, DType::u8));
  EXPECT_REFUSED(decode(*open_video(frames), 0, 3), "3.png is 6x5, but the first frame of its folder is 6x4");
}

}  // namespace
}  // namespace kinema::data
