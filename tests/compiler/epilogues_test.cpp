// Chains as the epilogues of products: where the compiler makes them, that they are right, and when one kernel runs.
#include "engine/compiler/epilogues.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "engine/autograd/autograd.h"
#include "engine/core/graph.h"
#include "engine/core/launch.h"
#include "engine/core/policy.h"
#include "engine/core/precision.h"
#include "engine/ops/ops.h"
#include "kernels/route/route.h"
#include "tests/compiler/plans.h"

namespace kinema::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;
using Tensors = std::vector<Tensor>;

/// Of `then(x weight^T + bias)`, for a step that is only counted.
std::string plan_of(const Dims& mnk, const std::function<Tensor(const Tensor&)>& then, DType dtype = DType::bf16) {
  const PrecisionScope scope(dtype == DType::bf16 ? Precision::bf16 : Precision::fp32);
  const Tensor x = empty({mnk[0], mnk[2]}, dtype, Device::meta());
  const Tensor weight = empty({mnk[1], mnk[2]}, dtype, x.device()), bias = empty({mnk[1]}, DType::f32, x.device());
  std::string plans;
  Compiler(x.device(), {.show_plan = [&](const std::string& plan) { plans += plan; }})(
      [&] { return then(linear(x, weight, {.bias = bias})); });
  return plans;
}

TEST(EpiloguePlans, LeaveOutAProductThatOnlyItsChainReads) {
  EXPECT_THAT(plan_of({131072, 2560, 320}, geglu),
              AllOf(::testing::StartsWith("gemm+geglu "), Not(HasSubstr("131072, 2560]"))));
}

TEST(EpiloguePlans, StoreAProductThatIsReadAgain) {
  const auto twice = [](const Tensor& h) { return matmul(gelu(h).transpose(0, 1), h); };
  EXPECT_THAT(plan_of({33024, 2048, 512}, twice), ContainsRegex("gemm\\+gelu [^<]*\\[1, 33024, 2048\\]"));
}

TEST(EpiloguePlans, AreMadeOnlyWhereTheyCanPay) {
  const auto is_chained = [](const Dims& mnk, DType dtype = DType::bf16) {
    return plan_of(mnk, gelu, dtype).starts_with("gemm+");
  };
  EXPECT_TRUE(is_chained({33024, 2048, 512}));
  EXPECT_FALSE(is_chained({33024, 2048, 512}, DType::f32));
  EXPECT_FALSE(is_chained({2048, 2048, 512})) << "a block has one tile";
  EXPECT_FALSE(is_chained({33024, 2048, 16})) << "there is nothing to hide behind";
  EXPECT_FALSE(is_chained({33024, 2048, 16384})) << "there is too little to hide";
  EXPECT_FALSE(is_chained({131072, 320, 1280})) << "its tiles are mostly padding";
  EXPECT_FALSE(is_chained({33024, 2048, 1025})) << "its rows are not aligned";
  const Tensor whole = empty({33024, 2048}, DType::f32, Device::meta()), other = empty_like(whole),
               third = empty_like(whole);
  const auto reads_much = [&](const Tensor& h) { return h * whole + other * third; };
  EXPECT_THAT(plan_of({33024, 2048, 512}, reads_much), Not(HasSubstr("gemm+"))) << "its inputs outgrow the registers";
  const CountingForCpu for_cpu(true);
  EXPECT_FALSE(is_chained({33024, 2048, 512}));
}

/// So far, of the kernels with that text in their mangled names. Null outside the simulator.
const auto launches = reinterpret_cast<uint64_t (*)(const char*)>(dlsym(RTLD_DEFAULT, "kinema_sim_launches"));

/// On any device. Tiles hang over every edge. check_epilogues.py reads the kernels of the tests named Published*.
class Epilogues : public CompilerTest, public ::testing::WithParamInterface<Precision> {
 protected:
  static constexpr int64_t kRows = 150, kWidth = 272, kDepth = 200;

  void SetUp() override { set("KINEMA_CUDA_AUTOTUNE", "off"); }
  void TearDown() override {
    for (const char* variable : variables_) unsetenv(variable);
  }
  void set(const char* variable, const std::string& value) {
    setenv(variables_.emplace_back(variable), value.c_str(), 1);
  }

  static Tensor halves(const Dims& shape, double scale = 1) { return (noise(shape) * scale).to(dtype_of(GetParam())); }
  static bool counts_hopper() {
    const char* gpu = std::getenv("KINEMA_SIM_GPU");
    return launches != nullptr && gpu != nullptr && std::string_view(gpu) == "h100";
  }

  Tensor product() const { return linear(x, weight, {.bias = bias}); }

  /// Holds compiled work to the eager, and returns how often the one kernel ran, its trial included.
  uint64_t compare(const std::string& call, const std::function<Tensors()>& work, double roundings = 1) {
    const auto run = [&] {
      const RandomScope again(1, 2, test_device());
      return work();
    };
    const Tensors want = run();
    const uint64_t before = counts_hopper() ? launches("chained_gemm_kernel") : 0;
    const Tensors got = compiled(run);
    EXPECT_THAT(plans, ::testing::Contains(HasSubstr(call + ' ')));
    for (size_t i = 0; i < want.size(); ++i)
      EXPECT_LE(relative_error(got[i], want[i]), roundings * (GetParam() == Precision::bf16 ? 0x1p-8 : 0x1p-11)) << i;
    return counts_hopper() ? launches("chained_gemm_kernel") - before : 0;
  }

