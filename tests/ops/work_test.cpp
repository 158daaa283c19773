// Holds the CUDA kernels to the simulator's counts: the bytes that they move, their bank conflicts, and which run.
#include <gtest/gtest.h>

#include <cstdlib>
#include <span>
#include <thread>

#include "engine/autograd/autograd.h"
#include "engine/autograd/record.h"
#include "engine/core/graphed.h"
#include "engine/core/layout.h"
#include "engine/core/random.h"
#include "engine/optim/adamw.h"
#include "tests/ops/op_case.h"
#include "tests/simulator/counts.h"

namespace kinema::testing {
namespace {

/// One of the table's tests, or else what one of its families makes.
OpCase case_named(const std::string& name) {
  static const CaseTable table;
  for (const OpCase& op_case : table.tests()) {
    if (op_case.name == name) return op_case;
  }
  return table.named(name);
}

Tensors arguments_of(const OpCase& op_case) {
  const DType dtype = dtype_of(current_precision());
  return make_arguments(op_case, make_values(op_case, dtype), dtype, Device::cuda());
}

sim::Counts count(const std::function<void()>& run) {
  setenv("KINEMA_SIM_COUNT", "1", 1);
  run();
  unsetenv("KINEMA_SIM_COUNT");
  return sim::take_counts();
}

struct Work {
  sim::Counts forward, backward;
  bool has_backward = false;
};

Work work_of(const OpCase& op_case) {
  Tensors arguments = arguments_of(op_case);
  Tensors gradients;                               // which the compiler would otherwise leave out
  for (size_t i = 0; i < arguments.size(); ++i) {  // a leaf would copy its gradient, and a model's activations are none
    if (op_case.inputs[i].kind != Input::Kind::activation) continue;
    arguments[i] = record("input", arguments[i].detach(), {arguments[i]}, {},
                          [&](Backward& b) { gradients.push_back(b.upstream()); });
  }
  Tensor output;
  Work work{count([&] { output = op_case.is_fused ? (NoGrad(), op_case.op(arguments)) : op_case.op(arguments); })};
  if (!op_case.is_fused && !output.requires_grad()) return work;
  const Tensor upstream = empty_strided(output.shape(), output.strides(), output.dtype(), output.device());
  upstream.fill_(0);
  if (!op_case.is_fused) return {work.forward, count([&] { backward(output, {upstream}); }), true};

  // The compiler must see both passes at once.
  const auto both = [&] { backward(output = op_case.op(arguments), {upstream}); };
  sim::Counts rest = count([&] { as_case_needs(op_case, upstream.device(), both); });
  rest.bytes_moved -= work.forward.bytes_moved;
  rest.narrow_bytes -= work.forward.narrow_bytes;
  return {work.forward, rest, true};
}

class Counted : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!sim::has_counts()) GTEST_SKIP() << "a real GPU keeps no counts";
  }

 private:
  PrecisionScope precision_{Precision::bf16};
  RandomScope draws_{kSeed, kStep, Device::cuda()};
};

class Rows : public Counted {
 protected:
  /// `narrow` of the bytes have a reason to move in smaller accesses.
  static void expect_near_minimum(const sim::Counts& counts, int64_t elements, double bytes, double narrow = 0) {
    const auto each = [&](uint64_t total) { return static_cast<double>(total) / static_cast<double>(elements); };
    EXPECT_GE(each(counts.bytes_moved), 0.9 * bytes) << "the minimum is overstated";
    EXPECT_LE(each(counts.bytes_moved), 1.1 * bytes);
    EXPECT_LE(each(counts.narrow_bytes), narrow + 0.05 * bytes);
  }

  /// Bytes for each element of an op's first input: what each of its kernels must read and write, once.
  struct Minimum {
    double forward, backward = 0;
    double narrow = 0;
  };

  static void expect_near_minimum(const OpCase& op_case, const Minimum& least) {
    SCOPED_TRACE(op_case.name);
    const Work work = work_of(op_case);
    const int64_t elements = op_case.inputs[0].shape.product();
    expect_near_minimum(work.forward, elements, least.forward, least.narrow);
    SCOPED_TRACE("backward");
    expect_near_minimum(work.backward, elements, least.backward, least.narrow);
  }

  static void expect_near_minimum(const std::string& name, const Minimum& least) {
    expect_near_minimum(case_named(name), least);
  }
};

TEST_F(Rows, Pointwise) {
  expect_near_minimum("pointwise/gelu 16x4096", {2 + 2, 2 + 2 + 2});
  expect_near_minimum("pointwise/multiply 16x4096", {2 + 2 + 2, 2 * (2 + 2 + 2)});
  expect_near_minimum("pointwise/swiglu 16x4096", {2 + 1, 1 + 2 + 2});
  expect_near_minimum("pointwise/geglu 16x5120", {2 + 1, 1 + 2 + 2});
  const auto transposed = [](const Tensors& x) { return x[0].contiguous(); };
  expect_near_minimum({"transposing copy", {constant({1, 48, 8192}).in_channels_last()}, transposed}, {4 + 4});
}

