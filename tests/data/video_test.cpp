#include "data/generated_clips.h"
#include "data/media.h"
#include "data/video_dataset.h"
#include "engine/io/npy.h"
#include "engine/io/safetensors.h"
#include "tests/data/pixels.h"
#include "tests/io/files.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;
using test::decode;
using test::difference;
using test::kSample;
using testing::ElementsAre;
using testing::HasSubstr;

const fs::path kFiles = "tests/data/files";
constexpr double kRounding = 1e-6, kGreyLevel = 1.0 / 255;

Tensor expected(const std::string& name) {
  return io::read_safetensors(kSample / "expected.safetensors").tensors.at(name);
}

StateDict item(const VideoOptions& options, Split split, int64_t index, ItemRandom random = {}) {
  return open_video_dataset(options, split)->get(index, random);
}

double error(const StateDict& item, const std::string& name) {
  return difference(item.at("video"), expected(name + "/video")).largest;
}

std::vector<int64_t> lengths(const VideoOptions& options) {
  return {open_video_dataset(options, Split::train)->size(), open_video_dataset(options, Split::test)->size()};
}

ItemRandom ucf_draws() { return ItemRandom().supply("left", 5).supply("top", 0).supply("mirror", 0); }

class Layouts : public test::WithFolder {
 protected:
  /// Frame t is grey of level t.
  void add_video(const std::string& name, int64_t frames) const {
    const Tensor video = empty({frames, 4, 6, 3}, DType::u8);
    for (int64_t t = 0; t < frames; ++t) video[t].fill_(static_cast<double>(t));
    io::write_npy(folder / name, video);
  }
};

TEST_F(Layouts, Hdf5MatchesTheAuthors) {
  const VideoOptions bair{.path = kSample / "bair_pushing", .resolution = 64, .n_frames = 2};
  if (!has_hdf5()) {
    EXPECT_REFUSED(lengths(bair), "KINEMA_HDF5");
    return;
  }
  EXPECT_EQ(lengths(bair), expected("bair/lengths").to_vector<int64_t>());
  EXPECT_EQ(lengths({.path = bair.path / "bair_pushing.hdf5", .n_frames = 2}), lengths(bair));
  EXPECT_LE(error(item(bair, Split::train, 1, ItemRandom().supply("start", 3)), "bair/train/1"), kRounding);
  EXPECT_LE(error(item(bair, Split::all, 0, ItemRandom().supply("start", 1)), "bair/test/0"), kRounding);

  VideoOptions sibling{.path = kSample / "sibling/bair.hdf5", .resolution = 8, .n_frames = 4};
  EXPECT_EQ(lengths(sibling), expected("sibling_hdf5/lengths").to_vector<int64_t>());
  EXPECT_LE(error(item(sibling, Split::train, 1, ItemRandom().supply("start", 25)), "sibling_hdf5/train/1"), kRounding);
  sibling.n_frames = 30;  // a whole video
  EXPECT_EQ(item(sibling, Split::train, 1).at("video").shape(), (Dims{3, 30, 8, 8}));
  EXPECT_REFUSED(lengths({.path = write("x.h5", "something else")}), "x.h5: not an HDF5 file");
}

TEST_F(Layouts, PreprocessingMatchesTheAuthors) {
  const auto check = [&](const std::string& name, bool augment) {
    io::write_npy(folder / "train/a.npy", expected(name + "/frames"));
    io::write_npy(folder / "test/a.npy", expected(name + "/frames"));
    const int64_t resolution = expected(name + "/video").size(-1);
    const StateDict clip = item({.path = folder, .resolution = resolution, .n_frames = 4, .augment = augment},
                                Split::train, 0, ucf_draws());
    EXPECT_LE(error(clip, name), kRounding) << name;
    EXPECT_TRUE(clip.at("video").permute({1, 2, 3, 0}).is_contiguous());
    EXPECT_FALSE(clip.contains("label"));
  };
  check("ucf101/train/4", true);
  for (const char* name : {"ucf101/test/1", "ucf101/test/3", "sibling_videos/train/3", "sibling_videos/test/0"})
    check(name, false);
}

