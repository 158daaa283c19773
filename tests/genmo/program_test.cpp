#include "data/motion/bvh.h"
#include "engine/core/allocator.h"
#include "engine/io/npy.h"
#include "engine/io/safetensors.h"
#include "engine/io/torch_file.h"
#include "engine/ops/ops.h"
#include "tests/genmo/fixture.h"
#include "trainers/genmo/recipe.h"

namespace kinema::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

const std::string kTiny = "genmo train configs/genmo/tiny.toml --device cpu --threads 1 ";
const std::string kQuick = kTiny + "--batch 2 model.latent_dim=8 eval.every=0 sample.every=0 ";
/// The published recipe, on the made-up files.
const std::string kShrunk =
    " machine.device=cpu data.path=@/inputs model.latent_dim=16 model.num_layers=1 model.imgseq_dim=4 "
    "model.encoded_music_dim=3 "
    "model.audio_channels=2,2,2 data.motion_frames=8 data.train_sets=amass,3dpw,3dpw_occ,aistpp,beat2,humanml3d "
    "data.loader_opts.train.batch_size=4 sample.every=0 sampling.gen_only_test_timestep_respacing=2 ";

TEST_F(Genmo, ConfigurationsBuild) { expect_configurations_to_build("genmo"); }

TEST_F(Genmo, PublishedShapesMatchTheAuthors) {
  for (const auto& [experiment, list] :
       {std::pair{"gem_smpl", "shapes"}, {"gem_smpl_regression", "shapes-regression"}}) {
    const std::string want = text_of(concat("tests/cases/genmo/", list, ".tsv"));
    EXPECT_EQ(run(concat("genmo describe --tsv configs/genmo/", experiment, ".toml")).out, want);
    EXPECT_EQ(run(concat("genmo describe --tsv --exp ", experiment)).out, want);
  }
}

TEST_F(Genmo, MissingFilesAreReportedTogetherWithTheirSources) {
  const Result result = attempt("genmo exp=gem_smpl data.path=@/nothing output_dir=@/out machine.device=cpu");
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.errors,
              AllOf(HasSubstr("SMPLX_NEUTRAL.npz"), HasSubstr("smpl-x.is.tue.mpg.de"), HasSubstr("smplx_verts437.pt"),
                    HasSubstr("smplxpose_v2.pth"), HasSubstr("all_splits.pth"), HasSubstr("cam2params.pt"),
                    HasSubstr("SMPL_FEMALE.pkl"), HasSubstr("GVHMR")));
}

TEST_F(Genmo, TheAuthorsOverridesTrainResumeAndTest) {
  make_inputs();
  const std::string fit = "genmo exp=gem_smpl output_dir=@/out pl_trainer.val_check_interval=0" + kShrunk;
  run(fit + "pl_trainer.max_steps=1 resume_mode=last");
  run(fit + "pl_trainer.max_steps=2 resume_mode=last");
  EXPECT_TRUE(fs::exists(folder / "out/version_0/checkpoints/step-2"));
  run(fit + "pl_trainer.max_steps=1 pretrain_ckpt=@/out/version_0");
  EXPECT_TRUE(fs::exists(folder / "out/version_1/checkpoints/step-1"));

  const Result test = run("genmo exp=gem_smpl task=test output_dir=@/out machine.device=cpu --json");
  EXPECT_THAT(test.errors, AllOf(HasSubstr("version_1"), HasSubstr("test/Gym_013_burpee4/cam_06")));
  for (const char* metric : {"mpjpe", "pa_mpjpe", "pve", "accel"}) {
    for (const char* set : {"emdb1/", "3dpw/", "rich/"}) EXPECT_GT(test[concat(set, metric)], 0) << set << metric;
    EXPECT_TRUE(std::isnan(test[concat("emdb2/", metric)]));
  }
  for (const char* metric : {"wa2_mpjpe", "waa_mpjpe", "rte", "jitter", "fs"}) {
    for (const char* set : {"emdb2/", "rich/"}) EXPECT_GT(test[concat(set, metric)], 0) << set << metric;
  }
  expect_refused("genmo describe model.train_modes=regression", "set model.regression_only=true");
  expect_refused("genmo exp=gem_smpl task=predict", "fit or test");
  expect_refused("genmo exp=mixed output_dir=@/out", "gem_smpl_regression");
}