TEST_F(Rows, Draws) {
  const auto drop = [](const Tensors& x) { return dropout(x[0], {0.2}); };
  expect_near_minimum({"dropout", {activation({1, 128, 512})}, drop}, {2 + 2, 2 + 2});
  expect_near_minimum(work_of(case_named("random/dropout 1x128x512")).forward, int64_t{128} * 512, 2 + 2 + 2);
  expect_near_minimum(count([] { random_normal("noise", {4, 4096}); }), int64_t{4} * 4096, 4);
}

/// Batch and group norms need one pass for their sums and another to use them.
TEST_F(Rows, Norms) {
  expect_near_minimum("norm/layer 1x2048x128", {2 + 2, 2 + 2 + 2});
  expect_near_minimum("norm/rms 1x2048x128 relu", {2 + 2, 2 + 2 + 2});
  expect_near_minimum("norm/batch 1x240x2x32x32 relu", {2 + 2 + 2, 2 * (2 + 2) + 2});
  expect_near_minimum("norm/group 2x320x32x32 in 32 silu", {2 + 2 + 2, 2 * (2 + 2) + 2});
}

TEST_F(Rows, Reductions) {
  expect_near_minimum("loss/cross_entropy 64x1024", {2, 2 + 2});
  expect_near_minimum("reduce/sum 2048x256 over 0", {4});
  expect_near_minimum("reduce/sum 64x2048 over 1", {4});
  expect_near_minimum({"argmax", {activation({64, 1024})}, [](const Tensors& x) { return argmax(x[0], 1); }}, {2});
}

/// Segments' sums are f32. As a gradient, they are then rounded.
TEST_F(Rows, Indices) {
  expect_near_minimum("index/gather 1x512x512x256", {2 + 2, (2 + 4) + (4 + 2)});
  const auto sums = [](const Tensors& x) { return segment_sum(x[0].detach(), x[1], 4).sums; };
  expect_near_minimum({"long segments", {activation({1, 1024, 512}), index({1, 1024}, 4)}, sums}, {2});
}

TEST_F(Rows, Images) {
  expect_near_minimum("shuffle/down 1x64x32x32 to 512", {2 + 1 + 2, (2 + 2) + (2 + 1)});
  expect_near_minimum("shuffle/up 1x512x8x8 to 256", {2 + 2 + 4, 2 * (4 + 2)});
  expect_near_minimum("conv/grouped 2x256x16x16 by 256x1x3x3", {2 + 2, (2 + 2) + (2 + 2) + 2});
  // A pack's winners are 64 bits, and 9 / 4 windows meet each position.
  expect_near_minimum("resample/max_pool 1x64x1x32x112 k1x3x3", {2 + 3.0 / 4, 2 + 3.0 / 4, 9.0 / 4});
}

TEST_F(Rows, Attention) {
  expect_near_minimum("linear_attention/1x256x2x3x32", {2 + 2.0 / 3, 2 + 2.0 / 3 + 2});
  const auto decode = [](const Tensors& x) { return attention_decode(x[2].detach(), x[0].detach(), x[1].detach()); };
  const Input cache = activation({1, 2, 1024, 128});
  // At worst, each 64 keys leave three floats a column for the merge.
  expect_near_minimum({"decode", {cache, cache, activation({1, 2, 1, 128})}, decode}, {2 + 2, 0, 2 * 12.0 / 64});
}

/// The gradient for its norm; then it again, the weight and both moments in and out, and the rounded weight.
TEST_F(Rows, AdamW) {
  const Tensor weight = leaf(ones({256, 512}, DType::f32, Device::cuda()));
  optim::AdamW optimizer({{"weight", weight}}, {.precision = Precision::bf16});
  backward(sum(weight * weight));
  expect_near_minimum(count([&] { optimizer.step(); }), weight.numel(), 4 + 4 + 3 * (4 + 4) + 2);
}

/// One of each family that Hopper has kernels for, at the head sizes and widths of the published models.
constexpr const char* kProducts[] = {"conv/1x240x1x4x8 to 128 k1x1x3 s1x1x1",
                                     "attention/1x1x1 L192x192 D48",
                                     "vq/nearest_code 128x1x512x256",
                                     "conv/1x256x8x8 to 256 k1x3 s1x1",
                                     "attention/1x1x1 L192x192 D64 causal dropout",
                                     "attention/1x1x1 L192x192 D120 padded",
                                     "attention/1x1x1 L256x256 D128 causal block32"};
constexpr std::span kOneOfEachFamily(kProducts, 3);

void expect_no_conflicts(const char* name) {
  const Work work = work_of(case_named(name));
  EXPECT_GT(work.forward.mma_flops + work.forward.wgmma_flops, 0) << name;
  EXPECT_EQ(work.forward.main_loop_conflicts, 0) << name;
  EXPECT_EQ(work.backward.main_loop_conflicts, 0) << name;
}

