#include <fstream>

#include "data/media.h"
#include "data/video_dataset.h"
#include "engine/io/npy.h"
#include "tests/io/files.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

class Caches : public test::WithFolder {
 protected:
  DiskCache::Options place(int64_t limit = 1 << 30) const { return {folder / "cache", limit}; }

  std::vector<fs::path> entries() const {
    std::vector<fs::path> files;
    for (const fs::path& file : fs::recursive_directory_iterator(folder / "cache"))
      if (file.extension() == ".kinema-cache") files.push_back(file);
    return files;
  }

  /// As if an earlier run had left them.
  void age_entries() const {
    for (const fs::path& file : entries()) fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
  }

  static bool store(DiskCache& cache, const std::string& key, const std::string& text) {
    return cache.store(key, std::as_bytes(std::span(text)));
  }
};

TEST_F(Caches, AnEntryIsWholeOrAbsent) {
  DiskCache cache(place());
  EXPECT_EQ(cache.load("a"), std::nullopt);
  ASSERT_TRUE(store(cache, "a", "first"));
  EXPECT_EQ(DiskCache(place()).load("a"), "first");
  EXPECT_EQ(fs::status(cache.folder()).permissions(), fs::perms::owner_all);

  const fs::path first = entries().at(0);
  ASSERT_TRUE(store(cache, "b", "other"));
  for (const fs::path& file : entries())
    if (file != first) fs::copy_file(first, file, fs::copy_options::overwrite_existing);
  EXPECT_EQ(cache.load("b"), std::nullopt);
  std::fstream(first) << 'F';
  EXPECT_EQ(cache.load("a"), std::nullopt);
  fs::resize_file(first, 3);
  EXPECT_EQ(cache.load("a"), std::nullopt);
}

TEST_F(Caches, TheLimitDropsOnlyWhatEarlierRunsUsed) {
  const std::string block(4000, 'x');
  const auto three_blocks = place(int64_t{3} * 4096);
  DiskCache earlier(three_blocks), later(three_blocks);
  for (const char* key : {"a", "b", "c"}) ASSERT_TRUE(store(earlier, key, block));
  EXPECT_FALSE(store(earlier, "d", block));
  EXPECT_FALSE(earlier.accepts_more());

  const fs::path users = later.folder() / "notes.txt";
  std::ofstream(users) << block;
  age_entries();
  EXPECT_EQ(later.load("a"), block);
  EXPECT_TRUE(store(later, "d", block));
  EXPECT_TRUE(store(later, "e", block));
  EXPECT_FALSE(store(later, "f", block));
  EXPECT_EQ(later.load("a"), block);
  EXPECT_EQ(entries().size(), 3);
  EXPECT_TRUE(fs::exists(users));
}

TEST_F(Caches, APlaceThatCannotBeWrittenIsNoError) {
  DiskCache cache({write("a file", "") / "cache"});
  EXPECT_FALSE(store(cache, "a", "text"));
  EXPECT_EQ(cache.load("a"), std::nullopt);
}

class CachedVideos : public Caches {
 protected:
  void SetUp() override {
    Caches::SetUp();
    if (!has_ffmpeg()) GTEST_SKIP();
    for (const int seed : {0, 1}) write_video(videos() / concat(seed, ".mp4"), noise(150, seed), 30);
  }

  fs::path videos() const { return folder / "videos"; }

  static Tensor noise(int64_t frames, int seed) {
    const Tensor video = empty({frames, 20, 36, 3}, DType::u8);
    for (int64_t i = 0; i < video.numel(); ++i) video.data<uint8_t>()[i] = ItemRandom(seed, 0, i).below("pixel", 256);
    return video;
  }

  VideoOptions options(int64_t memory, int64_t disk) const {
    return {.path = videos(),
            .resolution = 8,
            .n_frames = 5,
            .test_clip_stride = 7,
            .cache_bytes = memory,
            .frame_interval = 3,
            .disk_cache = place(disk)};
  }

