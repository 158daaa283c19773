#include "cli/self_check.h"

#include <fmt/core.h>

#include <cmath>

#include "engine/autograd/autograd.h"
#include "engine/core/precision.h"
#include "engine/core/random.h"
#include "engine/nn/scope.h"
#include "engine/ops/ops.h"
#include "engine/optim/adamw.h"

namespace kinema::cli {
namespace {

using Tensors = std::vector<Tensor>;
using Function = Tensor (*)(const Tensors&);

struct Check {
  const char* name;
  std::vector<Dims> shapes;
  Function fused, plain;
};

/// 3x3, without padding.
Tensor plain_conv(const Tensors& in) {
  const Tensor x = in[0].movedim(1, -1);
  Tensor y = zeros({}, DType::f64);
  for (int64_t row = 0; row < 3; ++row) {
    for (int64_t column = 0; column < 3; ++column) {
      const Tensor shifted = x.narrow(1, row, x.size(1) - 2).narrow(2, column, x.size(2) - 2);
      y = y + matmul(shifted, in[1].select(3, column).select(2, row).transpose(0, 1));
    }
  }
  return y.movedim(-1, 1);
}

Tensor plain_attention(const Tensors& in) {
  return matmul(softmax(matmul(in[0], in[1].transpose(-1, -2)) / std::sqrt(in[0].size(-1)), -1), in[2]);
}

Tensor plain_layer_norm(const Tensors& in) {
  const Tensor centred = in[0] - mean(in[0], {-1}, true);
  return centred / sqrt(mean(centred * centred, {-1}, true) + 1e-5) * in[1] + in[2];
}

std::vector<Check> checks() {
  return {{"product",
           {{48, 64}, {40, 64}},
           [](const Tensors& in) { return linear(in[0], in[1]); },
           [](const Tensors& in) { return sum(in[0].unsqueeze(1) * in[1], {-1}); }},
          {"convolution",
           {{2, 16, 10, 10}, {16, 16, 3, 3}},
           [](const Tensors& in) { return conv(in[0], in[1]); },
           plain_conv},
          {"attention",
           {{1, 2, 40, 32}, {1, 2, 40, 32}, {1, 2, 40, 32}},
           [](const Tensors& in) { return attention(in[0], in[1], in[2]); },
           plain_attention},
          {"layer norm",
           {{24, 64}, {64}, {64}},
           [](const Tensors& in) { return layer_norm(in[0], in[1], in[2]); },
           plain_layer_norm}};
}

/// The result and each input's gradient, in f64 on the CPU. Every call draws the same numbers.
Tensors run(const Check& check, Function function, DType dtype, Device device) {
  const RandomScope draws(0, 0, Device::cpu());
  Tensors inputs;
  for (const Dims& shape : check.shapes) inputs.push_back(leaf(random_normal("input", shape).to(dtype).to(device)));
  const Tensor output = function(inputs);
  const Tensor upstream = random_normal("upstream", output.shape()).to(output.dtype()).to(device);
  Tensors results = grad(output, inputs, {.upstream = upstream});
  results.push_back(output.detach());
  for (Tensor& result : results) result = result.to(Device::cpu()).to(DType::f64);
  return results;
}

/// The largest relative L2 error, or NaN.
double error_of(const Tensors& got, const Tensors& want) {
  Tensors errors;
  for (size_t i = 0; i < want.size(); ++i)
    errors.push_back(sqrt(sum_of_squares(got[i] - want[i]) / sum_of_squares(want[i])));
  return amax(stack(errors, 0)).item();
}

/// Adam's first update moves each weight by the learning rate, against its gradient.
double error_of_update(Device device) {
  const nn::Weights weights({.device = device});
  const Tensor weight = weights.root().parameter("weight", {1000}, nn::constant(1));
  optim::AdamW optimizer(weights.trained(), {.lr = 0.25});
  backward(sum_of_squares(weight));
  optimizer.step();
  return amax(abs(weight.detach() - 0.75)).item();
}

}  // namespace

bool self_check(Device device) {
  bool all_right = true;
  const auto judge = [&](const std::string& what, double error, double allowed) {
    const bool is_right = error <= allowed;
    fmt::print("  {:<20} error {:.0e}  {}\n", what, error, is_right ? "ok" : "WRONG");
    all_right = all_right && is_right;
  };
  for (const Check& check : checks()) {
    const Tensors want = run(check, check.plain, DType::f64, Device::cpu());
    for (const auto& [precision, allowed] : {std::pair(Precision::fp32, 1e-4), {Precision::bf16, 2e-2}}) {
      const PrecisionScope scope(precision);
      judge(concat(check.name, ", ", precision), error_of(run(check, check.fused, DType::f32, device), want), allowed);
    }
  }
  judge("optimiser", error_of_update(device), 1e-5);
  return all_right;
}

}  // namespace kinema::cli
