// kinema-egoallo, as a user runs it.
#include "data/media.h"
#include "data/motion/bvh.h"
#include "engine/io/npy.h"
#include "engine/io/safetensors.h"
#include "engine/io/torch_file.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "tests/egoallo/harness.h"
#include "trainers/core/restored.h"

namespace kinema::testing {
namespace {

using ::testing::HasSubstr;

const std::string kTiny = "egoallo train configs/egoallo/tiny.toml --device cpu ";
const std::string kQuick = kTiny + "--batch 2 model.d_latent=8 model.d_feedforward=8 sample.every=0 eval.every=0 ";
const std::string kTheirs = concat(kEgoSample / "checkpoint --device cpu ");
const std::string kBody = concat(" --smplh-npz-path ", kEgoSample / "smplh/neutral/model.npz ");

TEST_F(EgoAllo, DescribeMatchesThePublishedShapes) {
  EXPECT_EQ(run("egoallo describe configs/egoallo/published.toml --tsv").out, text_of(kEgoCases / "shapes.tsv"));
  expect_configurations_to_build("egoallo");
}

TEST_F(EgoAllo, WhatCrashesTheAuthorsCodeIsRefused) {
  expect_refused("egoallo describe --config.model.max-t 500", "model.max_t must be 1000");
  expect_refused("egoallo describe sample.window_size=32", "must be positive and less than sample.window_size");
  expect_refused("egoallo describe --config.model.d-latent 20", "rope needs an even head width");
  expect_refused(kQuick + "--out @/run data.slice_strategy=random_variable_len data.subseq_len=16",
                 "data.subseq_len above 16");
}

TEST_F(EgoAllo, AHeldOutClipDoesNotFollowARunOntoOtherData) {
  run(kQuick + "--out @/run --steps 1 eval.every=1 eval.max_batches=1");
  fs::create_directory(folder / "other");
  for (const char* name : {"a", "b"})
    run(concat("egoallo sample @/run --guidance-mode off --out @/other/", name, ".bvh"));
  const std::string more =
      kQuick + "--from @/run --data @/other --out @/more --steps 2 eval.every=1 eval.max_batches=1";
  expect_refused(more, "accept.data=true");
  EXPECT_THAT(run(more + " accept.data=true").out, HasSubstr("held out, step 2"));
}

TEST_F(EgoAllo, TheAuthorsFlagsSetTheirKeys) {
  const std::string keys = run("egoallo describe --keys --config.batch-size 7 --config.model.no-include-hands "
                               "--config.train_splits val test "
                               "--config.loss.loss-weights.hand-rotmats 0.25 --config.max-grad-norm 3")
                               .out;
  for (const char* line : {"batch_size = 7 ", "include_hands = false", R"(train_splits = ["val", "test"])",
                           "loss_weights.hand_rotmats = 0.25", "max_norm = 3.0"})
    EXPECT_THAT(keys, HasSubstr(line));
}

TEST_F(EgoAllo, TheAuthorsCheckpointPredictsWhatItDidForThem) {
  const StateDict want = io::read_safetensors(kEgoSample / "expected.safetensors").tensors;
  for (const char* path : {"checkpoint", "checkpoint/checkpoints_0/", "checkpoint/checkpoints_0/model.safetensors"}) {
    trainers::EgoAlloRecipe recipe;
    const trainers::Restored restored(recipe, {kEgoSample / path, {}, {{"machine.device", "cpu"}}});
    EXPECT_EQ(recipe.settings.value("data.subseq_len").as_int(), 7);
    const egoallo::Observation observed{want.at("train_val_7/0/T_world_cpf").unsqueeze(0),
                                        want.at("train_val_7/0/T_cpf_tm1_cpf_t").unsqueeze(0)};
    const Tensor got = recipe.denoiser()(want.at("checkpoint/x_t_packed"), want.at("checkpoint/t"), observed);
    EXPECT_LE(relative_error(got.detach(), want.at("checkpoint/x_0_packed_pred")), 1e-5);
  }
}

TEST_F(EgoAllo, ARunGoesOnFromItsExportAsIfUnbroken) {
  const std::string more = " model.noise_conditioning=film optimizer.eps=1e-5 loss.cond_dropout_prob=1e-5";
  run(kQuick + "--out @/whole --steps 6" + more);
  run(kQuick + "--out @/half --steps 3" + more);
  run("egoallo export @/half --out @/theirs");
  EXPECT_THAT(text_of(folder / "theirs/run_config.yaml"), HasSubstr("cond_dropout_prob: 1.0e-05"));
  const io::Object optimizer = io::read_torch(folder / "theirs/checkpoints_3/optimizer.bin");
  EXPECT_EQ(optimizer["param_groups"][0]["params"].size(), optimizer["state"].size() + 2)
      << "two blocks' frequencies are frozen";
  run(kQuick + "--out @/rest --steps 6 --restore-checkpoint-dir @/theirs/checkpoints_3");
  for (const char* file : {"checkpoints/step-6/model.safetensors", "checkpoints/step-6/optimizer.safetensors"})
    EXPECT_TRUE(text_of(folder / "rest" / file) == text_of(folder / "whole" / file)) << file;
  expect_refused(concat("egoallo export ", kEgoSample / "checkpoint --out @/theirs"),
                 "holds the checkpoints of another model");
}

TEST_F(EgoAllo, SamplesAreWrittenInEachFormAndTheirPathCanBeFollowedAgain) {
  run(kQuick + "--out @/run --steps 1");
  const std::string sample = "egoallo sample @/run --device cpu sample.video_size=48 ";
  run(sample + "--clip walk_3 --start-index 5 --traj-length 40 --num-samples 2 --guidance-inner");
  const io::Npz first(folder / "run/samples/samples.npz");
  EXPECT_EQ(first["Ts_world_root"].shape(), (Dims{2, 40, 7}));
  EXPECT_EQ(first["left_hand_quats"].shape(), (Dims{2, 40, 15, 4}));
  EXPECT_EQ(first["frame_nums"][0].item(), 5);
  EXPECT_EQ(first["timestamps_ns"][0].item(), 2e8);
  EXPECT_EQ(data::read_bvh(folder / "run/samples/samples_1.bvh").frames.size(), 40);
  EXPECT_TRUE(fs::exists(folder / "run/samples" / (data::has_ffmpeg() ? "samples.mp4" : "samples.gif")));

  // The same path over a higher floor gives the same body, higher.
  const Tensor lift = from_vector<float>({0, 0, 0, 0, 0, 0, 2});
  io::write_npz(folder / "high.npz", {{"Ts_world_cpf", first["Ts_world_cpf"] + lift}});
  run(sample + "--guidance-mode off --out @/a.npz --head @/run/samples/samples.npz");
  run(sample + "--guidance-mode off --out @/b.npz --head @/high.npz --floor-z 2");
  EXPECT_LE(
      relative_error(io::Npz(folder / "b.npz")["Ts_world_root"] - lift, io::Npz(folder / "a.npz")["Ts_world_root"]),
      1e-3);

  expect_refused(sample + "--traj-length 999", "too few for 999 frames");
  expect_refused(sample + "--clip nothing", "matches no clip");
  expect_refused(sample + "--out @/x.fbx", "expected a folder, or a name");
  expect_refused(sample + "--head @/x.csv --T-device-cpf 1 0 0 0 0 -0.1 0", "--floor-z METRES");
  expect_refused(sample + kBody, "model.npz is the wrong body model: this run's betas are the generic body's");
  expect_refused(sample + kBody + "body.generic=false", "model.npz is the wrong body model for the generated walks");
}

TEST_F(EgoAllo, TheAuthorsCheckpointIsSampledAndScoredOnTheirData) {
  if (!data::has_hdf5()) GTEST_SKIP() << "no HDF5";
  const std::string data = concat("--dataset-hdf5-path ", kEgoSample / "dataset.hdf5");
  expect_refused("egoallo sample --checkpoint-dir " + kTheirs + data, "placing a body needs SMPL-H");
  run("egoallo sample --out @/x.npz --checkpoint-dir " + kTheirs + data + kBody);
  const Tensor hands = io::Npz(folder / "x.npz")["right_hand_quats"];
  EXPECT_LT(amax(abs(sum_of_squares(hands, {-1}) - 1)).item(), 1e-5) << "they are rotations";

  expect_refused("egoallo eval " + kTheirs + data + kBody, "dataset.hdf5 has 30. Lower --subseq-len");
  const Result scores = run("egoallo eval --json --subseq-len 14 " + kTheirs + data + kBody);
  EXPECT_EQ(scores["windows"], 4);
  EXPECT_GT(scores["mpjpe"], scores["pampjpe"]);
  EXPECT_LT(scores["head_ori"], 1e-5) << "the head is pinned to the device";
}

using Learning = EgoAllo;

TEST_F(Learning, TheTinyModelBeatsTheMeanPoseAndGuidanceStopsItsFeet) {
  run(kTiny + "--out @/run");
  const Result plain = run("egoallo eval @/run --device cpu --json --guidance-mode off"),
               guided = run("egoallo eval @/run --device cpu --json");
  EXPECT_LT(plain["mpjpe"], plain["mean_pose_mpjpe"]);
  EXPECT_LT(guided["mpjpe"], 1.05 * plain["mpjpe"]);
  EXPECT_LT(guided["foot_skate"], plain["foot_skate"]);
}

}  // namespace
}  // namespace kinema::testing
