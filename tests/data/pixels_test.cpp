#include "data/pixels.h"

#include "data/frame_dataset.h"
#include "data/generated_clips.h"
#include "data/loader.h"
#include "data/video_list.h"
#include "tests/io/files.h"

namespace kinema::data {
namespace {

class PackedPixels : public test::WithFolder {
 protected:
  /// How the first batch travels, once it has been seen to arrive unchanged.
  static DType travels_as(const std::shared_ptr<const Dataset>& dataset) {
    const StateDict plain = Loader(dataset, {.batch_size = 2}).next()->tensors;
    const StateDict packed = Loader(dataset, {.batch_size = 2, .packs_pixels = true}).next()->tensors;
    const StateDict arrived = unpack_pixels(packed);
    EXPECT_EQ(arrived.size(), plain.size());
    EXPECT_EQ(arrived.at("video").strides(), plain.at("video").strides());
    EXPECT_EQ(arrived.at("video").to_vector<float>(), plain.at("video").to_vector<float>());
    return packed.at("video").dtype();
  }
};

TEST_F(PackedPixels, AreBytesUnlessResizingLeftFractions) {
  write_generated_clips(folder, {.resolution = 16, .n_frames = 4, .train_videos = 4, .test_videos = 4});
  for (const auto& [resolution, dtype] : {std::pair(16, DType::u8), {12, DType::f32}}) {
    const VideoOptions options{.path = folder, .resolution = resolution, .n_frames = 2, .augment = true};
    EXPECT_EQ(travels_as(open_video_dataset(options, Split::train)), dtype);
    EXPECT_EQ(travels_as(open_frame_dataset(options, Split::train)), dtype);
  }
}

TEST_F(PackedPixels, OfFarsLists) {
  const VideoListOptions options{"tests/cases/dcae/sample/dmlab.json", VideoListOptions::Type::dmlab, true, 2, 1, 16};
  EXPECT_EQ(travels_as(open_video_list(options)), DType::u8);
}

TEST_F(PackedPixels, EachColourHasItsLevels) {
  const Tensor table = tabulate_levels([](int level, int colour) { return static_cast<float>((colour + 1) * level); });
  const std::vector<float> values{1, 2, 3, 255, 510, 765};
  const StateDict packed = pack_pixels({{"x", from_vector(values)}}, {{"x", table}});
  EXPECT_THAT(packed.at("x").to_vector<uint8_t>(), testing::ElementsAre(1, 1, 1, 255, 255, 255));
  EXPECT_EQ(unpack_pixels(packed).at("x").to_vector<float>(), values);
  for (const float odd : {-1.0F, 0.5F, 256.0F, NAN})
    EXPECT_EQ(pack_pixels({{"x", from_vector<float>({odd, 0, 0})}}, {{"x", table}}).at("x").dtype(), DType::f32);
}

}  // namespace
}  // namespace kinema::data
