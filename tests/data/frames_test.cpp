// FAR's loaders, against what the authors' classes returned, and folders of videos and images.
#include "data/frame_dataset.h"
#include "data/media.h"
#include "data/video_list.h"
#include "engine/io/npy.h"
#include "engine/io/safetensors.h"
#include "tests/data/pixels.h"
#include "tests/io/files.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;
using test::difference;
using testing::ElementsAre;
using testing::HasSubstr;
using Type = VideoListOptions::Type;

const fs::path kLists = "tests/cases/dcae/sample";

StateDict item(const Dataset& dataset, int64_t index, ItemRandom random = {}) { return dataset.get(index, random); }

/// The grey level of each frame.
std::vector<int> levels(const StateDict& clip) {
  std::vector<int> found;
  for (float value : clip.at("video").select(3, 0).select(2, 0).select(1, 0).to_vector<float>())
    found.push_back(static_cast<int>(std::lround(255 * value)));
  return found;
}

TEST(VideoLists, MatchTheAuthors) {
  const StateDict expected = io::read_safetensors(kLists / "expected.safetensors").tensors;
  int checked = 0;
  for (const auto& [name, type] : {std::pair("bair", Type::bair),
                                   {"dmlab", Type::dmlab},
                                   {"minecraft", Type::minecraft},
                                   {"ucf101", Type::ucf101}}) {
    if (!has_ffmpeg() && type != Type::dmlab) continue;
    for (const bool training : {true, false}) {
      VideoListOptions options{kLists / concat(name, ".json"), type, training, 4, 2, 16};
      if (type == Type::ucf101) options.use_flip = training, options.evaluation = VideoListOptions::Evaluation::mcvd;
      const auto dataset = open_video_list(options);
      for (int64_t index = 0; index < dataset->size(); ++index) {
        const std::string where = concat(name, training ? "/training/" : "/validation/", index, '/');
        const StateDict want = expected.under(where);
        if (want.empty()) continue;
        ItemRandom draws;
        if (want.contains("start")) draws.supply("start", want.at("start").item());
        if (want.contains("flip")) draws.supply("mirror", 1 - want.at("flip").item());
        if (want.contains("crop"))
          draws.supply("top", want.at("crop")[0].item()).supply("left", want.at("crop")[1].item());
        const StateDict got = item(*dataset, index, draws);
        for (const char* field : {"video", "index", "label", "action"}) {
          ASSERT_EQ(got.contains(field), want.contains(field)) << where << field;
          if (want.contains(field)) {
            EXPECT_LE(difference(got.at(field), want.at(field)).largest, 1e-6) << where << field;
          }
        }
        ++checked;
      }
    }
  }
  EXPECT_EQ(checked, has_ffmpeg() ? 13 : 3);
}

class Frames : public test::WithFolder {
 protected:
  /// Frame t is grey of level t.
  void add_video(const std::string& name, int64_t frames) const {
    const Tensor video = empty({frames, 4, 6, 3}, DType::u8);
    for (int64_t t = 0; t < frames; ++t) video[t].fill_(static_cast<double>(t));
    io::write_npy(folder / name, video);
  }

  /// Entry i has the label i mod 3.
  fs::path write_list(const std::vector<std::string>& videos) const {
    std::string text;
    for (size_t i = 0; i < videos.size(); ++i)
      text += concat(i == 0 ? "[" : ",", R"({"video_path": ")", videos[i], R"(", "label": )", i % 3, "}");
    io::write_file_atomically(folder / "list.json", text + "]");
    return folder / "list.json";
  }

  OnUnreadable skipper() {
    return skip_a_few([this](const std::string& line) { notes.push_back(line); });
  }

  std::vector<std::string> notes;
};

TEST_F(Frames, AListSkipsUpToOnePercent) {
  add_video("good.npy", 8);
  io::write_file_atomically(folder / "bad.npy", "not an array");
  std::vector<std::string> videos(150, "good.npy");
  videos[20] = "bad.npy";
  videos[30] = "missing.npy";
  const auto dataset =
      open_video_list({.path = write_list(videos), .training = false, .resolution = 4, .on_unreadable = skipper()});
  for (int twice = 0; twice < 2; ++twice) EXPECT_THAT(levels(item(*dataset, 20)), ElementsAre(0, 2, 4, 6));
  EXPECT_THAT(notes, ElementsAre(HasSubstr("bad.npy (1 of 150 videos")));
  EXPECT_REFUSED(item(*dataset, 30), "2 of 150 videos cannot be used");
  EXPECT_REFUSED(open_video_list({write_list({"missing.npy"})}), "names videos that are not there");
  EXPECT_REFUSED(item(*open_video_list({.path = kLists / "dmlab.json", .type = Type::dmlab}), 1), "it has 5 frames");
}

TEST_F(Frames, LatteTakesAsManyOfEachLabel) {
  add_video("good.npy", 8);
  const auto dataset = open_video_list({.path = write_list(std::vector<std::string>(30, "good.npy")),
                                        .training = false,
                                        .num_sample = 12,
                                        .evaluation = VideoListOptions::Evaluation::latte});
  std::vector<int> counts(3);
  for (int64_t i = 0; i < dataset->size(); ++i) ++counts[*item(*dataset, i).at("label").data<int64_t>()];
  EXPECT_THAT(counts, ElementsAre(4, 4, 4));
}

TEST_F(Frames, AFolderSkipsUpToOnePercent) {
  for (int i = 0; i < 100; ++i) add_video(concat(100 + i, ".npy"), 9);
  io::write_file_atomically(folder / "bad.npy", "not an array");
  const VideoOptions options{.path = folder,
                             .resolution = 2,
                             .n_frames = 3,
                             .test_clip_stride = 1,
                             .frame_interval = 3,
                             .on_unreadable = skipper()};
  const auto dataset = open_frame_dataset(options, Split::all);
  EXPECT_EQ(dataset->size(), 300);
  EXPECT_THAT(levels(item(*dataset, 2)), ElementsAre(2, 5, 8));
  EXPECT_THAT(notes, ElementsAre(HasSubstr("bad.npy (1 of 101 videos")));
  io::write_file_atomically(folder / "worse.npy", "");
  EXPECT_REFUSED(open_frame_dataset(options, Split::all), "over 1%");
}

TEST_F(Frames, ImagesAreVideosOfOneFrame) {
  if (!has_ffmpeg()) GTEST_SKIP() << "FFmpeg decodes them";
  const Tensor picture = io::Npz(kLists / "dmlab/0.npz")["video"][3];
  write_png(folder / "a%d.png", picture);
  write_png(folder / "misnamed.JPG", picture);
  const auto dataset = open_frame_dataset({.path = folder, .resolution = 16, .n_frames = 1}, Split::all);
  ASSERT_EQ(dataset->size(), 2);
  std::vector<float> want = picture.movedim(2, 0).to_vector<float>();
  for (float& value : want) value /= 255;
  for (int64_t i : {0, 1})
    EXPECT_LE(difference(item(*dataset, i).at("video").flatten(), from_vector(want)).largest, 1e-6);
  EXPECT_REFUSED(open_video_dataset({.path = folder}, Split::all), "holds no videos");
}

}  // namespace
}  // namespace kinema::data
