// kinema-far's commands, and the authors' files.
#include "engine/io/npy.h"
#include "engine/io/safetensors.h"
#include "engine/io/torch_file.h"
#include "engine/io/weights.h"
#include "engine/ops/ops.h"
#include "tests/trainers/harness.h"
#include "trainers/core/model.h"
#include "trainers/far/recipe.h"

namespace kinema::testing {
namespace {

using ::testing::HasSubstr;

const fs::path kFarCases = "tests/cases/far", kSample = kFarCases / "sample";

class Far : public Harness {
 protected:
  /// A few steps in the generated world, into @/run.
  void train_briefly(const std::string& more = "") const {
    const std::string small = " --device cpu --steps 20 data.resolution=16 eval.every=0 sample.every=0 ";
    run("dcae train configs/dcae/far_tiny.toml --out @/vae" + small);
    run("far train configs/far/tiny.toml --out @/run --vae @/vae data.n_frames=4 model.num_layers=1 "
        "schedule.warmup_steps=0 "
        "sampling.num_inference_steps=2 machine.cache_dir=@/cache" +
        small + more);
  }

  Tensor sampled(const std::string& flags) const {
    run("far sample @/run --device cpu --out @/x.npy " + flags);
    return io::read_npy(folder / "x.npy").to(DType::f32);
  }
};

TEST_F(Far, ConfigurationsBuild) { expect_configurations_to_build("far"); }

TEST_F(Far, DescribeCountsTheLongestBucket) {
  const std::string describe = "far describe configs/far/published_long.toml --batch 1 loss.length_buckets=";
  EXPECT_EQ(run(describe + "4").out, run(describe + "1").out);
}

TEST_F(Far, WeightsAreThePublishedOnes) {
  EXPECT_EQ(run("far describe configs/far/published.toml --tsv").out, text_of(kFarCases / "shapes-B.tsv"));
  EXPECT_EQ(run("far describe configs/far/published_long.toml --tsv").out, text_of(kFarCases / "shapes-B-long.tsv"));
  for (const auto& [type, parameters] :
       {std::pair("FAR_M", "230156832"), {"FAR_L", "456835104"}, {"FAR_XL", "673703584"}}) {
    EXPECT_THAT(run(concat("far describe configs/far/published.toml data.n_frames=5 model.type=", type)).out,
                HasSubstr(concat("parameters: ", parameters)));
  }
}

TEST_F(Far, StoredLatentsAreReadAsTheAuthorsReadThem) {
  const auto list = data::open_video_list({.path = kSample / "latent.json",
                                           .type = data::VideoListOptions::Type::dmlab,
                                           .training = false,
                                           .use_latent = true});
  const StateDict want = io::read_safetensors(kSample / "expected.safetensors").tensors;
  for (int64_t i : {0, 1}) {
    data::ItemRandom random;
    const StateDict item = list->get(i, random);
    for (const char* name : {"latent", "action"})
      EXPECT_EQ(relative_error(item.at(name), want.at(concat("validation/", i, '/', name))), 0) << name;
  }
}

TEST_F(Far, AnExportHasAWholeAverageAndNamesTheScale) {
  run(concat("far train ", kSample / "tiny.yml", " --device cpu data.resolution=8 --init ", kSample / "checkpoint-4",
             " --out @/run --steps 1 adapt.freeze=transformer_blocks.0 vae.scaling_factor=0.5"));
  const auto said = run("far export @/run --out @/theirs");
  EXPECT_THAT(said.out + said.errors, HasSubstr("scaling_factor to 0.5"));
  const auto count = [&](const char* file) { return io::read_weights(folder / "theirs/checkpoint-1" / file).size(); };
  EXPECT_EQ(count("ema.pth"), count("model.safetensors"));
}

TEST_F(Far, AnExportKeepsWhatItsWeightsDoNotShow) {
  const std::string small = " --device cpu --batch 2 data.resolution=8 model.num_layers=1 eval.every=0 sample.every=0";
  run("dcae train configs/dcae/tiny.toml --out @/vae --device cpu --steps 1 data.resolution=8");
  const std::string train = "far train configs/far/tiny.toml --vae @/vae --steps 1" + small;
  run(train + " --out @/run vae.scaling_factor=0.375 model.slope_scale=0.25");
  for (const std::string name : {"far.pth", "theirs"}) {
    run("far export @/run --out @/" + name);
    const auto read = trainers::FarRecipe().open_checkpoint(folder / name, trainers::Prefer::last);
    EXPECT_EQ(trainers::find_assignment(read.settings, "model.slope_scale")->value.as_string(), "0.25");
    for (const std::string way : {" --init @/", " model.pretrained=@/"}) {
      run(concat(train, " --out @/next", way, name));
      EXPECT_THAT(text_of(folder / "next/config.toml"), HasSubstr("scaling_factor = 0.375")) << way << name;
      fs::remove_all(folder / "next");
    }
  }
  io::write_torch(folder / "bare.pth", io::read_weights(folder / "far.pth"));
  const auto said = run(train + " --out @/next --init @/bare.pth");
  EXPECT_THAT(said.out + said.errors, HasSubstr("do not say how their latents were scaled"));
}

TEST_F(Far, MistakesShowBeforeTheFirstStageTrains) {
  expect_refused("far train configs/far/tiny.toml --out @/run model.attention_head_dim=10", "axes_dims_rope");
  EXPECT_FALSE(fs::exists(folder / "run/vae"));
}

TEST_F(Far, TheAuthorsCheckpointResumesAndIsWrittenBack) {
  const std::string train = concat("far train ", kSample / "tiny.yml", " --device cpu data.resolution=8 --from ");
  EXPECT_THAT(run(concat(train, kSample / "checkpoint-4", " --out @/run --steps 6")).out,
              HasSubstr("resuming after step 4"));
  run("far export @/run --out @/theirs");
  run(train + "@/theirs/checkpoint-6 --out @/by-theirs --steps 8");
  run(train + "@/run --out @/by-ours --steps 8");
  for (const char* part : {"model", "ema", "optimizer"}) {
    const fs::path file = concat("checkpoints/step-8/", part, ".safetensors");
    EXPECT_TRUE(text_of(folder / "by-theirs" / file) == text_of(folder / "by-ours" / file)) << part;
  }

  const trainers::Checkpoint read =
      trainers::FarRecipe().open_checkpoint(kSample / "checkpoint-4", trainers::Prefer::last);
  const StateDict want = io::read_safetensors(kSample / "expected.safetensors").tensors;
  for (const auto& [name, weight] : read.part("model")) {
    EXPECT_EQ(relative_error(read.averages().at(name), want.at("ema/" + name)), 0) << name;
    for (const char* moment : {"exp_avg", "exp_avg_sq"})
      EXPECT_EQ(
          relative_error(read.part("optimizer").at(concat(name, '.', moment)), want.at(concat(moment, '/', name))), 0)
          << name;
  }
}

TEST_F(Far, AnOptionFileIsEvaluatedWithTheWeightsThatItNames) {
  fs::copy(kSample, folder / "theirs", fs::copy_options::recursive);
  std::string options = text_of(kSample / "tiny.yml");
  const auto replace = [&](const std::string& from, const std::string& to) {
    options.replace(options.find(from), from.size(), to);
  };
  replace("  train:\n    type", "  sample:\n    type");
  replace("split: training", "split: validation");
  io::write_file_atomically(folder / "theirs/test.yaml", options);
  expect_refused("far eval @/theirs/test.yaml --device cpu", "names no weights");
  replace("        type: FAR_Long", "        pretrained_path: checkpoint-4/ema.pth\n        type: FAR_Long");
  io::write_file_atomically(folder / "theirs/test.yml", options);
  EXPECT_GT(run("far eval @/theirs/test.yml --device cpu --json eval.clips=0")["loss"], 0);
  expect_refused("far eval @/theirs/test.yml --device cpu", "need a trained DC-AE");
}

TEST_F(Far, TrainsOnStoredLatentsAndValidatesOnVideos) {
  run("dcae train configs/dcae/tiny.toml --out @/vae --device cpu --steps 2 data.resolution=8");
  io::write_npy(folder / "video.npy", (arange(4 * 8 * 8 * 3) / 4).to(DType::u8).reshape({4, 8, 8, 3}));
  run("dcae encode @/vae --device cpu --data @/video.npy --out @/latents.pt");
  io::write_file_atomically(folder / "list.json", R"([{"video_path": "video.npy", "latent_path": "latents.pt"}])");
  run("far train configs/far/tiny.toml --out @/run --vae @/vae --data @/list.json test_data.path=@/list.json "
      "--device cpu --steps 4 --batch 1 data.resolution=8 data.n_frames=4 model.condition=none model.num_layers=1 "
      "data.use_latent=true test_data.use_latent=false");
  const Result videos = run("far eval @/run --device cpu --json");
  const Result latents = run("far eval @/run --device cpu --json test_data.use_latent=true");
  EXPECT_NEAR(videos["loss"], latents["loss"], 1e-4);
  EXPECT_NE(videos["psnr"], latents["psnr"]);  // against the true frames, and against decoded ones
}

TEST_F(Far, CachedLatentsChangeNothing) {
  train_briefly();
  const std::string first = text_of(folder / "run/checkpoints/step-20/model.safetensors");
  EXPECT_FALSE(fs::is_empty(folder / "cache"));
  for (const char* more : {"", "machine.cache_limit_gib=0"}) {
    fs::remove_all(folder / "run");
    fs::remove_all(folder / "vae");
    train_briefly(more);
    EXPECT_TRUE(text_of(folder / "run/checkpoints/step-20/model.safetensors") == first) << more;
  }
}

TEST_F(Far, SampleContinuesAVideoByItsActions) {
  train_briefly();
  const Tensor video = (arange(5 * 16 * 16 * 3) / 16).to(DType::u8).reshape({5, 16, 16, 3});
  io::write_npy(folder / "video.npy", video);
  const std::string flags = "--video @/video.npy --context 3 --frames 9 --actions ";
  const Tensor left = sampled(flags + "1"), right = sampled(flags + "1 2");
  ASSERT_EQ(left.shape(), (Dims{1, 3, 12, 16, 16, 3}));
  const Tensor given = left[0][0], truth = left[0][2];
  EXPECT_EQ(relative_error(truth.narrow(0, 0, 5), video), 0);
  EXPECT_EQ(amax(truth.narrow(0, 5, 7)).item(), 0);
  EXPECT_EQ(relative_error(given[11], video[2]), 0);
  EXPECT_EQ(relative_error(left[0][1].narrow(0, 0, 4), right[0][1].narrow(0, 0, 4)), 0);
  EXPECT_GT(relative_error(left[0][1][4], right[0][1][4]), 0);
  EXPECT_EQ(sampled("--context 0 --frames 2 -n 3").shape(), (Dims{3, 1, 2, 16, 16, 3}));

  expect_refused("far sample @/run --device cpu --video @/video.npy --context 6 --frames 1", "too few to give 6");
  expect_refused("far sample @/run --device cpu --actions 7", "actions go from 0 to 4");
  expect_refused("far sample @/run --device cpu --actions 1.5", "whole numbers");
  expect_refused("far sample @/run --device cpu --label 1", "takes no --label");
  expect_refused("far sample @/run --device cpu --context 4", "leaves nothing");
}

TEST_F(Far, ARolloutStepsAsSampleDoes) {
  train_briefly();
  const auto model = trainers::load<trainers::FarRecipe>(folder / "run", {"machine.device=cpu"});
  const Tensor frame = full({1, 3, 16, 16}, 0.25), actions = from_vector<int64_t>({0, 1, 2}).unsqueeze(0);
  const Tensor whole =
      model("sample", {{"video", frame.unsqueeze(1)}, {"action", actions}}, {"sample.frames=2"}).at("video");
  const auto world = model->rollout();
  world->observe(frame, actions.select(1, 0));
  for (int i : {1, 2}) EXPECT_EQ(relative_error(world->step(actions.select(1, i)), whole.select(1, i)), 0);
}

TEST_F(Far, EvalScoresBesideItsBaselines) {
  train_briefly();
  const std::string eval = "far eval @/run --device cpu --json eval.clips=7 --batch 4 ";
  const Result once = run(eval), twice = run(eval + "eval.tries=2");
  EXPECT_GT(once["repeat_last/psnr"], once["psnr"]);
  EXPECT_NE(once["shuffled_actions/psnr"], once["psnr"]);
  EXPECT_GT(twice["psnr"], once["psnr"]);
  EXPECT_EQ(twice["repeat_last/ssim"], once["repeat_last/ssim"]);
}

TEST_F(Far, AFoldersClassesAreItsLabels) {
  run("dcae train configs/dcae/tiny.toml --out @/vae --device cpu --steps 2 data.resolution=8");
  run("far train configs/far/tiny.toml --out @/run --vae @/vae --data @/vae/data --device cpu --steps 20 "
      "data.resolution=8 "
      "data.n_frames=4 model.num_layers=1 model.condition=label model.num_classes=4 schedule.warmup_steps=0");
  const std::string flags = "--context 0 --frames 1 -n 2 sampling.guidance_scale=9 ";
  const Tensor in_turn = sampled(flags), second = sampled(flags + "--label 1");
  EXPECT_GT(relative_error(in_turn[0], second[0]), 0);
  EXPECT_EQ(relative_error(in_turn[1], second[1]), 0);
}

TEST_F(Far, MistakesAreNamed) {
  const std::string train = "far train configs/far/tiny.toml --out @/run --device cpu ";
  expect_refused(train + "vae.train_from=", "Pass --vae");
  expect_refused("far describe configs/far/tiny.toml model.axes_dims_rope=4,4,4", "add up to attention_head_dim");
  expect_refused("far describe configs/far/tiny.toml model.patch_size=3", "must divide both");
  run("dcae train configs/dcae/far_tiny.toml --out @/vae --device cpu --steps 1");
  expect_refused(train + "--vae @/vae model.num_classes=3", "model.num_classes is 3");
  expect_refused(train + "--vae @/vae model.condition=label", "the data has none");
}

}  // namespace
}  // namespace kinema::testing
