// Autograd, layers and the optimiser.
#include <cmath>

#include "engine/autograd/autograd.h"
#include "engine/core/random.h"
#include "engine/nn/codebook.h"
#include "engine/nn/layers.h"
#include "engine/ops/ops.h"
#include "engine/optim/adamw.h"
#include "engine/optim/loss_scaler.h"
#include "engine/optim/schedule.h"
#include "tests/support/expect.h"

namespace kinema::testing {
namespace {

using ::testing::ElementsAre;

Tensor flag(bool value) { return full({}, value ? 1 : 0, DType::boolean, test_device()); }
int64_t live_bytes() { return memory_stats(test_device()).live_bytes; }

TEST(Autograd, SharedAndOverlappingUsesAddUp) {
  const Tensor x = leaf(tensor_of({1, 2, 3})), y = x * 2;
  backward(sum(y + y) + sum(y.narrow(0, 0, 2) * y.narrow(0, 1, 2)));
  EXPECT_THAT(values_of(gradient_of(x)), ElementsAre(12, 20, 12));
}

TEST(Autograd, AGradientHandedToTwoInputsIsNotChangedByEither) {
  const Tensor x = leaf(tensor_of({1, 2})), a = x * 1, b = x * 1, tripled = a * 3;
  const auto gradients = grad(sum(((a + b) + tripled) * x.detach()), {a, b});
  EXPECT_THAT(values_of(gradients[0]), ElementsAre(4, 8));
  EXPECT_THAT(values_of(gradients[1]), ElementsAre(1, 2));
}

TEST(Autograd, GradLeavesTheBuffersAloneAndCanRetainTheGraph) {
  const Tensor x = leaf(tensor_of({3})), unused = leaf(tensor_of({1})), loss = sum(x * x);
  const auto gradients = grad(loss, {x, unused}, {.retain_graph = true});
  EXPECT_EQ(gradients[0].item(), 6);
  EXPECT_FALSE(gradients[1].defined());
  EXPECT_FALSE(gradient_of(x).defined());
  backward(loss);
  EXPECT_EQ(gradient_of(x).item(), 6);
  EXPECT_REFUSED(backward(loss), "retain_graph");
}

TEST(Autograd, ChangingASavedTensorIsAnError) {
  const Tensor x = leaf(tensor_of({1})), y = exp(x);
  EXPECT_REFUSED(y.fill_(0), "in a graph");
  y.detach().fill_(0);
  EXPECT_REFUSED(backward(y), "exp saved");
  const NoGrad no_grad;
  EXPECT_FALSE(exp(x).requires_grad());
}

TEST(Autograd, ClampAndStraightThroughPassGradients) {
  const Tensor x = leaf(tensor_of({-2, 0.5, 2})), rounded = straight_through(floor(x), x);
  backward(sum(clamp(x, -1, 1) + 10 * rounded));
  EXPECT_THAT(values_of(rounded), ElementsAre(-2, 0, 2));
  EXPECT_THAT(values_of(gradient_of(x)), ElementsAre(10, 11, 10));
}

TEST(Autograd, BackwardFreesSavedTensors) {
  const Tensor x = leaf(ones({4096}, DType::f32, test_device()));
  const int64_t before = live_bytes();
  const Tensor loss = sum(exp(tanh(exp(x))));
  EXPECT_GE(live_bytes() - before, 3 * x.nbytes());
  backward(loss);
  EXPECT_LT(live_bytes() - before, 2 * x.nbytes());
}

TEST(Autograd, ALoneKeyGivesItsScoreNoGradientAtAll) {
  const RandomScope draws(0, 0, test_device());
  const auto heads = [](const char* name) { return leaf(random_normal(name, {8, 2, 1, 24})); };
  const Tensor q = heads("q"), k = heads("k"), v = heads("v"), upstream = heads("upstream").detach();
  backward(attention(q, k, v), {.upstream = upstream});
  EXPECT_EQ(amax(abs(gradient_of(q)) + abs(gradient_of(k))).item(), 0);
  EXPECT_LE(relative_error(gradient_of(v), upstream), 1e-6);
}

struct Mlp {
  nn::Weights weights{{test_device()}};
  nn::Linear up{weights.root() / "up", 8, 64};
  nn::BatchNorm norm{weights.root() / "norm", 64};
  nn::Linear down{weights.root() / "down", 64, 8};

