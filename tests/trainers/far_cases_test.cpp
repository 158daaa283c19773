// On the test device: FAR's reference cases, and what its padding and its cache must not change.
#include "engine/autograd/autograd.h"
#include "engine/compiler/compiler.h"
#include "engine/core/random.h"
#include "engine/ops/ops.h"
#include "models/far/loss.h"
#include "models/far/sampler.h"
#include "tests/trainers/harness.h"

namespace kinema::testing {
namespace {

using far::Config;

class FarCase : public Harness, public ::testing::WithParamInterface<std::string> {};

TEST_P(FarCase, MatchesTheAuthorsCode) { expect_case_to_match("far", fs::path("tests/cases/far") / GetParam()); }

INSTANTIATE_TEST_SUITE_P(, FarCase,
                         ::testing::Values("forward_action", "forward_class", "forward_long", "forward_rounded",
                                           "forward_uncond", "sample", "sample_long", "train", "train_action",
                                           "train_long"),
                         [](const auto& info) { return info.param; });

/// None of its weights is zero.
far::Network small_network(const nn::Weights& weights, Config::Type type, double slope = 0) {
  far::Network network(weights.root(), {.type = type,
                                        .num_layers = 2,
                                        .num_attention_heads = 2,
                                        .attention_head_dim = 8,
                                        .in_channels = 2,
                                        .context_patch_size = 2,
                                        .axes_dims_rope = {4, 2, 2},
                                        .slope_scale = slope,
                                        .short_term_ctx_winsize = 2,
                                        .condition = Config::Condition::action,
                                        .num_classes = 3});
  for (const auto& [name, weight] : weights.state_dict()) weight.copy_(random_normal_with(0.2, name, weight.shape()));
  return network;
}

far::Network small_network(Config::Type type, double slope = 0) {
  return small_network(nn::Weights({test_device()}), type, slope);
}

Tensor random_actions(const Dims& shape) { return (random_uniform("actions", shape) * 3).to(DType::i64); }

TEST(FarLoss, PaddingChangesNothingAndBucketsBoundThePlans) {
  const RandomScope draws(0, 0, test_device());
  const far::Network network = small_network(Config::Type::plain_long, 0.3);
  const Tensor latents = random_normal("latents", {2, 9, 2, 2, 2}), actions = random_actions({2, 9});
  const NoGrad no_grad;
  std::map<int64_t, int> plans;
  std::map<int64_t, std::vector<Tensor>> losses;
  for (const int64_t buckets : {1, 2, 8}) {
    Compiler compiled(test_device(), {.show_plan = [&](const std::string& plan) {
                        plans[buckets] += plan.find("attention") != std::string::npos;
                      }});
    const far::Loss loss{.training_type = far::Loss::TrainingType::long_context, .length_buckets = buckets};
    for (const float length : {0.05F, 0.3F, 0.7F, 0.95F}) {
      const RandomScope step({.clock = random_state().clock, .supplied = {{"length", full({}, length)}}});
      loss(network, latents, actions);  // so that the masks are made
      const RandomScope again({.clock = random_state().clock, .supplied = random_state().supplied});
      losses[buckets].push_back(compiled([&] { return loss(network, latents, actions).at("loss"); }));
    }
  }
  for (const int64_t buckets : {1, 2}) {
    EXPECT_LE(relative_error(stack(losses[buckets], 0), stack(losses[8], 0)), 1e-5);
    EXPECT_EQ(plans[buckets], buckets);
  }
  EXPECT_EQ(plans[8], 4);
}

TEST(FarSampler, TheCacheChangesNothing) {
  const RandomScope draws(0, 0, test_device());
  const NoGrad no_grad;
  for (const auto& [type, max_context] :
       {std::pair(Config::Type::plain, 0), {Config::Type::plain, 2}, {Config::Type::plain_long, 0}}) {
    const far::Network network = small_network(type, 0.3);
    const Tensor actions = random_actions({2, 10}), noise = random_normal("noise", {2, 6, 2, 2, 2});
    Tensor clip = random_normal("context", {2, 4, 2, 2, 2});
    far::Sampler sampler(network, {.num_inference_steps = 1, .max_context = max_context});
    const Tensor made = sampler.continue_clips(clip, noise, actions);

    for (int64_t i = 0; i < noise.size(1); ++i) {
      const int64_t seen = max_context > 0 ? max_context : clip.size(1), first = clip.size(1) - seen;
      const Tensor x = noise.narrow(1, i, 1), times = full({2, seen + 1}, far::kClean, DType::f32, test_device());
      times.select(1, seen).fill_(1000);
      const Tensor velocity =
          network(cat({clip.narrow(1, first, seen), x}, 1), times, actions.narrow(1, first, seen + 1));
      clip = cat({clip, x - velocity.narrow(1, velocity.size(1) - 1, 1)}, 1);
    }
    EXPECT_LE(relative_error(made, clip.narrow(1, 4, 6)), 1e-5);
  }
}

TEST(FarSampler, AFramesStepsAreOneGraphOnAGpu) {
  const RandomScope draws(0, 0, test_device());
  const NoGrad no_grad;
  far::Sampler sampler(small_network(Config::Type::plain), {.num_inference_steps = 2, .guidance_scale = 2});
  for (int frame = 0; frame < 3; ++frame) sampler.generate(random_normal("noise", {1, 2, 2, 2}), random_actions({1}));
  EXPECT_EQ(sampler.has_replayed(), test_device() != Device::cpu());
}

// With enough tokens for Hopper's attention, some of them padding.
TEST(FarPrecision, SixteenBitGradientsFollowFp32) {
  const auto gradients = [](Precision precision, Device device) {
    const RandomScope draws({.clock = from_vector<int64_t>({0, 0}, device), .supplied = {{"length", full({}, 0.6)}}});
    const nn::Weights weights({device});
    const far::Network network = small_network(weights, Config::Type::plain_long);
    const far::Loss loss{.training_type = far::Loss::TrainingType::long_context, .length_buckets = 1};
    const Tensor latents = random_normal("latents", {1, 7, 2, 8, 8}), actions = random_actions({1, 7});
    const PrecisionScope scope(precision);
    Compiler compiled(device);
    compiled([&] { backward(loss(network, latents, actions).at("loss")); });
    std::vector<Tensor> all;
    for (const auto& [name, weight] : weights.trained()) {
      if (name.find(".attn.") != std::string::npos) all.push_back(gradient_of(weight).flatten());
    }
    return cat(all, 0).to(Device::cpu());
  };
  EXPECT_LE(relative_error(gradients(Precision::bf16, test_device()), gradients(Precision::fp32, Device::cpu())), 0.03);
}

TEST(FarPrecision, SixteenBitsFollowFp32) {
  const RandomScope draws(0, 0, test_device());
  const NoGrad no_grad;
  const far::Network network = small_network(Config::Type::plain_long, 0.3);
  const Tensor context = random_normal("context", {1, 3, 2, 2, 2}), noise = random_normal("noise", {1, 2, 2, 2, 2});
  const Tensor actions = random_actions({1, 5});
  const auto sample = [&](Precision precision) {
    const PrecisionScope scope(precision);
    return far::Sampler(network, {.num_inference_steps = 2}).continue_clips(context, noise, actions);
  };
  EXPECT_LE(relative_error(sample(Precision::bf16), sample(Precision::fp32)), 0.02);
}

}  // namespace
}  // namespace kinema::testing