  /// It runs once more for its trial. On hardware, only the choice shows whether it passed.
  void expect_one_kernel(const std::string& call, const std::function<Tensors()>& work, double roundings = 1) {
    const auto earlier = choices();
    EXPECT_EQ(compare(call, work, roundings), counts_hopper() ? 2 : 0);
    for (const auto& [name, choice] : choices())
      EXPECT_TRUE(earlier.contains(name) || !name.starts_with("gemm+") || choice > 0) << name;
  }

  /// Of an MLP's hidden layer and its bias.
  std::function<Tensors()> gradients(int64_t rows) const {
    return [hidden = halves({rows, kWidth}), upstream = halves({rows, kDepth}), down = halves({kDepth, kWidth}, 0.1)] {
      const Tensor h = leaf(hidden);
      backward(linear(dropout(gelu_tanh(h), {0.25}), down), {.upstream = upstream});
      return Tensors{gradient_of(h), sum(gradient_of(h).to(DType::f32), {0})};
    };
  }

  static kernels::ChosenKernels::Choices choices(kernels::ChosenKernels::Choices imposed = {}) {
    if (test_device() != Device::cpu()) launch(test_device(), kernels::ChosenKernels{&imposed});
    return imposed;
  }

  const PrecisionScope precision{GetParam()};
  const compiler::ChainingEveryProduct everywhere;
  Tensor x = halves({kRows, kDepth}), weight = halves({kWidth, kDepth}, 0.1), bias = noise({kWidth});

 private:
  std::vector<const char*> variables_;
};

INSTANTIATE_TEST_SUITE_P(, Epilogues, ::testing::Values(Precision::bf16, Precision::fp16),
                         [](const auto& each) { return each.param == Precision::bf16 ? "bf16" : "fp16"; });

TEST_P(Epilogues, PublishedActivationsKeepTheirInput) {
  expect_one_kernel("gemm+gelu", [&] {
    const Tensor h = product();
    return Tensors{h, gelu(h)};
  });
  expect_one_kernel("gemm+gelu_sigmoid", [&] {
    const Tensor h = product();
    return Tensors{h, gelu_sigmoid(h)};
  });
  expect_one_kernel("gemm+gelu_tanh+dropout", [&] {
    const Tensor h = product();
    return Tensors{h, dropout(gelu_tanh(h), {0.25})};
  });
}

TEST_P(Epilogues, PublishedGeglu) {
  expect_one_kernel(
      "gemm+geglu", [&] { return Tensors{geglu(product())}; }, 2);
}

TEST_P(Epilogues, PublishedGateAndResidual) {
  const Tensor stream = noise({kRows, kWidth}), gate = noise({kWidth});
  expect_one_kernel("gemm+dropout+multiply+add", [&] {
    const Tensor branch = dropout(product(), {0.25});
    return Tensors{branch, stream + gate * branch};
  });
}

/// Only a timing or a checkpoint picks four finishers for it.
TEST_P(Epilogues, PublishedBackwardWithColumnSums) {
  const auto work = gradients(kRows);
  expect_one_kernel("sum", work);
  if (!counts_hopper()) return;
  for (const int finishers : {4, 0}) {
    auto all = choices();
    for (auto& [name, choice] : all) choice = name.starts_with("gemm+dropout+gelu_tanh") ? finishers : choice;
    choices(all);
    EXPECT_EQ(compare("sum", work), finishers > 0 ? 1 : 0);
  }
}

TEST_P(Epilogues, StoreBothHalvesOfUntransposedWeights) {
  const Tensor columns = weight.transpose(0, 1).contiguous();
  expect_one_kernel("gemm+swiglu", [&] {
    const Tensor h = matmul(x, columns);
    return Tensors{h, swiglu(h)};
  });
}

TEST_P(Epilogues, TakeBroadcastsAndRowsWithGaps) {
  x = halves({3, kRows / 3, kDepth + 8}).narrow(2, 8, kDepth);
  bias = noise({kWidth + 1}).narrow(0, 1, kWidth);
  const Tensor by_sample = noise({3, 1, kWidth}), is_kept = noise({3, kRows / 3, 1}) < 0.5;
  const Tensor wider = halves({3, kRows / 3, 2 * kWidth});
  expect_one_kernel("gemm+multiply+where",
                    [&] { return Tensors{where(is_kept, product() * by_sample, wider.narrow(2, 16, kWidth))}; });
}

TEST_P(Epilogues, WriteBetweenOtherRows) {
  expect_one_kernel("gemm+abs+copy", [&] {
    return Tensors{cat({abs(product()).to(DType::f32), noise({kRows, 8})}, 1)};
  });
}