  static std::vector<float> all_clips(const VideoOptions& options) {
    const auto clips = open_video_dataset(options, Split::all);
    std::vector<float> values;
    for (int64_t i = 0; i < clips->size(); ++i) {
      ItemRandom random;
      std::ranges::copy(clips->get(i, random).at("video").to_vector<float>(), std::back_inserter(values));
    }
    return values;
  }
};

TEST_F(CachedVideos, NoStateOfTheCacheChangesABit) {
  const std::vector<float> direct = all_clips(options(0, 0));
  EXPECT_FALSE(fs::exists(folder / "cache"));
  EXPECT_EQ(all_clips(options(1 << 30, 1 << 30)), direct);
  EXPECT_EQ(entries().size(), 1) << "only the index, since the frames fit in memory";
  EXPECT_EQ(all_clips(options(100'000, 200'000)), direct);
  EXPECT_EQ(entries().size(), 3) << "two blocks fit";
  EXPECT_EQ(all_clips(options(0, 1 << 30)), direct);
  EXPECT_EQ(entries().size(), 7);
  EXPECT_EQ(all_clips(options(0, 1 << 30)), direct);
  for (const fs::path& file : entries()) fs::resize_file(file, fs::file_size(file) / 2);
  EXPECT_EQ(all_clips(options(0, 1 << 30)), direct);
  for (const fs::path& file : entries()) EXPECT_GT(fs::file_size(file), 2000) << "what is damaged is made again";
  fs::remove_all(folder / "cache");
  open_video_dataset(options(0, 1 << 30), Split::all)->fill_cache({});
  EXPECT_EQ(entries().size(), 7);
  EXPECT_EQ(all_clips(options(0, 1 << 30)), direct);
}

TEST_F(CachedVideos, EntriesFollowTheContentAndTheSettings) {
  all_clips(options(0, 1 << 30));
  fs::rename(videos() / "1.mp4", videos() / "moved.mp4");
  all_clips(options(0, 1 << 30));
  EXPECT_EQ(entries().size(), 7);

  const auto time = fs::last_write_time(videos() / "0.mp4");
  write_video(videos() / "0.mp4", noise(150, 2), 30);
  fs::last_write_time(videos() / "0.mp4", time);
  VideoOptions cached = options(0, 1 << 30), direct = options(0, 0);
  EXPECT_EQ(all_clips(cached), all_clips(direct));
  cached.antialias = direct.antialias = true;
  EXPECT_EQ(all_clips(cached), all_clips(direct));
  cached.width = direct.width = 20;
  EXPECT_EQ(all_clips(cached), all_clips(direct));
}

TEST_F(CachedVideos, ASecondStartReadsNoVideo) {
  int64_t opened = 0;
  VideoOptions counted = options(0, 1 << 30);
  counted.on_progress = [&](std::string_view, int64_t, int64_t) { ++opened; };
  open_video_dataset(counted, Split::all)->fill_cache({});
  EXPECT_EQ(std::exchange(opened, 0), 2);
  const auto clips = open_video_dataset(counted, Split::all);
  EXPECT_EQ(opened, 0);
  fs::remove_all(videos());
  ItemRandom random;
  EXPECT_EQ(clips->get(clips->size() - 1, random).at("video").shape(), (Dims{3, 5, 8, 8}));
}

TEST_F(CachedVideos, AFileThatChangesInUseIsNotCachedAsItsFormerSelf) {
  const auto clips = open_video_dataset(options(0, 1 << 30), Split::all);
  ItemRandom random;
  fs::permissions(videos() / "1.mp4", fs::perms::owner_all);
  clips->get(clips->size() - 1, random);
  write_video(videos() / "0.mp4", noise(150, 2), 30);
  EXPECT_REFUSED(clips->get(0, random), "0.mp4 has changed");
}

