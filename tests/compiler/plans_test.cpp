// Each pass does what it is for. That the results stay right is shown by the random programs.
#include "tests/compiler/plans.h"

#include "engine/autograd/autograd.h"
#include "engine/core/precision.h"
#include "engine/ops/group_norm.h"
#include "engine/ops/ops.h"

namespace kinema::testing {
namespace {

using ::testing::Contains;
using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

using Plans = CompilerTest;

TEST_F(Plans, LeaveOutWhatNobodyReads) {
  const Tensor x = noise({8, 8});
  EXPECT_THAT(calls_of([&] { exp(matmul(x, x)); }), IsEmpty());
}

TEST_F(Plans, JoinPointwiseOpsAndKeepTheirNames) {
  const Tensor x = noise({32, 16}), gate = noise({16});
  EXPECT_THAT(calls_of([&] { return x + dropout(gelu(x), {0.5}) * gate; }), ElementsAre("gelu+dropout+multiply+add"));
}

TEST_F(Plans, GiveNoMemoryToWhatLiesInsideAChain) {
  const Tensor x = noise({256, 256});
  reset_peak_memory(test_device());
  const int64_t before = memory_stats(test_device()).live_bytes;
  const Tensor y = compiled([&] { return tanh(x) * sigmoid(x) + exp(x); });
  EXPECT_LT(memory_stats(test_device()).peak_bytes - before, 2 * y.nbytes());
}

TEST_F(Plans, FoldConstants) {
  const Tensor x = noise({4, 4});
  EXPECT_THAT(calls_of([&] { return x - full({4}, 2, DType::f32, x.device()); }), ElementsAre("subtract"));
}

TEST_F(Plans, MakeAResultWhereItIsCopiedTo) {
  const Tensor x = noise({8, 8}), y = empty({2, 8, 8}, DType::f32, x.device());
  EXPECT_THAT(calls_of([&] { y[1].copy_(matmul(x, x.clone())); }), ElementsAre("gemm"));
}

TEST_F(Plans, CastATensorOnce) {
  const Tensor x = noise({8, 8});
  const PrecisionScope scope(Precision::bf16);
  EXPECT_THAT(calls_of([&] { return matmul(x, x); }), ElementsAre("copy", "gemm"));
}

TEST_F(Plans, SumABiasGradientWhereItIsMade) {
  const Tensor x = noise({2100, 8}), weight = noise({136, 8}), bias = leaf(noise({136})), upstream = noise({2100, 136});
  const Tensor y = gelu(linear(x, weight, {.bias = bias}));
  const Tensor want = grad(y, {bias}, {.upstream = upstream, .retain_graph = true})[0];
  EXPECT_THAT(calls_of([&] { backward(y, {.upstream = upstream}); }), ElementsAre("gelu+sum"));
  EXPECT_LT(relative_error(gradient_of(bias), want), 1e-6);
}

TEST_F(Plans, PutAResidualAndAReluIntoTheProduct) {
  const Tensor x = noise({8, 8}), weight = noise({8, 8});
  EXPECT_THAT(calls_of([&] { return relu(x + linear(x, weight)); }), ElementsAre("gemm"));
}

TEST_F(Plans, PutADroppedBranchIntoTheNormBothWays) {
  const Tensor x = leaf(noise({32, 16})), branch = leaf(noise({32, 16})), gain = noise({16});
  Tensor y;
  EXPECT_THAT(calls_of([&] { y = layer_norm(x + dropout(branch, {0.5}), gain, gain); }),
              ElementsAre("layer_norm_forward"));
  EXPECT_THAT(calls_of([&] { backward(y, {.upstream = x}); }), Not(Contains("dropout")));
}

TEST_F(Plans, PutAnActivationIntoTheNormBothWays) {
  const Tensor x = leaf(noise({32, 16})), gain = noise({16});
  const std::function<Tensor()> layers[] = {[&] { return relu(layer_norm(x, gain, gain)); },
                                            [&] { return relu(batch_norm(x, gain, gain).y); },
                                            [&] { return silu(group_norm(x, gain, gain, {.groups = 2})); }};
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    const PrecisionScope scope(precision);
    for (const auto& layer : layers) {
      Tensor y;
      const auto step = [&] { backward(y = layer(), {.upstream = x.detach().to(dtype_of(precision))}); };
      EXPECT_THAT(calls_of(step), Each(Not(ContainsRegex("relu|silu"))));
    }
  }
}

TEST_F(Plans, PutASkipIntoTheNormBothWays) {
  const PrecisionScope scope(Precision::bf16);
  const Tensor x = leaf(noise({32, 16})), skip = noise({32, 16}).to(DType::bf16), gain = noise({16}),
               dy = noise({32, 16});
  Tensor y;
  const auto step = [&] {
    y = skip.to(DType::f32) + rms_norm(x, gain, gain);
    return grad(y, {x}, {.upstream = dy})[0];
  };

  EXPECT_THAT(calls_of(step), ElementsAre("layer_norm_forward", "layer_norm_backward"));
}

TEST_F(Plans, TellANormsSumFromItsResult) {
  const Tensor a = noise({8, 16}), b = noise({8, 16}), gain = noise({16});
  const auto work = [&] {
    const Tensor sum = a + b, normed = layer_norm(sum, gain, gain);
    return std::pair(normed, sum + a);
  };
  const auto got = compiled(work), want = work();
  EXPECT_LT(relative_error(got.first, want.first), 1e-6);
  EXPECT_LT(relative_error(got.second, want.second), 1e-6);
}

TEST_F(Plans, MakeAProductOnceInInference) {
  const Tensor x = noise({8, 8}), weight = noise({8, 8});
  const auto twice = [&] { return exp(linear(x, weight)) * linear(x, weight); };
  EXPECT_THAT(calls_of(twice), Contains("gemm").Times(1));
  const auto changed = [&] {
    const Tensor first = linear(x, weight);
    x.add_(first);
    return first * linear(x, weight);
  };
  EXPECT_THAT(calls_of(changed), Contains("gemm").Times(2));
}

TEST_F(Plans, MergeQueriesKeysAndValuesBothWays) {
  const Tensor x = leaf(noise({2, 128, 16})), upstream = noise({2, 1, 128, 16});
  const Tensor weights[] = {leaf(noise({16, 16})), leaf(noise({16, 16})), leaf(noise({16, 16}))};
  const auto projected = [&](int i) { return linear(x, weights[i]).unsqueeze(1); };
  const auto step = [&] { backward(attention(projected(0), projected(1), projected(2)), {.upstream = upstream}); };
  EXPECT_THAT(calls_of(step), Contains("gemm").Times(3));
}

TEST_F(Plans, PutAGatedBranchIntoTheNormBothWaysOnAGpu) {
  const Tensor x = noise({32, 16}), branch = leaf(noise({32, 16})), gate = leaf(noise({16})), gain = noise({16});
  const auto step = [&] { backward(layer_norm(x + gate * branch, gain, gain), {.upstream = x}); };
  EXPECT_THAT(calls_of(step), SizeIs(test_device() == Device::cpu() ? 5 : 2));
}

TEST_F(Plans, LaunchSmallCallsTogetherOnAGpu) {
  const Tensor a = noise({3}), b = noise({5, 7});
  const auto work = [&] { return std::vector{exp(a), tanh(b)}; };
  EXPECT_THAT(calls_of(work), SizeIs(test_device() == Device::cpu() ? 2 : 1));
}

TEST_F(Plans, RecomputeToFitABudget) {
  const Tensor x = noise({256, 32}), up = leaf(noise({256, 32}) / 6), down = leaf(noise({32, 256}) / 16);
  const auto peak_and_gradient = [&](int64_t budget) {
    clear_gradient(up), clear_gradient(down);
    reset_peak_memory(test_device());
    const int64_t before = memory_stats(test_device()).live_bytes;
    Compiler(test_device(), {.memory_budget = budget})([&] {
      Tensor y = x;
      for (int layer = 0; layer < 16; ++layer) y = y + linear(gelu(linear(y, up)), down);
      backward(mean(y));
    });
    return std::pair(memory_stats(test_device()).peak_bytes - before, gradient_of(up).clone());
  };
  const auto [roomy, want] = peak_and_gradient(0);
  const auto [tight, got] = peak_and_gradient(1);
  EXPECT_GT(roomy - tight, 12 * 256 * 256 * 4) << "most of the layers' hidden values should go";
  EXPECT_EQ(relative_error(got, want), 0);
}

}  // namespace
}  // namespace kinema::testing