TEST_F(Layouts, VideoFilesMatchTheAuthors) {
  VideoOptions ucf{.path = kSample / "ucf101", .resolution = 16, .n_frames = 4, .test_clip_stride = 1};
  if (!has_ffmpeg()) {
    EXPECT_REFUSED(lengths(ucf), "KINEMA_FFMPEG");
    return;
  }
  const auto check = [](const StateDict& clip, const std::string& name) {
    EXPECT_LE(error(clip, name), 3 * kGreyLevel) << name;  // decoders differ
    return clip.at("label").to_vector<int64_t>()[0];
  };
  EXPECT_EQ(lengths(ucf), expected("ucf101/lengths").to_vector<int64_t>());
  for (const auto& [split, index] : {std::pair{Split::train, 4}, {Split::test, 1}, {Split::test, 3}}) {
    const std::string name = concat("ucf101/", split == Split::train ? "train/" : "test/", index);
    EXPECT_EQ(expected(name + "/label")[check(item(ucf, split, index, ucf_draws()), name)].item(), 1);
  }
  EXPECT_THAT(open_video_dataset(ucf, Split::train)->warnings(), ElementsAre(HasSubstr("fewer than 4 frames")));
  ucf.test_clip_stride = 16;
  EXPECT_THAT(lengths(ucf), ElementsAre(7, 2));

  const VideoOptions sibling{.path = kSample / "sibling/videos", .resolution = 12, .n_frames = 4};
  EXPECT_EQ(lengths(sibling), expected("sibling_videos/lengths").to_vector<int64_t>());
  EXPECT_EQ(check(item(sibling, Split::train, 3), "sibling_videos/train/3"),
            expected("sibling_videos/train/3/label").item());
  // The authors number each split's classes apart, which makes this 0.
  EXPECT_EQ(check(item(sibling, Split::test, 0), "sibling_videos/test/0"), 1);
  EXPECT_THAT(open_video_dataset(sibling, Split::test)->warnings(), ElementsAre(HasSubstr("drift is missing")));
}

TEST_F(Layouts, UcfListsSurviveEditors) {
  for (const char* name : {"UCF-101/a/1.npy", "UCF-101/a/2.npy", "UCF-101/b/3.npy"}) add_video(name, 4);
  const VideoOptions options{.path = folder, .resolution = 4, .n_frames = 4};
  std::filesystem::create_directory(folder / "ucfTrainTestlist");
  write("ucfTrainTestlist/trainlist01.txt",
        "\xEF\xBB\xBF"
        "a/1.npy 1\rb\\3.npy 2\r");
  write("ucfTrainTestlist/testlist01.txt", "a/2.npy\r\n");
  EXPECT_THAT(lengths(options), ElementsAre(2, 1));
  write("ucfTrainTestlist/testlist01.txt", "\n");
  EXPECT_REFUSED(lengths(options), "lists no videos");
}

TEST_F(Layouts, APlainFolderHoldsVideosOut) {
  for (int i = 0; i < 20; ++i) add_video(concat(i % 2 == 0 ? "even/" : "odd/", 'v', i, i == 0 ? ".NPY" : ".npy"), 4);
  write("._v1.mp4", "hidden");
  write("notes.txt", "not a video");
  VideoOptions options{.path = folder, .resolution = 4, .n_frames = 4};
  EXPECT_THAT(lengths(options), ElementsAre(18, 2));
  const auto train = open_video_dataset(options, Split::train), test = open_video_dataset(options, Split::test);
  for (int64_t i = 0; i < train->size(); ++i)
    EXPECT_THAT(train->item_name(i), testing::Not(testing::AnyOf(test->item_name(0), test->item_name(1))));
  EXPECT_THAT(test->class_names(), ElementsAre("even", "odd"));
  EXPECT_EQ(open_video_dataset(options, Split::all)->size(), 20);

  options.held_out = {"v2", "odd/v1[13]*"};
  EXPECT_THAT(lengths(options), ElementsAre(17, 3));
  EXPECT_THAT(open_video_dataset(options, Split::train)->describe(),
              HasSubstr("held out: even/v2.npy, odd/v11.npy, odd/v13.npy"));
  options.held_out = {"v2", "v99"};
  EXPECT_REFUSED(lengths(options), "\"v99\" matches nothing");
  options.held_out = {"*"};
  EXPECT_REFUSED(lengths(options), "nothing to train on");
}

