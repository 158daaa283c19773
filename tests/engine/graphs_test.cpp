// Graphs and profiles. On the CPU nothing is recorded, and the results must be the same.
#include <dlfcn.h>

#include <cstdlib>

#include "engine/autograd/autograd.h"
#include "engine/core/graphed.h"
#include "engine/core/profile.h"
#include "engine/core/stream.h"
#include "engine/nn/layers.h"
#include "engine/ops/ops.h"
#include "engine/optim/adamw.h"
#include "tests/support/expect.h"

namespace kinema::testing {
namespace {

using ::testing::ElementsAre;

bool has_graphs() { return test_device().kind == Device::Kind::cuda; }

StateDict doubled(const StateDict& inputs) { return {{"y", inputs.at("x") + inputs.at("x")}}; }

TEST(Graphed, ReplaysFromTheThirdCallAndKeepsEarlierResults) {
  Graphed graphed(test_device());
  std::vector<Tensor> results;
  for (int call = 0; call < 5; ++call) {
    results.push_back(graphed(doubled, {{"x", tensor_of({static_cast<float>(call)})}}).at("y"));
    EXPECT_EQ(graphed.has_replayed(), has_graphs() && call >= 2);
  }
  EXPECT_THAT(values_of(cat(results, 0)), ElementsAre(0, 2, 4, 6, 8));
}

TEST(Graphed, AnOddCallRunsAsItIsAndKeepsTheGraph) {
  Graphed graphed(test_device());
  for (int call = 0; call < 2; ++call) graphed(doubled, {{"x", tensor_of({1})}});
  EXPECT_THAT(values_of(graphed(doubled, {{"x", tensor_of({2, 3})}}).at("y")), ElementsAre(4, 6));
  EXPECT_FALSE(graphed.has_replayed());
  graphed(doubled, {{"x", tensor_of({4})}}, /*variant=*/1);
  EXPECT_FALSE(graphed.has_replayed());
  EXPECT_EQ(graphed(doubled, {{"x", tensor_of({5})}}).at("y").item(), 10);
  EXPECT_EQ(graphed.has_replayed(), has_graphs());
}

TEST(Graphed, WorkThatUsesTheHostIsNeverRecorded) {
  Graphed graphed(test_device());
  for (const float value : {1.F, 2.F, 3.F, 4.F}) {
    EXPECT_EQ(graphed([&](const StateDict&) {
                return StateDict{{"y", tensor_of({value}) * 2}};
              })
                  .at("y")
                  .item(),
              2 * value);
    EXPECT_FALSE(graphed.has_replayed());
  }
}

TEST(Graphed, KeepsAliveWhatItReads) {
  Graphed graphed(test_device());
  Tensor table = tensor_of({3});
  const auto scaled = [&](const StateDict& inputs) { return StateDict{{"y", inputs.at("x") * table}}; };
  for (int call = 0; call < 2; ++call) graphed(scaled, {{"x", tensor_of({1})}});
  table = table.clone();  // as a cache that is filled again
  const Tensor squatter = tensor_of({100});
  EXPECT_EQ(graphed(scaled, {{"x", tensor_of({2})}}).at("y").item(), 6);
}

/// Weights and their rounded copies are changed by the graph and read outside it, and the other way about.
std::vector<double> losses_with_interruptions(bool graphs, Precision optimizers) {
  use_graphs(graphs);
  const nn::Weights weights({.device = test_device()});
  const nn::Linear layer(weights.root(), 2, 2);
  optim::AdamW optimizer(weights.trained(), {.lr = 0.1, .precision = optimizers});
  const PrecisionScope precision(Precision::bf16);
  const Tensor x = tensor_of({1, 2}).reshape({1, 2});
  const auto loss = [&] { return sum_of_squares(layer(x)); };
  const auto step = [&](const StateDict&) {
    const Tensor y = layer(x), value = sum(y * y);
    backward(value);
    optimizer.step();
    return StateDict{{"loss", value.detach()}};
  };

  Graphed graphed(test_device());
  std::vector<double> losses;
  for (int call = 0; call < 8; ++call) {
    losses.push_back(graphed(step).at("loss").item());
    const NoGrad no_grad;
    if (call == 3 || call == 4) losses.push_back(loss().item());
    if (call == 5) layer.weight.detach().fill_(0.25);
  }
  EXPECT_EQ(graphed.has_replayed(), graphs && has_graphs());
  return losses;
}

TEST(Graphed, RoundedWeightsStayCurrent) {
  for (const Precision optimizers : {Precision::bf16, Precision::fp32}) {
    const std::vector<double> eager = losses_with_interruptions(false, optimizers);
    EXPECT_EQ(losses_with_interruptions(true, optimizers), eager);
  }
}

TEST(Graphed, GivesItsMemoryUpRatherThanRunOut) {
  if (std::getenv("KINEMA_SIM_MEMORY") == nullptr) GTEST_SKIP() << "it needs a GPU with 12 MiB";
  constexpr int64_t kOverHalf = 7 << 20;
  const auto large = [](const StateDict& inputs) {
    const Tensor first = empty({kOverHalf}, DType::u8, test_device()).narrow(0, 0, 1);
    first.copy_(inputs.at("x"));
    return StateDict{{"y", first.to(DType::f32)}};
  };
  const StateDict inputs{{"x", tensor_of({7})}};
  Graphed graphed(test_device());
  const auto replays = [&] { return graphed(large, inputs).at("y").item() == 7 && graphed.has_replayed(); };
  for (const bool expected : {false, false, true}) EXPECT_EQ(replays(), expected);
  empty({kOverHalf}, DType::u8, test_device()).fill_(1);
  for (const bool expected : {false, true}) EXPECT_EQ(replays(), expected);
}

TEST(Graphed, DoesNotRecordWhatFitsOnlyByReturningMemory) {
  if (std::getenv("KINEMA_SIM_MEMORY") == nullptr) GTEST_SKIP() << "it needs a GPU with 12 MiB";
  const auto growing = [](const StateDict& inputs) {
    for (const int64_t mebibytes : {5, 7}) empty({mebibytes << 20}, DType::u8, test_device()).narrow(0, 0, 1).fill_(1);
    return inputs;
  };
  const StateDict inputs{{"x", tensor_of({7})}};
  Graphed graphed(test_device());
  for (int call = 0; call < 4; ++call) EXPECT_EQ(graphed(growing, inputs).at("x").item(), 7);
  EXPECT_FALSE(graphed.has_replayed());
}

TEST(Uploader, ABatchLastsUntilItsUsersAreDone) {
  Uploader upload(test_device());
  const Tensor total = tensor_of({0});
  for (int batch = 1; batch <= 40; ++batch) total.add_(upload({{"x", full({1}, batch)}}).at("x"));
  EXPECT_EQ(total.item(), 820);
}

TEST(Profiler, CountsEachKernelInsideItsRange) {
  const Tensor a = ones({2, 8}, DType::f32, test_device()), b = ones({8, 4}, DType::f32, test_device());
  const Profiler profiler(test_device());
  {
    const TraceRange range(test_device(), "both");
    exp(matmul(a, b));
  }
  const std::vector<Span> spans = profiler.spans();
  ASSERT_EQ(spans.size(), 3);
  const auto figures = [](const Span& span) { return std::tuple(span.name, span.is_kernel, span.flops, span.bytes); };
  EXPECT_EQ(figures(spans[0]), std::tuple("both", false, 0, 0));
  EXPECT_EQ(figures(spans[1]), std::tuple("gemm", true, 2 * 2 * 8 * 4, 4 * (16 + 32 + 8)));
  EXPECT_EQ(figures(spans[2]), std::tuple("exp", true, 0, 4 * (8 + 8)));
  EXPECT_LE(spans[0].start, spans[1].start);
  EXPECT_GE(spans[0].seconds, spans[1].seconds);
  EXPECT_EQ(spans[2].on_h100.operands, "f32[8] f32[8]");
}

TEST(Profiler, GivesEachCallTheTimesOfItsGpuKernels) {
  const Tensor x = ones({64, 24}, DType::f32, test_device()), gain = ones({24}, DType::f32, test_device());
  for (int turn = 0; turn < 2; ++turn) {  // the second has none of the first's
    const Profiler profiler(test_device());
    turn == 0 ? exp(x) : layer_norm(x, gain, gain);
    const std::vector<Span> spans = profiler.spans();
    ASSERT_EQ(spans.size(), 1);
    if (spans[0].launched.empty() && dlsym(RTLD_DEFAULT, "cuptiActivityEnable") == nullptr)
      GTEST_SKIP() << "there is no CUPTI";
    ASSERT_EQ(spans[0].launched.size(), 1);
    EXPECT_EQ(spans[0].launched[0].name, turn == 0 ? "pointwise_packs_kernel" : "layer_norm_kernel");
    EXPECT_EQ(spans[0].seconds, spans[0].launched[0].seconds);
  }
}

}  // namespace
}  // namespace kinema::testing
