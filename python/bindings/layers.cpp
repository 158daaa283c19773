// The fused ops that layers are made of.
#include <nanobind/stl/tuple.h>

#include "engine/core/random.h"
#include "engine/nn/codebook.h"
#include "engine/ops/group_norm.h"
#include "engine/ops/grouped_conv.h"
#include "engine/ops/ops.h"
#include "engine/ops/shuffle.h"
#include "python/bindings/bindings.h"

namespace kinema::python {
namespace {

Tensor convolve(const Tensor& x, const Tensor& weight, const Maybe& bias, const Sizes& stride, const Sizes& before,
                const Sizes& after, bool transposed) {
  return (transposed ? conv_transpose : conv)(x, weight, {given(bias), {dims(stride), dims(before), dims(after)}});
}

Tensor pool(const Tensor& x, const Sizes& kernel, const Sizes& stride, const Sizes& before, const Sizes& after) {
  return max_pool(x, dims(kernel), {dims(stride), dims(before), dims(after)});
}

/// The result, and the mean and the biased variance that it was made with.
std::tuple<Tensor, Tensor, Tensor> normalise_batch(const Tensor& x, const Tensor& gain, const Tensor& bias,
                                                   const Maybe& mean, const Maybe& variance, double epsilon) {
  const BatchNormResult result = batch_norm(x, gain, bias, {given(mean), given(variance), epsilon});
  return {result.y, result.mean, result.variance};
}

Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v, const Maybe& key_valid, bool causal, double scale,
              double dropout, std::optional<Clock> clock) {
  std::optional<RandomScope> draws;
  if (clock) draws.emplace(clock->first, clock->second, q.device());
  return attention(q, k, v, {.causal = causal, .key_valid = given(key_valid), .dropout = {dropout}, .scale = scale});
}

Tensor drop(const Tensor& x, double probability, Clock clock) {
  const RandomScope draws(clock.first, clock.second, x.device());
  return dropout(x, {probability});
}

/// The codes and their vectors, for z [n, width]. With a clock it trains, and overwrites `buffers`.
std::pair<Tensor, Tensor> quantise(const Tensor& z, const Named& buffers, double decay, bool reset_on_restart,
                                   std::optional<Clock> clock) {
  const StateDict state = state_of(buffers);
  const Tensor& embeddings = state.at("embeddings");
  const nn::Weights weights({.device = embeddings.device(), .frozen = !clock});
  const nn::Codebook codebook(
      weights.root(), {1, embeddings.size(0), embeddings.size(1), decay, reset_on_restart, /*book_axis=*/false});
  weights.load(state, "the codebook's state");
  std::optional<RandomScope> draws;
  if (clock) draws.emplace(clock->first, clock->second, z.device());
  const nn::Codebook::Quantised result = codebook(z.unsqueeze(1));
  if (clock) {
    weights.commit();
    for (const auto& [name, value] : weights.state_dict()) state.at(name).copy_(value);
  }
  return {result.codes.squeeze(1), result.vectors.squeeze(1)};
}

void bind_images(nb::module_& m) {
  m.def("conv", convolve, "x"_a, "weight"_a, "bias"_a.none(), "stride"_a, "before"_a, "after"_a, "transposed"_a,
        kUnlocked);
  m.def(
      "grouped_conv",
      [](const Tensor& x, const Tensor& weight, const Maybe& bias) { return grouped_conv(x, weight, given(bias)); },
      "x"_a, "weight"_a, "bias"_a.none(), kUnlocked);
  m.def("max_pool", pool, kUnlocked);
  m.def("resize_bilinear", resize_bilinear, kUnlocked);
  m.def("upsample_nearest", upsample_nearest, kUnlocked);
  m.def(
      "pixel_shuffle", [](const Tensor& x) { return pixel_shuffle(x); }, kUnlocked);
  m.def(
      "pixel_unshuffle", [](const Tensor& x) { return pixel_unshuffle(x); }, kUnlocked);
}

void bind_norms(nb::module_& m) {
  m.def(
      "layer_norm",
      [](const Tensor& x, const Tensor& gain, const Tensor& bias, double epsilon, bool centres) {
        return centres ? layer_norm(x, gain, bias, {epsilon}) : rms_norm(x, gain, bias, {epsilon});
      },
      kUnlocked);
  m.def(
      "group_norm",
      [](const Tensor& x, const Tensor& gain, const Tensor& bias, int64_t groups, double epsilon) {
        return group_norm(x, gain, bias, {groups, epsilon});
      },
      kUnlocked);
  m.def("batch_norm", normalise_batch, "x"_a, "gain"_a, "bias"_a, "mean"_a.none(), "variance"_a.none(), "epsilon"_a,
        kUnlocked);
}

}  // namespace

void bind_layers(nb::module_& m) {
  bind_images(m);
  bind_norms(m);
  m.def(
      "linear",
      [](const Tensor& x, const Tensor& weight, const Maybe& bias) { return linear(x, weight, {given(bias)}); }, "x"_a,
      "weight"_a, "bias"_a.none(), kUnlocked);
  m.def("attention", attend, "q"_a, "k"_a, "v"_a, "key_valid"_a.none(), "causal"_a, "scale"_a, "dropout"_a,
        "clock"_a.none(), kUnlocked);
  m.def("dropout", drop, kUnlocked);
  m.def("quantise", quantise, "z"_a, "buffers"_a, "decay"_a, "reset_on_restart"_a, "clock"_a.none(), kUnlocked);
  m.def("mse_loss", mse_loss, kUnlocked);
  m.def("cross_entropy", cross_entropy, kUnlocked);
}

}  // namespace kinema::python