TEST_F(Layouts, ASingleVideoHoldsItsEndOut) {
  add_video("only.npy", 50);
  const VideoOptions options{.path = folder / "only.npy", .resolution = 4, .n_frames = 4};
  EXPECT_THAT(lengths(options), ElementsAre(42, 1));
  EXPECT_NEAR(item(options, Split::test, 0).at("video").to_vector<float>()[0], 45 * kGreyLevel - 0.5, kRounding);
  EXPECT_EQ(open_video_dataset(options, Split::all)->size(), 3);
  EXPECT_REFUSED(lengths({.path = folder, .n_frames = 26}), "too few");
}

TEST_F(Layouts, MistakesAreExplained) {
  EXPECT_REFUSED(lengths({.path = folder / "absent"}), "there is no data at");
  EXPECT_REFUSED(lengths({.path = folder}), "holds no videos");
  add_video("a.npy", 5);
  add_video("b.npy", 6);
  EXPECT_REFUSED(lengths({.path = folder}), "the longest training video has 6");
  write("c.mp4", "not a video at all");
  EXPECT_REFUSED(lengths({.path = folder, .n_frames = 2}), "c.mp4");
  EXPECT_REFUSED(lengths({.path = kSample / "ucf101", .held_out = {"a"}}), "split of its own");
}

TEST_F(Layouts, GeneratedClipsAreSeededAndReadBack) {
  const auto clip = [&](const std::string& name, uint64_t seed, int64_t cache_bytes) {
    write_generated_clips(
        folder / name,
        {.resolution = 16, .n_frames = 70, .n_classes = 2, .train_videos = 2, .test_videos = 2, .seed = seed});
    const VideoOptions options{.path = folder / name,
                               .resolution = 16,
                               .n_frames = 8,
                               .cache_bytes = cache_bytes,
                               .disk_cache = {.limit_bytes = 0}};
    EXPECT_THAT(lengths(options), ElementsAre(126, 8));
    EXPECT_EQ(item(options, Split::train, 125).at("label").item(), 1);
    return item(options, Split::train, 60).at("video");  // across two blocks of the cache
  };
  const Tensor cached = clip("a", 0, 1 << 20);
  EXPECT_GT(difference(cached.select(1, 0), cached.select(1, 7)).largest, 0.3);
  EXPECT_EQ(difference(cached, clip("b", 0, 0)).largest, 0);
  EXPECT_EQ(difference(cached, clip("c", 0, 200'000)).largest, 0);  // room for the first block alone
  EXPECT_GT(difference(cached, clip("d", 1, 0)).largest, 0.3);
}

TEST_F(Layouts, CachedFramesAreNotReadAgain) {
  if (!has_ffmpeg()) GTEST_SKIP();
  fs::copy(kFiles / "count.mp4", folder / "a.MP4");
  const auto cached = open_video_dataset({.path = folder, .resolution = 8}, Split::all);
  const auto uncached = open_video_dataset(
      {.path = folder, .resolution = 8, .cache_bytes = 1000, .disk_cache = {.limit_bytes = 0}}, Split::all);
  ItemRandom random;
  const Tensor clip = uncached->get(1, random).at("video");
  cached->get(0, random);
  fs::remove(folder / "a.MP4");
  EXPECT_EQ(difference(cached->get(1, random).at("video"), clip).largest, 0);
  EXPECT_REFUSED(uncached->get(1, random), "a.MP4");
}

TEST(Decoding, SeekingFindsEveryFrame) {
  if (!has_ffmpeg()) GTEST_SKIP();
  for (const char* name : {"count.mp4", "count.mkv", "count.avi"}) {
    const auto video = open_video(kFiles / name);
    ASSERT_EQ(video->frames, 60) << name;
    const Tensor whole = decode(*video, 0, 60);
    for (int t = 0; t < 60; ++t) {
      EXPECT_NEAR(whole[t].to_vector<double>()[0], 4 * t, 2) << name;
      EXPECT_EQ(difference(decode(*video, t, 1)[0], whole[t]).largest, 0) << name << ", frame " << t;
    }
  }
}

TEST(Decoding, HonoursRotationRangeAndMatrix) {
  if (!has_ffmpeg()) GTEST_SKIP();
  const Tensor frame = decode(*open_video(kFiles / "turned.mp4"), 0, 1)[0];
  ASSERT_EQ(frame.shape(), (Dims{32, 16, 3}));
  EXPECT_LE(difference(frame[28][8], from_vector<uint8_t>({200, 40, 90})).largest, 3);
  EXPECT_LE(difference(frame[4][8], zeros({3})).largest, 3);
}

}  // namespace
}  // namespace kinema::data