TEST_F(Counted, MainLoopsHaveNoBankConflicts) {
  for (const char* name : kProducts) expect_no_conflicts(name);
  expect_no_conflicts("attention/1x1x1 L129x129 D128 rotary");
  expect_no_conflicts("attention/1x1x1 L70x70 D256");
  expect_no_conflicts("attention/1x4x2 L8x8 D120");
  for (const Precision precision : {Precision::bf16, Precision::tf32}) {
    const PrecisionScope scope(precision);
    expect_no_conflicts("gemm/linear 128x128x256");
    expect_no_conflicts("conv/1x16x8x16 to 24 k3x3 s1x1");
  }
}

class Hopper : public Counted {
 protected:
  void SetUp() override {
    const char* gpu = std::getenv("KINEMA_SIM_GPU");
    if (gpu == nullptr || std::string_view(gpu) != "h100") GTEST_SKIP() << "this needs the simulated H100";
  }
  void TearDown() override { unsetenv("KINEMA_CUDA_HOPPER"); }
};

/// These are the ragged cases by which `ops_test.hopper` vouches for the kernels.
TEST_F(Hopper, ItsKernelsMakeEveryProductOfTheirCases) {
  for (const char* name : {
           "attention/2x1x2 L200x193 D48 padded dropout",
           "attention/1x2x1 L261x261 D120 causal",
           "attention/1x1x1 L195x195 D20 causal block3",
           "attention/1x1x1 L420x420 D8 block96 dropout",
           "attention/1x1x1 L193x400 D8 causal",
           "attention/1x1x1 L1030x192 D8x72",
           "conv/1x88x5x6 to 88 k3x3 s1x1 residual",
           "conv/2x93x3x6x9 to 90 k2x1x3 s1x2x3",
           "vq/nearest_code 131x2x270x35",
           "vq/nearest_code 9x1x520x136",
       }) {
    const Work work = work_of(case_named(name));
    EXPECT_GT(work.forward.wgmma_flops, 0) << name;
    EXPECT_EQ(work.backward.wgmma_flops > 0, work.has_backward) << name;
    EXPECT_EQ(work.forward.mma_flops + work.backward.mma_flops, 0) << name;
  }
}

TEST_F(Hopper, ItsKernelsCanBeSwitchedOff) {
  setenv("KINEMA_CUDA_HOPPER", "off", 1);
  for (const char* name : kOneOfEachFamily) {
    const Work work = work_of(case_named(name));
    EXPECT_GT(work.forward.mma_flops, 0) << name;
    EXPECT_EQ(work.forward.wgmma_flops + work.backward.wgmma_flops, 0) << name;
  }
  setenv("KINEMA_CUDA_HOPPER", "no", 1);
  EXPECT_THROW(work_of(case_named(kProducts[1])), InputError);
}

TEST_F(Hopper, AGraphReplaysItsKernelsOnNewInputs) {
  for (const char* name : kOneOfEachFamily) {
    SCOPED_TRACE(name);
    const OpCase op_case = case_named(name);
    const Tensors arguments = arguments_of(op_case);
    const auto step = [&](const StateDict& inputs) -> StateDict {
      Tensors x{leaf(inputs.at("x"))};
      for (size_t i = 1; i < arguments.size(); ++i) x.push_back(leaf(arguments[i].detach().clone()));
      const Tensor y = op_case.op(x);
      if (!y.requires_grad()) return {{"y", y}};
      backward(y, {y.detach()});
      return {{"y", y.detach()}, {"first gradient", gradient_of(x[0])}, {"second gradient", gradient_of(x[1])}};
    };
    Graphed graphed(Device::cuda());
    const StateDict recorded{{"x", arguments[0].detach() * 1}}, fresh{{"x", arguments[0].detach() * -2}};
    for (int call = 0; call < 2; ++call) graphed(step, recorded);
    StateDict replayed;
    EXPECT_GT(count([&] { replayed = graphed(step, fresh); }).wgmma_flops, 0);
    ASSERT_TRUE(graphed.has_replayed());
    for (const auto& [key, eager] : step(fresh)) {
      EXPECT_TRUE(replayed.at(key).to_vector<double>() == eager.to_vector<double>()) << key;
    }
  }
}

/// With its memory in the pool, the thread's first call to CUDA is for a tensor map.
TEST_F(Hopper, ANewThreadMayStartWithItsKernels) {
  const Tensor x = ones({1, 1, 192, 8}, DType::bf16, Device::cuda());
  const std::vector<float> expected = attention(x, x, x).to_vector<float>();
  Tensor y;
  std::thread([&] { y = attention(x, x, x); }).join();
  EXPECT_EQ(y.to_vector<float>(), expected);
}

}  // namespace
}  // namespace kinema::testing