  Tensor operator()(const Tensor& x) const {
    return down(dropout(gelu_sigmoid(norm(up(x))), weights.root().dropout(0.3)));
  }
};

TEST(Recompute, SavesMemoryAndChangesNoBit) {
  const auto run = [](bool recomputes) {
    const Mlp mlp;
    const int64_t before = live_bytes();
    Tensor x;
    {  // Backward runs outside both scopes, and must restore them.
      const RandomScope draws(1, 2, test_device());
      const PrecisionScope precision(Precision::bf16);
      x = random_normal("x", {96, 8});
      for (int i = 0; i < 2; ++i) x = recomputes ? recompute(std::cref(mlp), x) : mlp(x);
    }
    const int64_t held = live_bytes() - before;
    backward(sum_of_squares(x));
    mlp.weights.commit();
    return std::tuple(held, values_of(gradient_of(mlp.up.weight)), values_of(mlp.norm.running_var));
  };
  const auto [plain_bytes, plain_gradient, plain_statistics] = run(false);
  const auto [bytes, gradient, statistics] = run(true);
  EXPECT_LT(bytes, plain_bytes / 3);
  EXPECT_EQ(gradient, plain_gradient);
  EXPECT_EQ(statistics, plain_statistics);
}

TEST(Weights, LoadingReportsEveryMisfitAndChangesNothing) {
  const Mlp mlp;
  const std::vector<double> before = values_of(mlp.down.bias);
  const StateDict wrong{{"down.bias", ones({8})}, {"up.weight", ones({2})}, {"stray", ones({1})}};
  for (const char* part :
       {"a.pt does not fit", "missing: up.bias", "not in the network: stray", "up.weight is [2], expected [64, 8]"}) {
    EXPECT_REFUSED(mlp.weights.load(wrong, "a.pt"), part);
  }
  EXPECT_EQ(values_of(mlp.down.bias), before);
}

TEST(Weights, RoundedCopiesFollowTheirWeights) {
  const Mlp mlp;
  EXPECT_EQ(rounded(mlp.up.weight, DType::bf16).storage(), rounded(mlp.up.weight[3], DType::bf16).storage());
  mlp.up.weight.detach().fill_(3);
  EXPECT_EQ(amin(rounded(mlp.up.weight, DType::bf16)).item(), 3);
}

TEST(Codebook, ASkippedFirstStepLeavesItUntrained) {
  const nn::Weights weights({test_device()});
  const nn::Codebook codebook(weights.root(), {.codes = 4, .width = 2, .reset_on_restart = true});
  const RandomScope draws(0, 0, test_device());
  codebook(full({8, 1, 2}, NAN, DType::f32, test_device()));
  weights.commit(flag(false));
  EXPECT_EQ(sum(weights.state_dict().at("N")).item(), 0);

  codebook(random_normal("z", {8, 1, 2}) + 100);
  weights.commit(flag(true));
  EXPECT_GT(amin(codebook.embeddings()).item(), 90) << "the codes come from the data";
  codebook(zeros({8, 1, 2}, DType::f32, test_device()));
  weights.commit();
  EXPECT_EQ(amin(weights.state_dict().at("N")).item(), 1) << "restarts reset the usage";
}

TEST(AdamW, MatchesTheTextbookWithClippingDecayAndAverage) {
  const Mlp mlp;
  const Tensor& w = mlp.up.weight;
  optim::AdamW optimizer(
      mlp.weights.trained(),
      {.lr = 0.01, .weight_decay = 0.1, .max_norm = 2, .average_decay = 0.5, .precision = Precision::bf16});
  Tensor want = w.detach().to(Device::cpu()).to(DType::f64), m = zeros_like(want), v = m, average = want;
  for (int t = 1; t <= 4; ++t) {
    backward(sum_of_squares(w) * (0.1 * t));
    const Tensor raw = want * (0.2 * t);
    const double norm = std::sqrt(sum_of_squares(raw).item());
    EXPECT_NEAR(optimizer.step().item(), norm, 1e-5);
    const Tensor g = raw * std::min(1.0, 2 / (norm + 1e-6));
    m = 0.9 * m + 0.1 * g;
    v = 0.999 * v + 0.001 * g * g;
    want = want * (1 - 0.01 * 0.1) - 0.01 * m / (1 - std::pow(0.9, t)) / (sqrt(v / (1 - std::pow(0.999, t))) + 1e-8);
    average = (average + want) / 2;
  }
  EXPECT_LE(relative_error(w, want), 1e-6);
  EXPECT_LE(relative_error(optimizer.averages().at("up.weight"), average), 1e-6);
  EXPECT_EQ(values_of(rounded(w, DType::bf16)), values_of(w.detach().to(DType::bf16)));
}

TEST(Sgd, MatchesTheTextbookInAGroupOfItsOwn) {
  for (const bool nesterov : {false, true}) {
    const Mlp mlp;
    const Tensor& w = mlp.up.weight;
    const auto idle = values_of(mlp.up.bias);
    optim::Optimizer optimizer(mlp.weights.trained(),
                               {.lr = 0.01,
                                .max_norm = 2,
                                .average_decay = 0.5,
                                .precision = Precision::bf16,
                                .method = optim::Method::sgd,
                                .momentum = 0.8,
                                .nesterov = nesterov,
                                .groups = {{"up.weight", {.lr_scale = 3, .weight_decay = 0.1}}}});
    Tensor want = w.detach().to(Device::cpu()).to(DType::f64), m = zeros_like(want), average = want;
    for (int t = 1; t <= 4; ++t) {
      backward(sum_of_squares(w) * (0.1 * t));
      optimizer.step();
      const Tensor raw = want * (0.2 * t), g = raw * std::min(1.0, 2 / (std::sqrt(sum_of_squares(raw).item()) + 1e-6));
      m = 0.8 * m + g;
      want = want * (1 - 0.03 * 0.1) - 0.03 * (nesterov ? g + 0.8 * m : m);
      average = (average + want) / 2;
      backward(sum(w) * NAN);  // and a skipped step leaves no trace
      optimizer.step();
    }
    EXPECT_LE(relative_error(w, want), 1e-6);
    EXPECT_LE(relative_error(optimizer.state_dict().at("up.weight.momentum_buffer"), m), 1e-6);
    EXPECT_LE(relative_error(optimizer.averages().at("up.weight"), average), 1e-6);
    EXPECT_EQ(values_of(rounded(w, DType::bf16)), values_of(w.detach().to(DType::bf16)));
    EXPECT_EQ(values_of(mlp.up.bias), idle);
  }
}

TEST(Muon, EvensOutAFiltersSingularValuesAndLeavesVectorsToAdam) {
  const nn::Weights weights({test_device()});
  const nn::Conv wide(weights.root() / "wide", 2, 2, {.kernel = {2}});
  const nn::Linear tall(weights.root() / "tall", 2, 4);
  optim::Optimizer optimizer(weights.trained(), {.lr = 1, .method = optim::Method::muon});
  for (const auto& [name, tensor] : weights.state_dict()) tensor.fill_(0);

  // The rows are orthonormal, so the gradient's singular values are 12 and 5, and its norm is 13.
  const Tensor rows = tensor_of({0.5, 0.5, 0.5, 0.5, 0.5, -0.5, -0.5, 0.5}).reshape({2, 4});
  const Tensor gradient = tensor_of({12, 5}).unsqueeze(1) * rows;
  backward(sum(wide.weight * gradient.reshape({2, 2, 2})) + sum(tall.weight * gradient.transpose(0, 1)) +
           7 * sum(tall.bias));
  optimizer.step();

  const auto evened = [](double s) {
    for (int i = 0; i < 5; ++i) s = 3.4445 * s - 4.7750 * std::pow(s, 3) + 2.0315 * std::pow(s, 5);
    return static_cast<float>(s);
  };
  const Tensor want = -0.2 * std::sqrt(4.0) * tensor_of({evened(12.0 / 13), evened(5.0 / 13)}).unsqueeze(1) * rows;
  EXPECT_LE(relative_error(wide.weight, want.reshape({2, 2, 2})), 1e-4);
  EXPECT_LE(relative_error(tall.weight, want.transpose(0, 1)), 1e-4);
  EXPECT_LE(relative_error(tall.bias, tensor_of({-1, -1, -1, -1})), 1e-6);
}

TEST(Weights, BackwardStopsWhereOnlyFrozenParametersLieAhead) {
  const Mlp mlp;
  mlp.weights.freeze([](const std::string& name) { return name == "up.weight"; });
  const Tensor unseen = mlp.up.weight * 2, loss = sum(unseen) + sum(mlp.up.bias);
  backward(loss);
  EXPECT_FALSE(gradient_of(mlp.up.weight).defined());
  EXPECT_TRUE(gradient_of(mlp.up.bias).defined());
  EXPECT_TRUE(grad(sum(unseen), {mlp.up.weight})[0].defined()) << "the product's backward has not been used up";
}

TEST(AdamW, TheAverageFollowsAnIdleParameterUnlessToldNotToOrTheStepIsSkipped) {
  for (const bool follows : {true, false}) {
    const Mlp mlp;
    optim::AdamW optimizer(mlp.weights.trained(), {.average_decay = 0.75, .averages_idle = follows});
    optimizer.load_averages({{"up.weight", zeros(mlp.up.weight.shape())}}, "a test");
    for (const double factor : {1.0, double{NAN}}) {
      backward(sum(mlp.up.bias) * factor);
      optimizer.step();
      EXPECT_EQ(values_of(optimizer.averages().at("up.weight")), values_of(mlp.up.weight * (follows ? 0.25 : 0)));
    }
  }
}

TEST(AdamW, AnUpdateSpoilsARetainedGraphIn16BitsToo) {
  const Mlp mlp;
  optim::AdamW optimizer(mlp.weights.trained(), {.precision = Precision::bf16});
  const PrecisionScope precision(Precision::bf16);
  const Tensor loss = sum(mlp.up(leaf(ones({2, 8}, DType::f32, test_device()))));
  backward(loss, {.retain_graph = true});
  optimizer.step();
  EXPECT_REFUSED(backward(loss), "changed in place");
}

TEST(AdamW, AnAbsentGradientIsNotAZeroOne) {
  const Mlp mlp;
  optim::AdamW optimizer(mlp.weights.trained(), {.weight_decay = 0.1});
  backward(sum(mlp.up.bias) + sum(mlp.down.bias));
  optimizer.step();
  const std::vector<double> resting = values_of(mlp.up.bias);
  backward(sum(mlp.down.bias));
  EXPECT_NEAR(optimizer.step().item(), std::sqrt(8), 1e-6);
  EXPECT_EQ(values_of(mlp.up.bias), resting);
  EXPECT_EQ(optimizer.state_dict().at("up.bias.step").item(), 1);
  EXPECT_EQ(optimizer.state_dict().at("down.bias.step").item(), 2);
}

TEST(Remaking, KeepsOnlyTheInputsOfCheapOpsAndChangesNoGradient) {
  const RandomScope setup(0, 0, Device::cpu());
  const Tensor x = leaf(random_normal("x", {512, 256})), w = leaf(random_normal("w", {1, 256}));
  const Tensor gain = leaf(random_normal("gain", {256})), bias = leaf(random_normal("bias", {256}));
  const auto run = [&](bool hold) {
    const RandomScope draws(0, 1, Device::cpu());
    const int64_t before = memory_stats(Device::cpu()).live_bytes;
    Tensor hidden = dropout(gelu(layer_norm(silu(x), gain, bias)), {0.25});
    const Tensor loss = sum(linear(hidden, w));
    if (!hold) hidden = {};
    const int64_t kept = (memory_stats(Device::cpu()).live_bytes - before) / x.nbytes();
    return std::pair(kept, values_of(grad(loss, {w})[0]));
  };
  const auto held = run(true), remade = run(false);
  EXPECT_EQ(held.first, 1);
  EXPECT_EQ(remade.first, 0);
  EXPECT_EQ(remade.second, held.second);
}

TEST(Remaking, ADetachedResultOutlivesItsSources) {
  const Tensor x = leaf(ones({4, 8})), w = leaf(ones({1, 8}));
  Tensor feature = gelu(x).detach();
  const double value = feature[0][0].item();
  x.detach().fill_(5);
  const Tensor loss = sum(linear(std::exchange(feature, {}), w));
  EXPECT_NEAR(grad(loss, {w})[0][0][0].item(), 4 * value, 1e-5);
}

TEST(Remaking, DoesNotHideAChangedInputFromRecomputation) {
  const Tensor hidden = gelu(leaf(ones({4, 8})));
  const Tensor loss = sum(recompute([](const Tensor& h) { return h * h; }, hidden));
  hidden.detach().fill_(5);
  EXPECT_REFUSED(backward(loss), "changed in place");
}

TEST(AdamW, AGradientThatIsNotFiniteLeavesNoTrace) {
  const Mlp mlp;
  optim::AdamW optimizer(mlp.weights.trained(), {.precision = Precision::fp16});
  const std::vector<double> before = values_of(mlp.down.bias);
  backward(sum(mlp.down.bias) + sum(mlp.up.bias) * INFINITY);
  optimizer.step();
  EXPECT_EQ(values_of(mlp.down.bias), before);
  for (const auto& [name, state] : optimizer.state_dict()) EXPECT_EQ(amax(abs(state)).item(), 0) << name;
}

TEST(AdamW, ASteadyStepAsksTheSystemForNoMemory) {
  const Mlp mlp;
  optim::AdamW optimizer(mlp.weights.trained(), {});
  const RandomScope draws(0, 0, test_device());
  const auto step = [&] {
    backward(sum_of_squares(mlp(random_normal("x", {16, 8}))));
    optimizer.step();
    mlp.weights.commit();
    return memory_stats(test_device());
  };
  step();
  const MemoryStats second = step(), third = step();
  if (third.reserved_bytes == third.live_bytes) GTEST_SKIP() << "the cache is off";
  EXPECT_EQ(third.system_allocations, second.system_allocations);
}

TEST(LossScaler, HalvesOnOverflowAndDoublesAfterARun) {
  const optim::LossScaler scaler(test_device(), 8, 2);
  std::vector<double> scales;
  for (bool finite : {true, false, true, true, true, true}) {
    scaler.update(flag(finite));
    scales.push_back(scaler.scale().item());
  }
  EXPECT_THAT(scales, ElementsAre(8, 4, 4, 8, 8, 16));
}

TEST(Schedule, WarmsUpThenDecays) {
  const optim::Schedule cosine{optim::Schedule::Shape::cosine, 6, 2}, linear{optim::Schedule::Shape::linear, 4};
  EXPECT_THAT((std::vector{cosine(0), cosine(1), cosine(2), cosine(4), cosine(6), cosine(9)}),
              ElementsAre(0.5, 1, 1, 0.5, 0, 0));
  EXPECT_EQ(linear(1), 0.75);
}

TEST(Schedule, DropsAtMilestonesWhateverItsShape) {
  optim::Schedule schedule{.total_steps = 10, .milestones = {1, 3}, .gamma = 0.5, .milestone_unit = 2};
  EXPECT_THAT((std::vector{schedule(1), schedule(2), schedule(5), schedule(6)}), ElementsAre(1, 0.5, 0.5, 0.25));
  schedule.milestones = {5};
  schedule.custom = optim::TriStage{.peak = 2, .init_scale = 0.5, .final_scale = 0.25, .phases = {0.2, 0.2, 0.4}};
  EXPECT_THAT((std::vector{schedule(0), schedule(1), schedule(2), schedule(4), schedule(9), schedule(10)}),
              ElementsAre(1, 1, 1.5, 2, 0.5, 0.25));
}

}  // namespace
}  // namespace kinema::testing
