// Runs the table of op cases on the test device.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "engine/autograd/autograd.h"
#include "engine/core/random.h"
#include "tests/ops/op_case.h"
#include "tests/support/compare.h"

namespace kinema::testing {
namespace {

constexpr double kF32Tolerance = 1e-5, kF64Tolerance = 1e-12;

/// The cases are for our own kernels, however large they are, unless a test asks for cuDNN.
[[maybe_unused]] const int kOwnKernelsByDefault = setenv("KINEMA_CUDA_CUDNN", "off", /*replace=*/0);

DType type_of(std::optional<Precision> precision) { return precision ? dtype_of(*precision) : DType::f64; }

/// A fixed upstream gradient, exact in every type.
Tensor upstream_for(const Tensor& output) {
  const RandomScope draws(0, 0, Device::cpu());
  return (random_uniform("upstream", output.shape()) - 0.4)
      .to(DType::bf16)
      .to(DType::f16)
      .to(output.dtype())
      .to(output.device());
}

Tensor call(const Function& function, const Tensors& arguments, std::optional<Precision> precision) {
  const PrecisionScope scope(precision.value_or(Precision::fp32));
  const RandomScope draws(kSeed, kStep, arguments[0].device());
  return function(arguments);
}

/// The output, then each argument's gradient. No precision means f64. Backward runs twice, so that kernels are seen
/// both to overwrite a gradient and to add to one; doubling and halving are exact.
Tensors run(const OpCase& op_case, const Function& function, const Tensors& values, std::optional<Precision> precision,
            Device device) {
  const Tensors arguments = make_arguments(op_case, values, type_of(precision), device);
  const Tensor output = call(function, arguments, precision);
  Tensors results{output.detach()};
  if (!output.requires_grad()) return results;
  backward(output, {upstream_for(output), true});
  backward(output, {upstream_for(output)});
  for (const Tensor& argument : arguments) {
    const Tensor gradient = argument.requires_grad() ? gradient_of(argument) : Tensor();
    results.push_back(gradient.defined() ? gradient.to(Device::cpu()).to(DType::f64) / 2 : gradient);
  }
  return results;
}

const Function& definition(const OpCase& op_case) { return op_case.plain ? op_case.plain : op_case.op; }

/// In f32 and f64, an op matches its definition to rounding. In 16 bits, its error is at most twice that of the
/// definition computed in the same precision.
void check_against_definition(const OpCase& op_case, std::optional<Precision> precision) {
  const DType dtype = type_of(precision);
  const Tensors values = make_values(op_case, dtype);
  const Tensors truth = run(op_case, definition(op_case), values, std::nullopt, Device::cpu());
  const Tensors plain =
      is_half(dtype) ? run(op_case, definition(op_case), values, precision, Device::cpu()) : Tensors();
  if (test_device() == Device::cpu()) poison_cache(truth[0].numel() * size_of(dtype), Device::cpu());
  const Tensors got = run(op_case, op_case.op, values, precision, test_device());

  ASSERT_EQ(got.size(), truth.size());
  for (size_t i = 0; i < truth.size(); ++i) {
    SCOPED_TRACE(concat(dtype, ", ", i == 0 ? "the output" : concat("the gradient of input ", i - 1)));
    ASSERT_EQ(got[i].defined(), truth[i].defined());
    if (!truth[i].defined()) continue;
    double tolerance = dtype == DType::f64 ? kF64Tolerance : kF32Tolerance;
    if (is_half(dtype)) tolerance = std::max(tolerance, 2 * relative_error(plain[i], truth[i]));
    ASSERT_TRUE(std::isfinite(tolerance));
    EXPECT_LE(relative_error(got[i], truth[i]), is_floating(truth[i].dtype()) ? tolerance : 0);
  }
}

/// Compares each gradient with a central difference along a random direction.
void check_gradients(const OpCase& op_case, const Function& function, std::optional<Precision> precision, Device device,
                     double step, double tolerance) {
  const Tensors values = make_values(op_case, DType::f32);
  const Tensors results = run(op_case, function, values, precision, device);
  const Tensor upstream = upstream_for(results[0].to(Device::cpu()).to(DType::f64));
  const RandomScope draws(1, 0, Device::cpu());
  for (size_t i = 0; i + 1 < results.size(); ++i) {
    if (!results[i + 1].defined()) continue;
    const Tensor direction = random_normal("direction", values[i].shape()).to(DType::f64);
    const auto objective = [&](double distance) {
      Tensors moved = values;
      moved[i] = values[i] + direction * distance;
      const Tensor output = call(function, make_arguments(op_case, moved, type_of(precision), device), precision);
      return sum(output.to(Device::cpu()) * upstream).item();
    };
    const double typical = std::sqrt(sum_of_squares(results[i + 1]).item());
    EXPECT_NEAR((objective(step) - objective(-step)) / (2 * step), sum(results[i + 1] * direction).item(),
                tolerance * typical + 1e-9)
        << "input " << i;
  }
}

const std::vector<OpCase>& cases() {
  static const CaseTable table;
  return table.tests();
}

class Ops : public ::testing::TestWithParam<size_t> {
 protected:
  const OpCase& op_case = cases()[GetParam()];
};

TEST_P(Ops, DefinitionIsSound) {
  ASSERT_TRUE(op_case.plain || op_case.oracle) << "nothing defines this op";
  check_gradients(op_case, definition(op_case), std::nullopt, Device::cpu(), 1e-7, 1e-4);
  if (!op_case.oracle) return;
  const Tensors values = make_values(op_case, DType::f64);
  EXPECT_LE(relative_error(call(definition(op_case), values, std::nullopt), op_case.oracle(values)), kF64Tolerance);
}

TEST_P(Ops, fp32) {
  check_against_definition(op_case, Precision::fp32);
  if (!op_case.plain) check_against_definition(op_case, std::nullopt);
  if (op_case.has_dropout) check_gradients(op_case, op_case.op, Precision::fp32, test_device(), 1e-2, 2e-2);
}

TEST_P(Ops, bf16) { check_against_definition(op_case, Precision::bf16); }
TEST_P(Ops, fp16) { check_against_definition(op_case, Precision::fp16); }

INSTANTIATE_TEST_SUITE_P(, Ops, ::testing::Range(size_t{0}, cases().size()), [](const auto& info) {
  std::string name = cases()[info.param].name;
  std::replace_if(
      name.begin(), name.end(), [](char c) { return std::isalnum(c) == 0; }, '_');
  return name;
});

/// TF32 keeps ten bits of each factor, as fp16 does, and rounds nothing else.
TEST(Tf32, ProductsAreAtLeastAsExactAsFp16) {
  for (const OpCase& op_case : cases()) {
    if (!op_case.name.starts_with("gemm/") && !op_case.name.starts_with("conv/")) continue;
    if (op_case.name.find("relu") != std::string::npos) continue;  // rounding moves the kink
    const Tensors values = make_values(op_case, DType::f32);
    const Tensors truth = run(op_case, definition(op_case), values, std::nullopt, Device::cpu());
    const Tensors got = run(op_case, op_case.op, values, Precision::tf32, test_device());
    for (size_t i = 0; i < truth.size(); ++i) {
      if (truth[i].defined()) {
        EXPECT_LE(relative_error(got[i], truth[i]), 0x1p-9) << op_case.name << ", result " << i;
      }
    }
  }
}

/// A norm over a whole tensor would not see the small results.
TEST(CpuExp, HoldsFromUnderflowToOverflow) {
  std::vector<float> x{NAN, -INFINITY, -1e30F, -104, 88.73F, 1e30F, INFINITY};
  const size_t extremes = x.size();
  for (int step = -8690; step <= 8872; ++step) x.push_back(static_cast<float>(step) / 100);
  const std::vector<double> y = exp(from_vector(x, Device::cpu())).to_vector<double>();
  EXPECT_TRUE(std::isnan(y[0]));
  for (size_t i = 1; i < extremes; ++i) EXPECT_EQ(y[i], x[i] < 0 ? 0 : INFINITY) << x[i];
  for (size_t i = extremes; i < x.size(); ++i) ASSERT_NEAR(y[i] / std::exp(double{x[i]}), 1, 2.5e-7) << x[i];
}

/// The bound is PyTorch's error on such sums, relative to their size.
TEST(CpuSum, TermsThatCancelLoseLittle) {
  const RandomScope draws(0, 0, Device::cpu());
  const Tensor terms = random_normal("terms", {256, 4096});
  for (const int64_t columns : {1, 4, 256}) {
    const Tensor x = terms.reshape({-1, 4096, columns});
    EXPECT_LT(relative_error(sum(x, {1}), sum(x.to(DType::f64), {1})), 1.2e-7) << columns;
  }
}

TEST(Comparator, FailsOnNaNOnUnwrittenOutputAndOnShape) {
  const Tensor want = ones({1000});
  EXPECT_EQ(relative_error(want.clone(), want), 0);
  EXPECT_NEAR(relative_error(want * 1.5, want), 0.5, 1e-12);
  EXPECT_TRUE(std::isinf(relative_error(cat({ones({999}), full({1}, NAN)}, 0), want)));
  EXPECT_TRUE(std::isinf(relative_error(ones({1, 1000}), want)));
  if (memory_stats(Device::cpu()).reserved_bytes == memory_stats(Device::cpu()).live_bytes) return;  // no cache
  poison_cache(want.nbytes(), Device::cpu());
  EXPECT_TRUE(std::isinf(relative_error(empty_like(want), want)));
}

}  // namespace
}  // namespace kinema::testing
