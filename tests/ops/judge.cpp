#include "tests/ops/judge.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "engine/autograd/autograd.h"
#include "engine/compiler/compiler.h"
#include "engine/core/random.h"
#include "tests/support/compare.h"

namespace kinema::testing {
namespace {

/// The cases are for our own kernels, however large they are, unless a test asks for cuDNN.
[[maybe_unused]] const int kOwnKernelsByDefault = setenv("KINEMA_CUDA_CUDNN", "off", /*replace=*/0);

/// The distance from 1 to the next number of a 16-bit type. One rounding moves a value by at most half as much of
/// itself.
double step_of(DType dtype) { return dtype == DType::bf16 ? 0x1p-7 : 0x1p-10; }

/// In steps: no 16-bit result is further off in the norm, however inexact its plain composition is.
constexpr double kMostStepsInTheNorm = 1.5;

/// An element may be off by `share` of its own size, or of `floor` times its tensor's root mean square if that is more:
/// where terms cancel, their errors stay. None of this depends on the code under test.
struct Bound {
  double share, floor = 1;
};

Bound bound_for(const OpCase& op_case, DType dtype, bool is_output) {
  if (!is_half(dtype)) return {dtype == DType::f64 ? kF64Tolerance : 3 * kF32Tolerance};
  const double step = step_of(dtype);
  const std::string& name = op_case.name;
  // It rounds the weights, and then their gradients, on the way.
  if (name.starts_with("attention/")) return {(is_output ? 4 : 8) * step};
  // These differentiate from a rounded output, which they take from 1.
  if (!is_output) return {(name == "pointwise/sigmoid" || name == "pointwise/tanh" ? 4 : 2) * step};
  const bool rounds_once = !op_case.plain && name != "gemm/broadcast and vectors";
  return rounds_once ? Bound{step, 1.0 / 64} : Bound{1.5 * step};
}

::testing::AssertionResult is_within(const Bound& bound, const Tensor& got, const Tensor& want) {
  const auto a = got.to_vector<double>(), b = want.to_vector<double>();
  const double typical = std::sqrt(std::inner_product(b.begin(), b.end(), b.begin(), 0.0) / std::ssize(b));
  for (size_t i = 0; i < a.size(); ++i) {
    const double allowed = bound.share * std::max(std::abs(b[i]), bound.floor * (typical > 0 ? typical : 1));
    if (std::abs(a[i] - b[i]) <= allowed) continue;
    return ::testing::AssertionFailure() << concat("element ", i, " of ", want.shape(), " is ", a[i], ", not within ",
                                                   allowed, " of ", b[i]);
  }
  return ::testing::AssertionSuccess();
}

/// `x` in f64 on the CPU. Where the truth is a NaN, it is 0 if it is one too, and otherwise infinite.
Tensor settling_nans(const Tensor& x, const Tensor& truth) {
  std::vector<double> values = x.to_vector<double>();
  const std::vector<double> wanted = truth.to_vector<double>();
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(wanted[i])) values[i] = std::isnan(values[i]) ? 0 : INFINITY;
  }
  return from_vector(values).reshape(x.shape());
}

/// In the norm, f32 and f64 are right to rounding, and 16 bits have at most twice the error of `plain`: the definition,
/// computed in that type on the CPU.
::testing::AssertionResult is_right(const Tensor& result, const Tensor& truth, const Tensor& plain, DType dtype,
                                    const Bound& bound) {
  if (result.defined() != truth.defined() || (truth.defined() && result.shape() != truth.shape()))
    return ::testing::AssertionFailure() << "it is absent, unwanted or of another shape";
  if (!truth.defined()) return ::testing::AssertionSuccess();
  if (!is_floating(truth.dtype())) return is_within({0}, result, truth);

  const Tensor got = settling_nans(result, truth), want = settling_nans(truth, truth);
  if (auto verdict = is_within(bound, got, want); !verdict) return verdict;
  double tolerance = dtype == DType::f64 ? kF64Tolerance : kF32Tolerance;
  if (is_half(dtype)) {
    const double plain_error = relative_error(settling_nans(plain, truth), want);
    if (!std::isfinite(plain_error)) return ::testing::AssertionFailure() << "its definition is not finite";
    tolerance = std::clamp(2 * plain_error, tolerance, kMostStepsInTheNorm * step_of(dtype));
  }
  const double error = relative_error(got, want);
  return ::testing::AssertionResult(error <= tolerance) << "the error in the norm is " << error << " of " << tolerance;
}

}  // namespace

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

