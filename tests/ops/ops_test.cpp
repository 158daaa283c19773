// Runs the table of op cases on the test device.
#include <cmath>

#include "engine/core/random.h"
#include "tests/ops/judge.h"
#include "tests/support/compare.h"

namespace kinema::testing {
namespace {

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

class Ops : public CaseTest {};

TEST_P(Ops, DefinitionIsSound) {
  ASSERT_TRUE(op_case.plain || op_case.oracle) << "nothing defines this op";
  check_gradients(op_case, definition(op_case), std::nullopt, Device::cpu(), 1e-7, 1e-4);
  if (!op_case.oracle) return;
  const Tensors values = make_values(op_case, DType::f64);
  EXPECT_LE(relative_error(call(definition(op_case), values, std::nullopt), op_case.oracle(values)), kF64Tolerance);
}

TEST_P(Ops, fp32) {
  EXPECT_TRUE(judge(op_case, Precision::fp32));
  if (op_case.has_dropout) check_gradients(op_case, op_case.op, Precision::fp32, test_device(), 1e-2, 2e-2);
  if (op_case.plain) return;
  EXPECT_TRUE(judge(op_case, std::nullopt));
}

TEST_P(Ops, bf16) { EXPECT_TRUE(judge(op_case, Precision::bf16)); }
TEST_P(Ops, fp16) { EXPECT_TRUE(judge(op_case, Precision::fp16)); }

INSTANTIATE_TEST_SUITE_P(, Ops, cases_named(""), CaseTest::name_of);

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

TEST(Tf32, PytorchsDefaultRoundsOnlyConvolutions) {
  const CaseTable table;
  for (const auto& [name, same] : {std::pair("conv/2x16x6x6 to 24 k3x3 s1x1", Precision::tf32),
                                   {"conv/2x16x6x6 to 24 k1x1 s1x1", Precision::tf32},
                                   {"gemm/linear 24x40x16", Precision::fp32}}) {
    const OpCase op_case = table.named(name);
    const Tensors values = make_values(op_case, DType::f32);
    const Tensors want = run(op_case, op_case.op, values, same, test_device());
    const Tensors got = run(op_case, op_case.op, values, Precision::tf32_conv, test_device());
    for (size_t i = 0; i < want.size(); ++i) EXPECT_EQ(relative_error(got[i], want[i]), 0) << name << ", result " << i;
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

}  // namespace
}  // namespace kinema::testing