TEST_F(Genmo, ALightningCheckpointResumesAsOursDoes) {
  make_inputs();
  const std::string fit = "genmo exp=gem_smpl eval.every=0 compat.local_vel_transpose=false" + kShrunk;
  run(fit + "output_dir=@/whole train.steps=3");
  run(fit + "output_dir=@/part train.steps=2");
  run("genmo export @/part/version_0 --out @/export.ckpt");

  // As the authors' trainer writes it: no settings, a prefix, and tensors that are not the network's.
  const io::Object exported = io::read_torch(folder / "export.ckpt");
  StateDict weights;
  weights.merge(exported["state_dict"].as_state_dict(), "model.");
  EXPECT_NEAR(weights.at("model.pipeline.denoiser3d.denoiser.sequence_pos_encoder.pe")[3][0][1].item(), std::cos(3),
              1e-6);
  weights.set("model.endecoder.mean", zeros({151}));
  const io::Object counter = io::Object::instance("collections.Counter", {io::Object::dict({{500, 1}, {700, 1}})}, {});
  io::write_torch(
      folder / "theirs/version_3/checkpoints/last.ckpt",
      io::Object::dict(
          {{"state_dict", weights},
           {"global_step", 2},
           {"optimizer_states", exported["optimizer_states"]},
           {"lr_schedulers", io::Object::list({io::Object::dict({{"milestones", counter}, {"gamma", 0.5}})})}}));
  run(fit + "output_dir=@/theirs train.steps=3 resume_mode=last");
  const std::string last = "/checkpoints/step-3/model.safetensors";
  EXPECT_TRUE(text_of(concat(folder, "/theirs/version_3", last)) == text_of(concat(folder, "/whole/version_0", last)));
  EXPECT_THAT(text_of(folder / "theirs/version_3/config.toml"), HasSubstr("700"));
  run("genmo sample @/theirs/version_3/checkpoints/last.ckpt --data @/inputs --device cpu --frames 5 --out @/a.npz "
      "sampling.gen_only_test_timestep_respacing=2");
}

TEST_F(Genmo, ALegacyCheckpointIsKnownByItsKeys) {
  run(kQuick + "--steps 1 --out @/run");
  run("genmo export @/run --out @/export.ckpt");
  StateDict weights = io::read_torch(folder / "export.ckpt")["state_dict"].as_state_dict();
  const auto setting = [&](const char* key) {
    io::write_torch(folder / "theirs.ckpt", io::Object::dict({{"state_dict", weights}}));
    trainers::GenmoRecipe recipe;
    recipe.settings.apply(recipe.open_checkpoint(folder / "theirs.ckpt", trainers::Prefer::best).settings);
    return recipe.settings.value(key).as_bool();
  };
  EXPECT_TRUE(setting("endecoder.clip_std") && setting("compat.gv_y_up") && !setting("compat.local_vel_transpose"));
  weights.set("pipeline.denoiser3d.denoiser.learned_pos_linear.weight", zeros({32, 2}));
  EXPECT_TRUE(!setting("endecoder.clip_std") && !setting("compat.gv_y_up") && setting("compat.local_vel_transpose"));
}