TEST_F(CachedVideos, ALackOfRoomIsNamed) {
  const auto clips = open_video_dataset(options(0, 100'000), Split::all);
  EXPECT_REFUSED(clips->fill_cache({}), "raise machine.cache_limit_gib");
  ItemRandom random;
  for (int64_t i = 0; i < clips->size(); ++i) clips->get(i, random);
  EXPECT_THAT(clips->why_slow(), HasSubstr("raise machine.cache_limit_gib"));
}

TEST_F(CachedVideos, AFolderOfFramesIsAVideo) {
  const Tensor video = noise(20, 3);
  fs::remove_all(videos());
  io::write_npy(folder / "same.npy", video);
  for (int64_t t = 0; t < 20; ++t) write_png(videos() / "walk/take" / concat("frame", t, ".png"), video[t]);
  VideoOptions frames = options(0, 1 << 30), array = frames;
  array.path = folder / "same.npy";
  EXPECT_EQ(all_clips(frames), all_clips(array));
  frames.path /= "walk/take/";
  EXPECT_EQ(all_clips(frames), all_clips(array));

  video[3].fill_(0);
  io::write_npy(array.path, video);
  write_png(frames.path / "frame3.png", video[3]);
  EXPECT_EQ(all_clips(frames), all_clips(array));
}

TEST_F(CachedVideos, DamageBetweenTheFramesOfAClipRefusesItWithOrWithoutACache) {
  fs::remove_all(videos());
  const Tensor video = noise(72, 3);
  for (int64_t t = 0; t < 72; ++t)
    write_png(videos() / concat(t, ".png"), t == 64 ? video[t].narrow(0, 0, 9) : video[t]);
  for (const int64_t memory : {0, 1 << 30}) {
    const auto clips = open_video_dataset(options(memory, 0), Split::all);
    ItemRandom random;
    clips->get(7, random);
    EXPECT_REFUSED(clips->get(8, random), "64.png");  // frames 56, 59, 62, 65 and 68
  }
}

TEST_F(CachedVideos, FoldersOfFramesAreSplitByTheirWholeNames) {
  const auto write_frames = [&](const fs::path& take, int64_t count) {
    for (int64_t t = 0; t < count; ++t) write_png(take / concat(t, ".png"), noise(1, 0)[0]);
  };
  const auto first_of = [&](const fs::path& path, Split split) {
    return open_video_dataset({.path = path, .n_frames = 3, .disk_cache = place()}, split)->item_name(0);
  };
  for (const char* name : {"splits/train", "splits/test", "takes/take.001", "takes/take.002"})
    write_frames(folder / name, 3);
  EXPECT_THAT(first_of(folder / "splits", Split::train), HasSubstr("splits/train"));
  EXPECT_THAT(first_of(folder / "splits", Split::test), HasSubstr("splits/test"));
  EXPECT_NE(first_of(folder / "takes", Split::train), first_of(folder / "takes", Split::test));

  for (const char* name : {"0", "1"}) {
    fs::create_directory(videos() / name);
    fs::rename(videos() / concat(name, ".mp4"), videos() / name / "a.mp4");
  }
  write_frames(videos() / "thumbnails", 2);
  EXPECT_THAT(open_video_dataset(options(0, 0), Split::train)->class_names(), ElementsAre("0", "1"));
}

TEST_F(Caches, AClipNeedNotBeSquare) {
  const Tensor video = empty({2, 4, 12, 3}, DType::u8);
  for (int64_t x = 0; x < 12; ++x) video.select(2, x).fill_(static_cast<double>(10 * x));
  io::write_npy(folder / "ramp.npy", video);
  const auto row = [&](int64_t height, int64_t width) {
    ItemRandom random;
    const Tensor clip =
        open_video_dataset({.path = folder / "ramp.npy", .resolution = height, .n_frames = 2, .width = width},
                           Split::all)
            ->get(0, random)
            .at("video");
    EXPECT_EQ(clip.shape(), (Dims{3, 2, height, width}));
    std::vector<int64_t> levels;
    for (const float value : clip[0][0][0].to_vector<float>()) levels.push_back(std::lround(255 * (value + 0.5F)));
    return levels;
  };
  EXPECT_THAT(row(4, 6), ElementsAre(30, 40, 50, 60, 70, 80));
  EXPECT_THAT(row(1, 6), ElementsAre(5, 25, 45, 65, 85, 105));
}

}  // namespace
}  // namespace kinema::data
