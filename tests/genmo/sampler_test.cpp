#include "models/genmo/sampler.h"

#include <gtest/gtest.h>

#include "engine/core/random.h"
#include "engine/ops/ops.h"
#include "tests/support/compare.h"
#include "trainers/genmo/options.h"
#include "trainers/genmo/recipe.h"

namespace kinema::genmo {
namespace {

using testing::relative_error;

TEST(GenmoSampler, GuidesEachSequenceOfABatchAsItWouldAlone) {
  trainers::GenmoRecipe recipe;
  Options& options = *recipe.options;
  options.model = {.latent_dim = 8, .num_layers = 1, .num_heads = 2, .encoded_text_dim = 6, .in_attr = {"obs"}};
  options.data.motion_frames = 12;
  options.data.body = BodyKind::simple;
  options.sampling.respacing = "3";
  options.sampling.guidance_param = 20;
  recipe.build({.synthetic = true});

  trainers::without_training(recipe, Precision::fp32, [&] {
    // The gates start shut, and the text would then change nothing.
    for (const auto& [name, weight] : recipe.model().trained())
      weight.detach().copy_(0.5 * random_normal(name, weight.shape()));
    const StateDict batch = recipe.random_batch(3);
    const auto motion = [&](int64_t first, int64_t count) {
      StateDict some;
      for (const auto& [name, value] : batch) some.set(name, value.narrow(0, first, count));
      const RandomScope draws({.clock = from_vector<int64_t>({0, 0}), .first_sample = first});
      return predict(options, recipe.network(), some).motion;
    };
    const Tensor together = motion(0, 3);
    for (int64_t i = 0; i < 3; ++i) EXPECT_LT(relative_error(together[i], motion(i, 1)[0]), 1e-4) << i;
    options.sampling.use_cfg_sampler_for_gen = false;
    EXPECT_GT(relative_error(together, motion(0, 3)), 1e-2);
  });
}

}  // namespace
}  // namespace kinema::genmo
