// Holds the CUDA kernels to the simulator's counts: the bytes that they move, their bank conflicts, and which run.
#include <gtest/gtest.h>

#include <cstdlib>

#include "engine/autograd/autograd.h"
#include "engine/core/random.h"
#include "tests/ops/op_case.h"
#include "tests/simulator/counts.h"

namespace kinema::testing {
namespace {

struct Work {
  double elements;  ///< of the first input
  sim::Counts forward, backward;
};

class Counted : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!sim::has_counts()) GTEST_SKIP() << "a real GPU keeps no counts";
  }
  void TearDown() override { unsetenv("KINEMA_CUDA_HOPPER"); }

  static Work work_of(const std::string& name) {
    static const CaseTable table;
    const OpCase op_case = table.named(name);
    const PrecisionScope precision(Precision::bf16);
    const Tensors arguments = make_arguments(op_case, make_values(op_case, DType::bf16), DType::bf16, Device::cuda());
    const RandomScope draws(kSeed, kStep, Device::cuda());
    Work work{static_cast<double>(arguments[0].numel())};
    Tensor output;
    work.forward = count([&] { output = op_case.op(arguments); });
    if (!output.requires_grad()) return work;
    const Tensor upstream = zeros_like(output);
    work.backward = count([&] { backward(output, {upstream}); });
    return work;
  }

  static bool is_hopper() {
    const char* gpu = std::getenv("KINEMA_SIM_GPU");
    return gpu != nullptr && std::string_view(gpu) == "h100";
  }

 private:
  static sim::Counts count(const std::function<void()>& run) {
    setenv("KINEMA_SIM_COUNT", "1", 1);
    run();
    unsetenv("KINEMA_SIM_COUNT");
    return sim::take_counts();
  }
};

/// The least that an op can move for each element of its first input, in bf16: what it must read and write, once. Batch
/// and group norms need one pass for their sums and another to use them.
struct Minimum {
  const char* name;
  double forward, backward;
};

TEST_F(Counted, RowAndPointwiseKernelsMoveLittleMoreThanTheyMust) {
  for (const Minimum& least : std::initializer_list<Minimum>{
           {"pointwise/gelu 64x4096", 2 + 2, 2 + 2 + 2},
           {"pointwise/multiply 64x4096", 2 + 2 + 2, 2 * (2 + 2 + 2)},
           {"pointwise/swiglu 64x4096", 2 + 1, 2 + 1 + 2},
           {"pointwise/geglu 64x5120", 2 + 1, 2 + 1 + 2},
           {"random/dropout 1x512x512", 2 + 2 + 2, 2 + 2},
           {"norm/layer 1x16384x128", 2 + 2, 2 + 2 + 2},
           {"norm/rms 1x16384x128 relu", 2 + 2, 2 + 2 + 2},
           {"norm/batch 1x240x2x32x32 relu", 2 + 2 + 2, 2 * (2 + 2) + 2},
           {"norm/group 2x320x32x32 in 32 silu", 2 + 2 + 2, 2 * (2 + 2) + 2},
           {"loss/cross_entropy 256x1024", 2, 2 + 2},
           {"reduce/sum 2048x256 over 0", 4, 0},
           {"reduce/sum 256x2048 over 1", 4, 0},
       }) {
    SCOPED_TRACE(least.name);
    const Work work = work_of(least.name);
    for (const auto& [counts, bytes] : {std::pair(work.forward, least.forward), {work.backward, least.backward}}) {
      const double moved = static_cast<double>(counts.bytes_moved) / work.elements;
      EXPECT_GE(moved, bytes);
      EXPECT_LE(moved, 1.1 * bytes);
    }
  }
}

/// One of each family that Hopper has kernels for, at the head sizes and widths of the published models.
constexpr const char* kProducts[] = {
    "conv/1x240x1x4x8 to 128 k1x1x3 s1x1x1",        "attention/1x1x1 L192x192 D48",
    "attention/1x1x1 L192x192 D64 causal dropout",  "attention/1x1x1 L192x192 D120 padded",
    "attention/1x1x1 L256x256 D128 causal block32", "vq/nearest_code 128x1x512x256"};

TEST_F(Counted, MainLoopsHaveNoBankConflicts) {
  std::vector<std::string> names(std::begin(kProducts), std::end(kProducts));
  names.insert(names.end(), {"gemm/linear 128x128x256", "conv/1x16x8x16 to 24 k3x3 s1x1",
                             "attention/1x1x1 L129x129 D128 rotary", "attention/1x4x2 L8x8 D120"});
  for (const std::string& name : names) {
    const Work work = work_of(name);
    EXPECT_GT(work.forward.mma_flops + work.forward.wgmma_flops, 0) << name;
    EXPECT_EQ(work.forward.main_loop_conflicts, 0) << name;
    EXPECT_EQ(work.backward.main_loop_conflicts, 0) << name;
  }
}

TEST_F(Counted, HopperRunsItsOwnKernels) {
  for (const char* name : kProducts) {
    const Work work = work_of(name);
    const auto unused = is_hopper() ? &sim::Counts::mma_flops : &sim::Counts::wgmma_flops;
    EXPECT_EQ(work.forward.*unused + work.backward.*unused, 0) << name;
  }
}

TEST_F(Counted, HopperKernelsCanBeSwitchedOff) {
  setenv("KINEMA_CUDA_HOPPER", "off", 1);
  for (const char* name : {kProducts[0], kProducts[1], kProducts[5]}) {
    const Work work = work_of(name);
    EXPECT_EQ(work.forward.wgmma_flops + work.backward.wgmma_flops, 0) << name;
  }
  setenv("KINEMA_CUDA_HOPPER", "no", 1);
  EXPECT_THROW(work_of(kProducts[1]), InputError);
}

}  // namespace
}  // namespace kinema::testing