TEST_F(Genmo, EachConditionChangesTheSample) {
  run(kQuick +
      "--steps 1 --out @/run model.encode_text=true model.encoded_text_dim=12 model.encoded_music_dim=3 "
      "model.audio_channels=2,2,2 model.in_attr=obs,f_cliffcam,encoded_music,encoded_audio");
  // Without gates at zero, so that everything has an effect.
  run("genmo export @/run --out @/a.ckpt");
  io::Object file = io::read_torch(folder / "a.ckpt");
  StateDict weights;
  for (const auto& [name, value] : file["state_dict"].as_state_dict())
    weights.set(name, value.rank() > 1 ? value + 0.1 * sin(arange(value.numel())).reshape(value.shape()) : value);
  io::write_torch(folder / "b.ckpt", file.set("state_dict", weights));
  io::write_npy(folder / "music.npy", ones({9, 3}));
  const Tensor lens = from_vector<float>({900, 0, 400, 0, 900, 400, 0, 0, 1}).reshape({3, 3});
  io::write_npz(folder / "video.npz",
                {{"kp2d", 400 + 90 * sin(arange(9 * 17 * 3)).reshape({9, 17, 3})}, {"K_fullimg", lens}});

  const std::string sample = "genmo sample @/b.ckpt --device cpu sampling.gen_only_test_timestep_respacing=2 ";
  const std::string t5 = " --text-model tests/genmo/files/t5-relu";
  const auto pose = [&](const std::string& conditions) {
    run(sample + "--out @/motion.npz " + conditions);
    return io::Npz(folder / "motion.npz")["body_pose"].clone();
  };
  const Tensor free = pose("--frames 12");
  EXPECT_EQ(relative_error(pose("--frames 12"), free), 0);
  for (const std::string& given :
       {"--prompt walks" + t5, std::string("--music @/music.npy"), std::string("--input @/video.npz"),
        std::string("--audio tests/genmo/files/inputs/BEAT2/english/wave16k/talk.wav")})
    EXPECT_GT(relative_error(pose("--frames 12 " + given), free), 1e-5) << given;
  EXPECT_EQ(pose("--input @/video.npz --prompt 0.3-0.5:walks|0.4-0.7:sits" + t5).size(0), 21);
  EXPECT_TRUE(io::Npz(folder / "motion.npz").contains("incam/transl"));

  expect_refused(sample + "--prompt walks", "a prompt needs a text encoder");
  expect_refused(sample + "--prompt 3-2:walks" + t5, "cannot read the prompt");
  expect_refused(sample + "--prompt walks --text-model @/none", "spiece.model");
  expect_refused(sample + "--frames 3 --out @/a.txt", ".bvh");
  io::write_npz(folder / "video.npz", {{"kp2d", ones({9, 16, 3})}, {"K_fullimg", lens}});
  expect_refused(sample + "--input @/video.npz", "video.npz: kp2d");
  io::write_npz(folder / "video.npz", {{"kp2d", ones({9, 17, 3})}, {"K_fullimg", zeros({3, 3})}});
  expect_refused(sample + "--input @/video.npz", "needs a positive focal length");
  io::write_npz(folder / "video.npz", {{"transl", ones({9, 3})}});
  expect_refused(sample + "--input @/video.npz", "holds no condition");
}

TEST_F(Genmo, ASampledBvhFileIsPreparedAndTrainedOn) {
  run(kQuick + "--steps 1 --out @/run");
  run("genmo sample @/run --device cpu --frames 40 --out @/bvh sample.video_size=32");
  for (const char* name : {"motion.png", "motion.npz"}) EXPECT_TRUE(fs::remove(folder / "bvh" / name));
  EXPECT_EQ(data::read_bvh(folder / "bvh/motion.bvh").frames.size(), 40U);
  run("genmo prepare @/bvh --out @/data");
  EXPECT_EQ(io::Npz(folder / "data/own/motion.npz")["body_pose"].shape(), (Dims{40, 63}));
  run(kQuick + "--steps 1 --out @/again --data @/data");
  expect_refused(kQuick + "--out @/other --data @/data eval.every=1", "no clip is held out");
  expect_refused(kQuick +
                     "--out @/other --data @/data body.model=smplx "
                     "body.path=tests/cases/genmo/sample/inputs/checkpoints/body_models",
                 "prepared for the simple body");
  expect_refused("genmo sample @/run --prompt walks", "trained without text");

  EXPECT_EQ(io::Npz(folder / "data/own/motion.npz")["kinema_format"].item(), 1);
  io::write_npz(folder / "data/own/motion.npz", {{"kinema_format", full({}, 2)}, {"transl", ones({9, 3})}});
  expect_refused(kQuick + "--out @/other --data @/data", "motion.npz is in format 2");
}

