// Small files of data that claim, or unpack to, too much.
#include <zlib.h>

#include "data/clip_tokenizer.h"
#include "data/hdf5.h"
#include "data/media.h"
#include "data/motion/bvh.h"
#include "data/video.h"
#include "data/wav.h"
#include "tests/io/memory_cap.h"

namespace kinema::data {
namespace {

using namespace std::string_literals;
using DataLimits = test::UnderMemoryCap;

TEST_F(DataLimits, Bvh) {
  const std::string root = "HIERARCHY\nROOT a {\nOFFSET 0 0 0\nCHANNELS 1 Xrotation\n";
  const auto motion = [&](const char* frames, const char* time) {
    read_bvh(write("x", concat(root, "}\nMOTION\nFrames: ", frames, "\nFrame Time: ", time, "\n0\n")));
  };
  motion("1", "0.01");
  EXPECT_REFUSED(motion("1000000000000", "0.01"), "/x");
  for (const char* time : {"0.000001", "2"}) EXPECT_REFUSED(motion("1", time), "the frame time must be");

  std::string chain = root;
  for (int i = 0; i < 10'000; ++i) chain += concat("JOINT j", i, " {\nOFFSET 0 0 0\nCHANNELS 0\n");
  EXPECT_REFUSED(read_bvh(write("x", chain)), "over 10000 joints");
}

TEST_F(DataLimits, Wav) {
  const auto sound = [&](uint32_t rate, uint32_t bytes) {
    std::string file = "RIFF\0\0\0\0WAVEfmt \x10\0\0\0\1\0\1\0"s;
    io::put<uint32_t>(file, rate);
    file += "\0\0\0\0\2\0\x10\0data"s;
    io::put<uint32_t>(file, bytes);
    return read_wav(write("x", file + "\0\0"s), 16'000);
  };
  EXPECT_EQ(sound(16'000, 2).numel(), 1);
  for (const uint32_t rate : {99, 1'000'001}) EXPECT_REFUSED(sound(rate, 2), concat(rate, " Hz"));
  EXPECT_REFUSED(sound(16'000, 4'000'000'000), "cut short");
}

TEST_F(DataLimits, Tokeniser) {
  const auto path = folder / "merges.txt.gz";
  gzFile file = gzopen(path.c_str(), "wb1");
  gzputs(file, "#version: 0.2\n");
  gzputs(file, std::string(16 << 20, ' ').c_str());
  gzclose(file);
  EXPECT_REFUSED(ClipTokenizer{path}, "it has only 0 in 8388608 bytes");
  EXPECT_REFUSED(ClipTokenizer().encode(std::string(10'001, 'a'), ClipTokenizer::Dialect::openai), "at most 10000");
}

TEST_F(DataLimits, Frames) {
  if (!has_ffmpeg()) GTEST_SKIP();
  write_png(folder / "x.png", zeros({200, 16'388, 3}, DType::u8));
  EXPECT_REFUSED(open_video(folder / "x.png"), "at most 16384 a side");
}

TEST_F(DataLimits, Hdf5) {
  if (!has_hdf5()) GTEST_SKIP();
  const std::filesystem::path claims = "tests/data/files/claims.hdf5";
  EXPECT_REFUSED(open_bair_hdf5(claims), "has 10000001 videos");
  EXPECT_REFUSED(Hdf5File(claims).read("floats"), "is too large");
}

}  // namespace
}  // namespace kinema::data
