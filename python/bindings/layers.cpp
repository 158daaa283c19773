// The fused ops that layers are made of.
#include <nanobind/stl/tuple.h>

#include "engine/dist/communicator.h"
#include "engine/nn/codebook.h"
#include "engine/ops/criteria.h"
#include "engine/ops/general_conv.h"
#include "engine/ops/group_norm.h"
#include "engine/ops/interpolate.h"
#include "engine/ops/masked_attention.h"
#include "engine/ops/ops.h"
#include "engine/ops/pool.h"
#include "python/bindings/bindings.h"

namespace kinema::python {
namespace {

Tensor convolve(const Tensor& x, const Tensor& weight, const Maybe& bias, const Dims& stride, const Dims& before,
                const Dims& after, const Dims& dilation, int64_t groups, bool transposed) {
  return general_conv(x, weight, {given(bias), {stride, before, after}, dilation, groups, transposed});
}

/// The result, the mean that it was made with, and the unbiased form of the variance.
std::tuple<Tensor, Tensor, Tensor> normalise_batch(const Tensor& x, const Tensor& gain, const Tensor& bias,
                                                   const Maybe& mean, const Maybe& variance, double epsilon) {
  const BatchNormResult result = batch_norm(x, gain, bias, {given(mean), given(variance), epsilon});
  if (mean) return {result.y, result.mean, result.variance};
  const double count = static_cast<double>(x.numel() * dist::current_group().size()) / static_cast<double>(x.size(1));
  return {result.y, result.mean, result.variance * (count / (count - 1))};
}

Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v, const Maybe& mask, bool causal, double scale,
              double dropout, const Clock& clock) {
  const Drawing drawing(clock, q.device());
  const AttentionOptions options{.causal = causal, .dropout = {dropout}, .scale = scale};
  return mask ? masked_attention(q, k, v, *mask, options) : attention(q, k, v, options);
}

Tensor drop(const Tensor& x, double probability, const Clock& clock) {
  const Drawing drawing(clock, x.device());
  return dropout(x, {probability});
}

/// The codes and their vectors, for z [n, width]. The last result is what `buffers` should become.
std::tuple<Tensor, Tensor, Named> quantise(const Tensor& z, const Named& buffers, double decay, bool reset_on_restart,
                                           bool trains, const Clock& clock) {
  const StateDict state = state_of(buffers);
  const Tensor& embeddings = state.at("embeddings");
  const nn::Weights weights({.device = embeddings.device(), .frozen = !trains});
  const nn::Codebook codebook(
      weights.root(), {1, embeddings.size(0), embeddings.size(1), decay, reset_on_restart, /*book_axis=*/false});
  weights.load(state, "the codebook's state");
  const Drawing drawing(clock, z.device());
  const nn::Codebook::Quantised result = codebook(z.unsqueeze(1));
  weights.commit();
  return {result.codes.squeeze(1), result.vectors.squeeze(1), trains ? named(weights.state_dict()) : Named()};
}

void bind_images(nb::module_& m) {
  m.def("conv", convolve, "x"_a, "weight"_a, "bias"_a.none(), "stride"_a, "before"_a, "after"_a, "dilation"_a,
        "groups"_a, "transposed"_a, kUnlocked);

  nb::class_<Pooling>(m, "Pooling").def(nb::init<Dims, Dims, Dims, Dims, bool>());
  const auto maxima = [](const Tensor& x, const Pooling& pooling, bool wants_positions) {
    const Maxima found = max_pool(x, pooling, wants_positions);
    return std::pair(found.values, found.positions);
  };
  m.def("max_pool", maxima, kUnlocked);
  m.def("avg_pool", fused(avg_pool), kUnlocked);
  m.def("adaptive_avg_pool", adaptive_avg_pool, kUnlocked);
  m.def("adaptive_max_pool", adaptive_max_pool, kUnlocked);

  nb::enum_<Interpolation>(m, "Interpolation")
      .value("nearest", Interpolation::nearest)
      .value("nearest_exact", Interpolation::nearest_exact)
      .value("linear", Interpolation::linear)
      .value("cubic", Interpolation::cubic);
  const auto resize = [](const Tensor& x, const Dims& sizes, Interpolation mode, bool align_corners,
                         const std::vector<double>& steps, bool antialias) {
    return interpolate(x, sizes, {mode, align_corners, steps, antialias});
  };
  m.def("interpolate", resize, kUnlocked);
  const auto sample = [](const Tensor& x, const Tensor& grid, Interpolation mode, Border border, bool align_corners) {
    return fused_if_large(x, [&] { return grid_sample(x, grid, {mode, border, align_corners}); });
  };
  m.def("grid_sample", sample, kUnlocked);
  m.def("pixel_shuffle", channels_to_pixels, kUnlocked);
  m.def("pixel_unshuffle", pixels_to_channels, kUnlocked);
}

void bind_losses(nb::module_& m) {
  m.def("mse_loss", mse_loss, kUnlocked);
  m.def("smooth_l1_terms", fused(smooth_l1_terms), kUnlocked);
  m.def("binary_cross_entropy_terms", fused(binary_cross_entropy_terms), kUnlocked);
  m.def("kl_terms", fused(kl_terms), kUnlocked);
  const auto logistic = [](const Tensor& logits, const Tensor& target, const Maybe& positive_weight) {
    return fused(logistic_terms)(logits, target, given(positive_weight));
  };
  m.def("logistic_terms", logistic, "logits"_a, "target"_a, "positive_weight"_a.none(), kUnlocked);
  const auto by_class = [](const Tensor& scores, const Tensor& target, const Maybe& weight, int64_t ignored,
                           double smoothing, bool normalises) {
    const WeightedTerms found = class_terms(scores, target, {given(weight), ignored, smoothing, normalises});
    return std::pair(found.terms, found.weights);
  };
  m.def("class_terms", by_class, "scores"_a, "target"_a, "weight"_a.none(), "ignored"_a, "smoothing"_a, "normalises"_a,
        kUnlocked);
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
  bind_losses(m);
  m.def(
      "linear",
      [](const Tensor& x, const Tensor& weight, const Maybe& bias) { return linear(x, weight, {given(bias)}); }, "x"_a,
      "weight"_a, "bias"_a.none(), kUnlocked);
  m.def("attention", attend, "q"_a, "k"_a, "v"_a, "mask"_a.none(), "causal"_a, "scale"_a, "dropout"_a, "clock"_a,
        kUnlocked);
  m.def("dropout", drop, kUnlocked);
  m.def("quantise", quantise, kUnlocked);
}

}  // namespace kinema::python
