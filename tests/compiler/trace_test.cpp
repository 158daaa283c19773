// Compiled work may do whatever eager work may.
#include <thread>

#include "engine/core/graphed.h"
#include "engine/core/own_kernel.h"
#include "engine/core/precision.h"
#include "engine/core/profile.h"
#include "engine/core/stream.h"
#include "engine/nn/layers.h"
#include "engine/ops/ops.h"
#include "engine/optim/adamw.h"
#include "tests/compiler/plans.h"

namespace kinema::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::SizeIs;

using Traces = CompilerTest;

TEST_F(Traces, ShareAPlanUntilTheCallsChange) {
  for (const float value : {1.F, 2.F}) {
    const Tensor x = tensor_of({value});
    EXPECT_EQ(compiled([&] { return x * 2 + 1; }).item(), 2 * value + 1);
  }
#if __has_builtin(__builtin_clear_padding)
  EXPECT_THAT(plans, SizeIs(1));
#endif
  const Tensor x = tensor_of({1});
  EXPECT_EQ(compiled([&] { return x * 3 + 1; }).item(), 4);
}

TEST_F(Traces, CatchUpWhenTheHostReads) {
  const Tensor x = tensor_of({2});
  EXPECT_EQ(compiled([&] { return x * (x + 1).item(); }).item(), 6);
}

TEST_F(Traces, AreNotCutByAnUpload) {
  const Tensor x = tensor_of({2});
  EXPECT_THAT(calls_of([&] {
                const Tensor y = exp(x);
                return y + tensor_of({1});
              }),
              ElementsAre("exp+add"));
}

TEST_F(Traces, KeepOrderWithCodeThatHoldsAnAddress) {
  if (test_device() != Device::cpu()) GTEST_SKIP() << "the host cannot reach a GPU's memory";
  const auto work = [] {
    const Tensor x = ones({1});
    auto* const element = x.data<float>();
    const Tensor before = x * 2;
    *element += 4;
    x.add_(before);
    return *element;
  };
  EXPECT_EQ(compiled(work), 7);
}

TEST_F(Traces, RunAUsersKernelInItsPlace) {
  if (test_device() != Device::cpu()) GTEST_SKIP() << "examples/custom_op has a GPU's";
  const auto work = [] {
    const Tensor x = tensor_of({2}) + 1, y = empty_like(x);
    run_kernel("square", x.device(),
               {.cpu = [&] { std::jthread([&] { *y.data<float>() = *x.data<float>() * *x.data<float>(); }); }});
    return y + 1;
  };
  EXPECT_EQ(compiled(work).item(), 10);
}

TEST_F(Traces, KeepOrderWithAnotherStream) {
  const Stream own = Stream::current(test_device()), other = Stream::create(test_device());
  const auto work = [&] {
    const Tensor x = tensor_of({2}) + 1;
    other.wait_for(own);
    Tensor y;
    {
      const StreamScope scope(other);
      y = x * x;
    }
    own.wait_for(other);
    return y + x;
  };
  EXPECT_EQ(compiled(work).item(), 12);
}

TEST_F(Traces, FinishWhatCameBeforeAnError) {
  const Tensor x = tensor_of({1, 2});
  EXPECT_REFUSED(compiled([&] {
                   x.add_(x);
                   return x + tensor_of({1, 2, 3});
                 }),
                 "do not broadcast");
  EXPECT_THAT(values_of(x), ElementsAre(2, 4));
}

TEST_F(Traces, LeaveNothingToReadThatAnErrorCutShort) {
  if (test_device() != Device::cpu()) GTEST_SKIP() << "only the CPU's kernels throw";
  const Tensor x = tensor_of({1, 2}), index = from_vector<int64_t>({7});
  Tensor later;
  const auto work = [&] {
    const Tensor picked = index_select(x, 0, index);
    later = picked + 1;
    return picked.item();
  };
  EXPECT_THROW(compiled(work), Error);
  EXPECT_REFUSED(later.item(), "has not been computed");
  EXPECT_REFUSED(compiled([&] { return later + 1; }), "has not been computed");
}

TEST_F(Traces, AreNotCutWhenWeightsMustBeRoundedAgain) {
  const nn::Weights weights({.device = test_device()});
  const nn::Linear first(weights.root() / "first", 8, 8), second(weights.root() / "second", 8, 8);
  const optim::AdamW optimizer(weights.trained(), {.precision = Precision::bf16});
  const PrecisionScope scope(Precision::bf16);
  const Tensor x = noise({4, 8});
  for (const auto& [name, weight] : weights.trained()) weight.detach().fill_(1);
  calls_of([&] { return second(first(x)).detach(); });
  EXPECT_THAT(plans, SizeIs(1));
}

TEST_F(Traces, AreRecordedAsGraphs) {
  Graphed graphed(test_device());
  const auto work = [&](const StateDict& in) { return compiled([&] { return StateDict{{"y", in.at("x") * 2 + 1}}; }); };
  for (const float value : {1.F, 2.F, 3.F, 4.F})
    EXPECT_EQ(graphed(work, {{"x", tensor_of({value})}}).at("y").item(), 2 * value + 1);
  EXPECT_EQ(graphed.has_replayed(), test_device() != Device::cpu());
}

TEST_F(Traces, PutCallsInTheirRanges) {
  const Tensor x = noise({8, 8});
  const Profiler profiler(test_device());
  compiled([&] {
    const Tensor y = matmul(x, x);
    const TraceRange range(test_device(), "head");
    return tanh(y) * 2;
  });
  std::vector<std::string> names;
  for (const Span& span : profiler.spans()) names.push_back(span.name);
  EXPECT_THAT(names, ElementsAre("gemm", "head", "tanh+multiply"));
}

}  // namespace
}  // namespace kinema::testing
