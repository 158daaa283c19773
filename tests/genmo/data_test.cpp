#include <numbers>

#include "data/genmo/sets.h"
#include "data/wav.h"
#include "engine/io/safetensors.h"
#include "engine/ops/ops.h"
#include "models/geometry/simple_body.h"
#include "tests/genmo/fixture.h"
#include "tests/support/expect.h"
#include "trainers/genmo/inputs.h"
#include "trainers/genmo/replay.h"

namespace kinema::testing {
namespace {

using namespace genmo;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

/// Of half the full scale, at 440 Hz.
Tensor tone(int64_t samples, double rate) {
  return 0.5 * sin(arange(samples).to(DType::f64) * (2 * std::numbers::pi * 440 / rate));
}

TEST_F(Genmo, LoadersMatchTheAuthors) {
  Options options;
  options.data.path = "tests/cases/genmo/sample/inputs";
  options.data.zero_pad_text_clips = true;
  const Bodies bodies(options.data);
  const ClipMaker maker = options.clip_maker(bodies);
  const StateDict expected = io::read_safetensors("tests/cases/genmo/sample/expected.safetensors").tensors;
  int compared = 0;
  for (const std::string set : {"amass", "bedlam", "h36m", "humanml3d"}) {
    Clips clips(maker);
    add_training_set(clips, set, maker);
    ASSERT_EQ(clips.size(), expected.at(set + "/count").item());
    for (int64_t index = 0; index < clips.size(); ++index) {
      const StateDict want = expected.under(concat(set, '/', index, '/'));
      if (want.empty()) continue;
      trainers::RecordedDraws draws(want.under("random/"));
      const StateDict got = clips.get(index, draws);
      for (const auto& [name, value] : want) {
        // Gravity is in R_c2gv, and no clip is 2D only.
        if (name.starts_with("random/") || name == "gravity_vec" || name == "mask/2d_only") continue;
        const bool is_thinned = name == "f_imgseq" || name == "text_embed";
        const Tensor own = is_thinned ? index_select(got.at(name), 1, arange(8) * 128) : got.at(name);
        EXPECT_LE(relative_error(own, value), 1e-4) << set << ' ' << index << ' ' << name;
      }
      ++compared;
    }
  }
  EXPECT_EQ(compared, 6);
}

TEST_F(Genmo, OtherTrainingSetsGiveTheirConditions) {
  Options options;
  options.data = {.path = make_inputs(), .motion_frames = 8};
  options.model.imgseq_dim = 4;
  options.model.encoded_music_dim = 3;
  const Bodies bodies(options.data);
  const ClipMaker maker = options.clip_maker(bodies);
  Clips clips(maker);
  for (const char* set : {"3dpw", "3dpw_occ", "aistpp", "beat2"}) add_training_set(clips, set, maker);
  ASSERT_EQ(clips.size(), 4);
  DrawStream draws(0);
  const StateDict wild = clips.get(0, draws), occluded = clips.get(1, draws), dance = clips.get(2, draws),
                  talk = clips.get(3, draws);
  const auto masks = [](const StateDict& item) {
    std::vector<double> counts;
    for (const char* name : {"valid", "has_img_mask", "has_cam_mask", "has_music_mask", "has_audio_mask", "bbx_xys",
                             "vitpose", "spv_incam_only", "invalid_contact"})
      counts.push_back(sum(item.at(concat("mask/", name)).to(DType::f32)).item());
    return counts;
  };
  EXPECT_THAT(masks(wild), ElementsAre(3, 3, 3, 0, 0, 1, 0, 1, 1));
  EXPECT_THAT(masks(occluded), ElementsAre(3, 3, 3, 0, 0, 1, 1, 1, 1));
  EXPECT_THAT(masks(dance), ElementsAre(7, 0, 0, 7, 0, 0, 0, 0, 1));
  EXPECT_THAT(masks(talk), ElementsAre(6, 0, 6, 0, 6, 0, 0, 0, 0));

  EXPECT_THAT(values_of(wild.at("bbx_xys").select(1, 0)), ElementsAre(502, 503, 504, 504, 504, 504, 504, 504));
  EXPECT_NEAR(wild.at("cam_angvel")[7][2].item(), std::sin(0.01), 1e-6);
  EXPECT_EQ(occluded.at("kp2d")[0][3][0].item(), 430);
  EXPECT_THAT(values_of(dance.at("music_embed")[2]), ElementsAre(6, 7, 8));
  EXPECT_LE(relative_error(talk.at("audio_array").narrow(0, 300, 3000), tone(3300, kAudioRate).narrow(0, 300, 3000)),
            1e-3);
  EXPECT_EQ(amax(abs(talk.at("audio_array").narrow(0, 3600, 1200))).item(), 0);
}

TEST_F(Genmo, TestSetsMirrorTheirKeypointsAndTakeTurnsFromSlam) {
  Options options;
  options.data.path = make_inputs();
  options.model.imgseq_dim = 4;
  const Bodies bodies(options.data);
  for (const auto& [name, sequence, mirror_at] : {std::tuple{"emdb1", "P1_14_outdoor_climb", 1439},
                                                  {"emdb2", "P2_19_indoor_walk", 1439},
                                                  {"3dpw", "town", 1000}}) {
    const TestSet set = open_test_set(name, options.clip_maker(bodies));
    ASSERT_EQ(set.sequences.size(), 1U);
    EXPECT_EQ(set.sequences[0].first, sequence);
    const StateDict inputs = inputs_of(set.sequences[0].second().conditions, 0, options);
    EXPECT_EQ(inputs.at("flip_test/kp2d")[0][0][5][0].item(), mirror_at - 460);
    EXPECT_NEAR(inputs.at("cam_angvel")[0][3][2].item(), std::sin(0.01), 1e-6);
    EXPECT_NEAR(inputs.at("flip_test/cam_angvel")[0][3][2].item(), -std::sin(0.01), 1e-6);
    EXPECT_EQ(sum(inputs.at("mask/valid").to(DType::f32)).item(), 11);
  }
  const BodyArrays& smpl = bodies.arrays(Bodies::Family::smpl, "male");
  EXPECT_LE(relative_error(smpl.joint_mean, cat({smpl.mean, smpl.mean.narrow(0, 0, 1)}, 0)), 1e-6);
}

TEST(SimpleBody, ItsMeshAndItsSkeletonAgreeWithTheGenericBody) {
  const Body body = Bodies(simple_body(), "simple").training_body({});
  const Tensor angles = sin(arange(66).to(DType::f32)).unsqueeze(0) * 0.5;
  const BodyParams params{angles.narrow(1, 0, 3), angles.narrow(1, 3, 63), angles.narrow(1, 20, 10), zeros({1, 3})};
  const Body::Points points = body(params.rotations(), params.betas, params.transl);
  const geometry::Motion joints = joints_of(params, geometry::generic_body());
  for (const auto& [keypoint, joint] : {std::pair{9, geometry::kLeftWrist}, {16, geometry::kRightAnkle}}) {
    const Vec3 want = joints[0][joint].position;
    for (const Tensor& got : {points.keypoints[0][keypoint], points.joints[0][joint]})
      EXPECT_THAT(values_of(got), Pointwise(DoubleNear(1e-5), {want.x, want.y, want.z}));
  }
}

TEST(Regressor, GathersManyPointsAsItMultipliesAFew) {
  const Tensor vertices = sin(arange(2 * 9 * 3).to(DType::f32)).reshape({2, 9, 3});
  for (const int64_t points : {5, 70}) {
    const Tensor matrix = relu(cos(arange(points * 9).to(DType::f32))).reshape({points, 9});
    std::vector<int64_t> computed{4};
    const Regressor regressor(SparseMatrix::of(matrix), computed, {});
    EXPECT_LE(relative_error(regressor(index_select(vertices, 1, from_vector(computed))), matmul(matrix, vertices)),
              1e-6);
  }
}

TEST_F(Genmo, WavFilesOfEachEncodingAreMixedToMono) {
  const auto write = [&](int encoding, int bits, const std::string& samples) {
    std::string bytes = "RIFF....WAVELIST";
    io::put<uint32_t>(bytes, 1);
    bytes += "x.fmt ";
    for (const int field : {16, 0, encoding, 2, 8000, 0, 0, 0, 0, bits}) io::put<uint16_t>(bytes, field);
    bytes += "data";
    io::put<uint32_t>(bytes, samples.size());
    io::write_file_atomically(folder / "a.wav", bytes + samples);
    return folder / "a.wav";
  };
  // -1 on the left, and 0.5 on the right.
  for (const auto& [encoding, bits, samples] : {std::tuple{1, 8, std::string("\0\xC0", 2)},
                                                {1, 16, std::string("\0\x80\0\x40", 4)},
                                                {1, 24, std::string("\0\0\x80\0\0\x40", 6)},
                                                {3, 32, std::string("\0\0\x80\xBF\0\0\0\x3F", 8)}})
    EXPECT_THAT(values_of(data::read_wav(write(encoding, bits, samples), 8000)), ElementsAre(-0.25)) << bits;
  EXPECT_REFUSED(data::read_wav(write(99, 8, "ab"), 8000), "convert it to PCM");
  EXPECT_REFUSED(data::read_wav(write(1, 16, ""), 8000), "holds no sound");
  fs::resize_file(write(1, 16, "abcdefgh"), 58);
  EXPECT_REFUSED(data::read_wav(folder / "a.wav", 8000), "a.wav");
  EXPECT_REFUSED(data::read_wav("README.md", 8000), "not a WAV file");
}

}  // namespace
}  // namespace kinema::testing
