// The same frames and numbers in each form that ffmpeg and h5py write; files/make.sh and files/make.py make them.
#include <sys/file.h>
#include <sys/syscall.h>

#include "data/hdf5.h"
#include "data/media.h"
#include "data/motion/head_path.h"
#include "data/video_dataset.h"
#include "data/video_list.h"
#include "data/wav.h"
#include "engine/core/scoped.h"
#include "engine/io/npy.h"
#include "tests/data/pixels.h"
#include "tests/io/files.h"

static int lock_error = 0;

/// Stands in for the system's, so that a test can be on a file system without locks.
extern "C" int flock(int file, int operation) noexcept {
  if (lock_error == 0) return static_cast<int>(::syscall(SYS_flock, file, operation));
  errno = lock_error;
  return -1;
}

namespace kinema::data {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using test::contents;
using test::decode;
using test::difference;
using testing::ElementsAre;

const fs::path kFiles = "tests/data/files", kForms = kFiles / "forms", kHdf5 = kFiles / "forms.hdf5";

class VideoForms : public test::WithFolder {
 protected:
  void SetUp() override {
    WithFolder::SetUp();
    if (!has_ffmpeg()) GTEST_SKIP();
  }

  static void expect_six_frames(const fs::path& file) {
    const auto video = open_video(file);
    ASSERT_EQ(video->frames, 6) << file;
    const bool is_grey = file.filename().native().starts_with("grey");
    for (int t = 0; t < 6; ++t) {
      const float red = 40.0F * t + 20;
      const Tensor colour = from_vector<float>({red, is_grey ? red : 100, is_grey ? red : 200 - 30.0F * t});
      const Tensor frame = decode(*video, t, 1)[0];
      EXPECT_LE(difference(frame, colour.expand(frame.shape())).largest, 4) << file << ", frame " << t;
    }
  }
};

TEST_F(VideoForms, EachGivesTheSameFrames) {
  int count = 0;
  for (const fs::path& file : fs::directory_iterator(kForms)) expect_six_frames(file), ++count;
  EXPECT_EQ(count, 12);
  const auto odd = open_video(kForms / "odd-both.mkv");
  EXPECT_EQ((Dims{odd->width, odd->height}), (Dims{17, 13}));
}

TEST_F(VideoForms, TheHeadersCountOfFramesIsNotTrusted) {
  for (const char count : {2, 100}) {
    std::string bytes = contents(kForms / "full-range.avi");
    for (const size_t at : {bytes.find("avih") + 24, bytes.find("strh") + 40}) {
      ASSERT_EQ(bytes[at], 6);
      bytes[at] = count;
    }
    expect_six_frames(write(concat(+count, ".avi"), bytes));
  }
}

TEST_F(VideoForms, AFolderMayMixThemWithLinksAndLitter) {
  const fs::path root = folder / "mes vidéos";
  fs::create_directories(root / "__MACOSX");
  fs::create_directory_symlink(fs::absolute(kForms), root / "linked");
  fs::create_directory_symlink(root, root / "loop");
  for (const char* name : {"-i 'a' \"b\" $(c) %03d.mp4", "concat:a|b.mp4", "new\nline.mp4"})
    fs::copy(kForms / "UPPER.MP4", root / name);
  fs::create_symlink(fs::absolute(kForms / "UPPER.MP4"), root / "again.mp4");
  for (const char* name : {".DS_Store", "._a.mp4", "__MACOSX/._b.avi", "Thumbs.db"})
    write(concat("mes vidéos/", name), "\0\5\26\7"s);

  const auto clips = open_video_dataset({.path = root, .resolution = 8, .n_frames = 6}, Split::all);
  ASSERT_EQ(clips->size(), 15);
  for (int64_t i = 0; i < clips->size(); ++i) {
    ItemRandom random;
    const Tensor last_red = clips->get(i, random).at("video")[0][5];
    EXPECT_LE(difference(last_red, full({8, 8}, 220.0 / 255 - 0.5)).largest, 4.0 / 255) << clips->item_name(i);
  }
}

TEST_F(VideoForms, OneThatIsCutShortIsRefusedWhenOpened) {
  for (const char* name : {"UPPER.MP4", "sound-first.mov", "full-range.avi", "ten-bit.mkv", "vp9.webm"}) {
    const std::string whole = contents(kForms / name);
    for (size_t size = 1; size < whole.size() - 8; size += 1 + whole.size() / 40) {
      const fs::path cut = write(concat(size, name), whole.substr(0, size));
      EXPECT_REFUSED(open_video(cut), cut.string());
    }
  }
  EXPECT_REFUSED(open_video(write("a.mp4", "version https://git-lfs.github.com/spec/v1\n")), "Git LFS pointer");
  EXPECT_REFUSED(open_video(write("b.mp4", concat("ffconcat version 1.0\nfile a.mp4\n"))), "b.mp4 as a video");
}

TEST_F(VideoForms, AFrameThatTheDecoderWouldPaintOverIsRefused) {
  std::string bytes = contents(kFiles / "count.avi");
  const size_t chunk = bytes.find("00dc", bytes.find("movi")), picture = bytes.find("\0\0\1\xb6"s, chunk);
  ASSERT_NE(picture, bytes.npos);
  bytes.replace(picture + 8, 3, 3, '\0');
  EXPECT_REFUSED(decode(*open_video(write("a.avi", bytes)), 0, 60), "a.avi");
}

using Hdf5Forms = test::WithFolder;

TEST_F(Hdf5Forms, EachGivesTheSameNumbers) {
  if (!has_hdf5()) GTEST_SKIP();
  const Hdf5File file(kHdf5);
  std::vector<float> ramp;
  for (int level = 0; level < 30; ++level) ramp.insert(ramp.end(), 8, static_cast<float>(level));
  for (const char* name :
       {"plain", "double", "half", "big_endian", "integers", "gzip", "shuffle", "lzf", "shuffled_lzf", "fortran"}) {
    EXPECT_EQ(file.shape(name), (Dims{20, 12})) << name;
    EXPECT_EQ(file.read(name).to_vector<float>(), ramp) << name;
  }
  EXPECT_THAT(file.read("bools").to_vector<float>(), ElementsAre(1, 0));
  EXPECT_EQ(file.read("scalar").item(), 2.5);

  const Videos videos = open_concatenated_hdf5(kHdf5, "train");
  ASSERT_EQ(videos.size(), 2);
  EXPECT_EQ(difference(decode(*videos[1], 4, 1), full({1, 4, 6, 3}, 7)).largest, 0);
}

TEST_F(Hdf5Forms, WhatCannotBeReadIsNamed) {
  if (!has_hdf5()) GTEST_SKIP();
  const Hdf5File file(kHdf5);
  EXPECT_REFUSED(file.read("words"), "forms.hdf5: words must hold numbers");
  EXPECT_REFUSED(file.read("hollow"), "made, but not filled");
  EXPECT_REFUSED(file.read("blosc"), "blosc is ");
  const std::string whole = contents(kHdf5);
  EXPECT_REFUSED(Hdf5File(write("cut.h5", whole.substr(0, whole.size() - 10))),
                 "cut.h5: not an HDF5 file, or one that is cut");
}

TEST_F(Hdf5Forms, AFileSystemNeedsNoLocksButAWriterIsHeeded) {
  if (!has_hdf5()) GTEST_SKIP();
  for (const int error : {ENOLCK, ENOSYS, 524}) {
    const Scoped<int> without_locks(lock_error, error);
    write_hdf5(folder / "a.h5", [](const Hdf5Sink& sink) { sink("a", full({1}, 3)); });
    EXPECT_EQ(Hdf5File(folder / "a.h5").read("a").item(), 3);
  }
  const Scoped<int> held(lock_error, EWOULDBLOCK);
  EXPECT_REFUSED(Hdf5File(folder / "a.h5"), "a.h5: another program is still writing it");
}

using SoundForms = test::WithFolder;

TEST_F(SoundForms, AWavFileFromAPipeEndsWhereItEnds) {
  for (const uint32_t stated : {0x7fff'f000U, 0x7fff'efffU, 0x8000'0000U, UINT32_MAX}) {
    std::string file = "RIFF";
    io::put<uint32_t>(file, std::max(stated, stated + 36));
    file += "WAVEfmt \x10\0\0\0\1\0\1\0\x40\x1f\0\0\x80\x3e\0\0\2\0\x10\0data"s;
    io::put<uint32_t>(file, stated);
    EXPECT_THAT(read_wav(write("a.wav", file + "\0\x40\0\xe0"s), 8000).to_vector<float>(), ElementsAre(0.5, -0.25));
  }
}

using TextForms = test::WithFolder;

TEST_F(TextForms, AListOfVideosFromWindows) {
  io::write_npy(folder / "é a/v.npy", zeros({8, 4, 4, 3}, DType::u8));
  const auto list =
      open_video_list({.path = write("list.json",
                                     "\xef\xbb\xbf[\r\n{\"video_path\": \"é a\\\\v.npy\", \"label\": \"3\"},\r\n"
                                     "{\"label\": 4.0, \"video_path\": \"./é a/v.npy\"}]\r\n"),
                       .resolution = 4});
  ItemRandom random;
  for (int i = 0; i < 2; ++i) EXPECT_EQ(list->get(i, random).at("label").item(), 3 + i);
}

TEST_F(TextForms, ATrajectoryFromASpreadsheet) {
  const auto read = [&](const std::string& text) { return read_aria_trajectory(write("a.csv", text), {}); };
  for (const char separator : {',', ';', '\t'}) {
    std::string text =
        "\xef\xbb\xbf\"tz_world_device\",QW_World_Device,qx_world_device,qy_world_device,qz_world_device,note,"
        "ty_world_device, tx_world_device ,tracking_timestamp_us\r\n\r\n3,1,0,0,0,,2,1,0 \r\n,,,,,,,,\r\n"
        "\"6\",1.0,0,0,0,a,5,+4,4e4";
    std::replace(text.begin(), text.end(), ',', separator);
    const HeadPath path = read(text);
    EXPECT_THAT(path.timestamps_ns, ElementsAre(0, 40'000'000));
    EXPECT_EQ(norm(path.poses.at(1).position - geometry::Vec3{4, 5, 6}), 0);
  }
  EXPECT_REFUSED(read("\xff\xfet\0r\0"s), "UTF-16");
}

}  // namespace
}  // namespace kinema::data