/// The finishers have too few registers for it, which costs only time.
TEST_P(Epilogues, TakeALongChainWithTwoDropoutsAndTwoSums) {
  const Tensors gains{noise({kWidth}), noise({kWidth}), noise({kWidth}), noise({kWidth}), noise({kWidth})};
  expect_one_kernel("sum", [&] {
    const Tensor first = dropout(product(), {0.25}) * gains[0];
    Tensor y = first;
    for (const Tensor& gain : gains) y = gelu(y) + gain;
    y = dropout(y, {0.5});
    return Tensors{sum(first, {0}), sum(y, {0})};
  });
}

/// These sums are exact in f32 in any order, and too large for 16 bits to hold.
TEST_P(Epilogues, RoundTheProductOnceAfterItsBias) {
  const auto whole = [](const Dims& shape, double scale) {
    return (noise(shape) * scale).to(DType::i64).to(DType::f32);
  };
  x = whole({kRows, kDepth}, 15).to(x.dtype()), weight = whole({kWidth, kDepth}, 15).to(x.dtype());
  bias = whole({kWidth}, 8) / 4;
  expect_one_kernel(
      "gemm+multiply", [&] { return Tensors{product() * 0.5}; }, 0);
}

/// An H100's blocks then have two or three tiles each, in bands of which the last is short.
TEST_P(Epilogues, GoFromTileToTile) {
  if (GetParam() != Precision::bf16) GTEST_SKIP() << "the types share this code";
  x = halves({134 * 128 + 3, 8}), weight = halves({264, 8}), bias = noise({264});
  const Tensor other = halves({x.size(0), 264});
  expect_one_kernel("sum", [&] {
    const Tensor y = product() * other;
    return Tensors{y, sum(y.to(DType::f32), {0})};
  });
}

TEST_P(Epilogues, FallApartAtOtherShapes) {
  weight = halves({20, kDepth}), bias = noise({20});
  EXPECT_EQ(compare("gemm+geglu", [&] { return Tensors{geglu(product())}; }), 0);
}

class HopperEpilogues : public Epilogues {
  void SetUp() override {
    if (!counts_hopper()) GTEST_SKIP() << "only the simulated H100 counts launches of the one kernel";
    Epilogues::SetUp();
  }
};

INSTANTIATE_TEST_SUITE_P(, HopperEpilogues, ::testing::Values(Precision::bf16));

TEST_P(HopperEpilogues, FallApartWithoutHopperOrNvrtc) {
  for (const char* variable : {"KINEMA_CUDA_HOPPER", "KINEMA_CUDA_JIT"}) {
    const char* const given = std::getenv(variable);
    const std::string before = given != nullptr ? given : "on";
    setenv(variable, "off", 1);
    EXPECT_EQ(compare("gemm+tanh", [&] { return Tensors{tanh(product())}; }), 0);
    setenv(variable, before.c_str(), 1);
  }
}

/// The trial's noise has no logarithm, so it cannot pass.
TEST_P(HopperEpilogues, FallApartUnlessTheirTrialAgrees) {
  bias = bias + 100;
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(compare("gemm+log", [&] { return Tensors{log(product())}; }), 1);
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("could not be shown to agree"));
}

TEST_P(HopperEpilogues, ReplayInAGraphOnceTheyAreChecked) {
  const Tensor want = compiled([&] { return mish(product()); });
  Tensor checked, unchecked;
  const uint64_t before = launches("chained_gemm_kernel");
  Graph graph(test_device(), [&] {
    checked = compiled([&] { return mish(product()); });
    unchecked = compiled([&] { return sin(product()); });
  });
  graph.launch();
  EXPECT_EQ(relative_error(checked, want), 0);
  EXPECT_EQ(relative_error(unchecked, sin(product())), 0);
  EXPECT_EQ(launches("chained_gemm_kernel"), before + 1);
}

/// By the simulator's clock two kernels are faster, unless cuBLASLt is slowed.
TEST_P(HopperEpilogues, AreTakenOnlyWhereTheyAreFaster) {
  const std::filesystem::path cache = std::filesystem::path(::testing::TempDir()) / concat("epilogues-", getpid());
  set("XDG_CACHE_HOME", cache), set("KINEMA_CUDA_AUTOTUNE", "on"), set("KINEMA_CUDA_CUDNN", "fast");
  x = halves({8, 8}), weight = halves({8, 8}), bias = noise({8});
  const auto loses = [&] { return Tensors{sigmoid(product())}; };
  EXPECT_EQ(compare("gemm+sigmoid", loses), 4) << "only timed";
  set("KINEMA_SIM_FASTEST_ALGORITHM", "3");
  EXPECT_EQ(compare("gemm+sigmoid", loses), 0) << "the choice stands";
  const auto wins = [&] { return Tensors{cos(product())}; };
  EXPECT_EQ(compare("gemm+cos", wins), 4 + 1 + 1) << "timed, checked and run";
  EXPECT_EQ(compare("gemm+cos", wins), 1);
  std::filesystem::remove_all(cache);
}

}  // namespace
}  // namespace kinema::testing