Tensors run(const OpCase& op_case, const Function& function, const Tensors& values, std::optional<Precision> precision,
            Device device) {
  const Tensors arguments = make_arguments(op_case, values, type_of(precision), device);
  const bool is_fused = op_case.is_fused && &function == &op_case.op;
  Tensor output = is_fused ? (NoGrad(), call(function, arguments, precision)) : call(function, arguments, precision);
  Tensors results{output.detach()};
  if (!is_fused && !output.requires_grad()) return results;
  const auto make_upstream = [&] {  // a fused case's has the layout that a step would give it
    if (!is_fused) return upstream_for(output);
    Tensor like = empty_like(output);
    like.copy_(upstream_for(output));
    return like;
  };
  const Tensor upstream = make_upstream();
  for (const Tensor& argument : arguments) {
    if (device == Device::cpu() && argument.requires_grad()) poison_cache(argument.nbytes(), device);
  }
  Tensor handed_over = make_upstream();
  const auto differentiate = [&](const Tensors&) {
    if (is_fused) output = function(arguments);  // the compiler must see both passes at once
    backward(output, {upstream, true});
    backward(output, {std::move(handed_over)});
    return output;
  };
  is_fused ? call([&](const Tensors& x) { return compiler_for(device)([&] { return differentiate(x); }); }, arguments,
                  precision)
           : differentiate(arguments);
  for (const Tensor& argument : arguments) {
    const Tensor gradient = argument.requires_grad() ? gradient_of(argument) : Tensor();
    results.push_back(gradient.defined() ? gradient.to(Device::cpu()).to(DType::f64) / 2 : gradient);
  }
  return results;
}

::testing::AssertionResult judge(const OpCase& op_case, std::optional<Precision> precision, const Tensors& values) {
  const DType dtype = type_of(precision);
  const Tensors truth = run(op_case, definition(op_case), values, std::nullopt, Device::cpu());
  const Tensors plain =
      is_half(dtype) ? run(op_case, definition(op_case), values, precision, Device::cpu()) : Tensors(truth.size());
  if (test_device() == Device::cpu()) poison_cache(truth[0].numel() * size_of(dtype), Device::cpu());
  const Tensors got = run(op_case, op_case.op, values, precision, test_device());

  if (got.size() != truth.size()) return ::testing::AssertionFailure() << "only one of the two has a backward";
  for (size_t i = 0; i < truth.size(); ++i) {
    auto verdict = is_right(got[i], truth[i], plain[i], dtype, bound_for(op_case, dtype, i == 0));
    if (!verdict) return verdict << concat(" (", dtype, ", ", i == 0 ? "output" : concat("gradient ", i - 1), ")");
  }
  return ::testing::AssertionSuccess();
}

const std::vector<OpCase>& cases() {
  static const CaseTable table;
  return table.tests();
}

std::string CaseTest::name_of(const ::testing::TestParamInfo<size_t>& info) {
  std::string name = cases()[info.param].name;
  std::replace_if(
      name.begin(), name.end(), [](char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

::testing::internal::ParamGenerator<size_t> cases_named(std::string_view text) {
  std::vector<size_t> found;
  for (size_t i = 0; i < cases().size(); ++i) {
    if (cases()[i].name.find(text) != std::string::npos) found.push_back(i);
  }
  return ::testing::ValuesIn(found);
}

}  // namespace kinema::testing
