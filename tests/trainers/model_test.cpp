#include "engine/autograd/autograd.h"
#include "engine/ops/ops.h"
#include "tests/support/expect.h"
#include "tests/trainers/harness.h"
#include "trainers/videogpt/vqvae_recipe.h"

namespace kinema::testing {
namespace {

using trainers::load;
using trainers::Model;

const trainers::Overrides kSmall{"machine.device=cpu", "data.resolution=8", "data.n_frames=4"};

using Models = Harness;

TEST_F(Models, AConfigurationGivesTheWeightsThatARunStartsFrom) {
  run("vqvae train configs/vqvae/tiny.toml --out @/run --steps 1 --device cpu data.resolution=8 data.n_frames=4 "
      "optimizer.lr=0 eval.every=0 sample.every=0");
  const Model fresh = load("vqvae", "configs/vqvae/tiny.toml", kSmall), stored = load("vqvae", folder / "run", kSmall);
  const StateDict weights = stored.recipe().model().trained();
  for (const auto& [name, weight] : fresh.recipe().model().trained())
    EXPECT_EQ(relative_error(weight, weights.at(name)), 0) << name;
}

TEST_F(Models, ALoadedNetworkEvaluatesUntilItIsToldToTrain) {
  auto model = load<trainers::VqvaeRecipe>("configs/vqvae/tiny.toml", kSmall);
  const Tensor video = zeros({1, 3, 4, 8, 8});
  EXPECT_FALSE(model->model().training());
  EXPECT_TRUE(model->vqvae().latents(video).requires_grad());
  model.set_training(true);
  EXPECT_FALSE(model("decode", model("encode", {{"video", video}})).at("video").requires_grad());
  EXPECT_TRUE(model->model().training());
}

TEST_F(Models, OverridesLastOneCallEvenIfItFails) {
  const Model model = load("genmo", "configs/genmo/tiny.toml",
                           {"machine.device=cpu", "sample.frames=4", "sampling.gen_only_test_timestep_respacing=2"});
  const auto pose = [&](const trainers::Overrides& overrides) {
    return model("sample", {}, overrides).at("body_pose");
  };
  const Tensor usual = pose({});
  EXPECT_EQ(pose({"sample.frames=6"}).size(0), 6);
  EXPECT_GT(relative_error(pose({"train.seed=1"}), usual), 0);
  EXPECT_REFUSED(pose({"train.seed=1", "sample.frames=-1"}), "sample.frames must be");
  EXPECT_REFUSED(pose({"model.num_layers=1"}), "cannot change for one call");
  EXPECT_EQ(relative_error(pose({}), usual), 0);
}

TEST_F(Models, MistakesAreNamed) {
  const Model model = load("vqvae", "configs/vqvae/tiny.toml", kSmall);
  const Tensor video = zeros({1, 3, 4, 8, 8});
  EXPECT_REFUSED(model("sample"), "It has: decode, encode");
  EXPECT_REFUSED(model("encode"), "needs the input 'video'");
  EXPECT_REFUSED(model("encode", {{"video", video}, {"label", video}}), "has no input 'label'");
  EXPECT_REFUSED(model("encode", {{"video", Tensor()}}), "video is undefined");
  EXPECT_REFUSED(model("decode", {{"codes", video}}), "codes takes int64 or int32");
  EXPECT_REFUSED(load("videogpt", "configs/videogpt/tiny.toml", kSmall), "needs a trained VQ-VAE");
}

}  // namespace
}  // namespace kinema::testing