TEST_F(Genmo, OwnFeaturesInThePlainLayoutAreTrainedOnAndScored) {
  const auto waves = [](const Dims& shape) { return 0.2 * sin(arange(shape.product())).reshape(shape); };
  const StateDict motion{{"global_orient", waves({20, 3})},
                         {"body_pose", waves({20, 63})},
                         {"betas", zeros({10})},
                         {"transl", waves({20, 3})}};
  StateDict filmed = motion, spoken = motion;
  filmed.merge({{"T_w2c", from_vector<float>({1, 0, 0, 0, 0, -1, 0, 0, 0, 0, -1, 4, 0, 0, 0, 1}).reshape({4, 4})},
                {"K_fullimg", from_vector<float>({900, 0, 400, 0, 900, 400, 0, 0, 1}).reshape({3, 3})},
                {"f_imgseq", waves({20, 5})}});
  spoken.merge({{"text_embed", waves({2, 7, 6})}, {"music_embed", waves({20, 3})}});
  for (const char* name : {"data/a.npz", "data/b.npz"}) io::write_npz(folder / name, filmed);
  io::write_npz(folder / "data/c.npz", spoken);
  fs::copy("tests/genmo/files/inputs/BEAT2/english/wave16k/talk.wav", folder / "data/c.wav");
  const std::string train =
      kQuick +
      "--steps 2 --data @/data data.held_out=b model.encode_text=true model.encoded_text_dim=6 "
      "model.encoded_music_dim=3 model.audio_channels=2,2,2 model.in_attr=obs,f_imgseq,encoded_music,encoded_audio ";
  run(train + "model.imgseq_dim=5 --out @/run");
  // Such a layer starts at zero, and moves only if its condition was there.
  const StateDict weights = io::read_safetensors(folder / "run/checkpoints/last/model.safetensors").tensors;
  for (const char* name : {"imgseq_embedder.1.weight", "audio_embedder.1.weight"})
    EXPECT_GT(amax(abs(weights.at(name))).item(), 0) << name;
  EXPECT_GT(run("genmo eval @/run --data @/data --device cpu --json")["own/mpjpe"], 0);

  expect_refused(train + "model.imgseq_dim=4 --out @/other", "f_imgseq is [16, 5]");
  filmed.set("transl", full({20, 3}, NAN));
  io::write_npz(folder / "data/a.npz", filmed);
  expect_refused(train + "model.imgseq_dim=5 --out @/other", "a.npz: transl holds a number that is not finite");
}

TEST_F(Genmo, MemoryIsLinearInTheLengthOfASequence) {
  run(kQuick + "--steps 1 --out @/run");
  const auto peak = [&](int64_t frames) {
    reset_peak_memory(Device::cpu());
    run(concat("genmo sample @/run --device cpu --out @/long.npz sampling.gen_only_test_timestep_respacing=2 --frames ",
               frames));
    return static_cast<double>(memory_stats(Device::cpu()).peak_bytes);
  };
  const double half = peak(1500);
  EXPECT_NEAR(peak(3000) / half, 2, 0.2);
}

using GenmoLearning = Genmo;

TEST_F(GenmoLearning, EstimatesInOnePassBeatTheMeanPose) {
  run(kTiny + "--out @/run sample.every=0");
  const Result scores = run("genmo eval @/run --device cpu --json model.regression_only=true");
  EXPECT_LT(scores["own/mpjpe"], scores["own/mean_pose_mpjpe"]);
}

}  // namespace
}  // namespace kinema::testing
