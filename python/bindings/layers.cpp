// The fused ops that layers are made of.
#include <nanobind/stl/tuple.h>

#include "engine/nn/codebook.h"
#include "engine/ops/criteria.h"
#include "engine/ops/general_conv.h"
#include "engine/ops/general_norm.h"
#include "engine/ops/interpolate.h"
#include "engine/ops/masked_attention.h"
#include "engine/ops/ops.h"
#include "engine/ops/patches.h"
#include "engine/ops/pool.h"
#include "engine/ops/recurrent.h"
#include "python/bindings/bindings.h"

namespace kinema::python {
namespace {

Tensor convolve(const Tensor& x, const Tensor& weight, const Maybe& bias, const Dims& stride, const Dims& before,
                const Dims& after, const Dims& dilation, int64_t groups, bool transposed) {
  return general_conv(x, weight, {given(bias), {stride, before, after}, dilation, groups, transposed});
}

/// The result, and in training what the running mean and variance should become.
std::tuple<Tensor, Maybe, Maybe> normalise_batch(const Tensor& x, const Maybe& gain, const Maybe& bias,
                                                 const Maybe& mean, const Maybe& variance, bool trains, double momentum,
                                                 double epsilon) {
  const NormAffine affine{given(gain), given(bias)};
  if (!trains) return {general_batch_norm(x, affine, {given(mean), given(variance), epsilon}).y, {}, {}};
  const BatchNormResult batch = general_batch_norm(x, affine, {.epsilon = epsilon});
  const RunningMoments moved = moved_toward({given(mean), given(variance)}, batch, momentum);
  return {batch.y, maybe(moved.mean), maybe(moved.variance)};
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
  m.def("affine_grid", affine_grid, kUnlocked);
  nb::class_<Patching>(m, "Patching").def(nb::init<Dims, Dims, Dims, Dims>());
  m.def("unfold", unfold, kUnlocked);
  m.def("fold", fold, kUnlocked);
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
  nb::enum_<LossReduction>(m, "Reduction")
      .value("none", LossReduction::none)
      .value("sum", LossReduction::sum)
      .value("mean", LossReduction::mean);
  const auto by_class = [](const Tensor& scores, const Tensor& target, const Maybe& weight, int64_t ignored,
                           double smoothing, bool normalises, LossReduction reduction) {
    return class_loss(scores, target, {given(weight), ignored, smoothing, normalises}, reduction);
  };
  m.def("class_loss", by_class, "scores"_a, "target"_a, "weight"_a.none(), "ignored"_a, "smoothing"_a, "normalises"_a,
        "reduction"_a, kUnlocked);
}

void bind_norms(nb::module_& m) {
  const auto by_row = [](const Tensor& x, const Dims& row, const Maybe& gain, const Maybe& bias, double epsilon,
                         bool centres) {
    return general_layer_norm(x, row, {given(gain), given(bias)}, epsilon, centres);
  };
  m.def("layer_norm", by_row, "x"_a, "row"_a, "gain"_a.none(), "bias"_a.none(), "epsilon"_a, "centres"_a, kUnlocked);
  const auto by_group = [](const Tensor& x, const Maybe& gain, const Maybe& bias, int64_t groups, double epsilon) {
    return general_group_norm(x, {given(gain), given(bias)}, {groups, epsilon});
  };
  m.def("group_norm", by_group, "x"_a, "gain"_a.none(), "bias"_a.none(), "groups"_a, "epsilon"_a, kUnlocked);
  m.def("batch_norm", normalise_batch, "x"_a, "gain"_a.none(), "bias"_a.none(), "mean"_a.none(), "variance"_a.none(),
        "trains"_a, "momentum"_a, "epsilon"_a, kUnlocked);
}

void bind_cells(nb::module_& m) {
  const auto lstm = [](const Tensor& driven, const Tensor& recalled, const Tensor& cell) {
    const LstmState next = lstm_cell(driven, recalled, cell);
    return std::pair(next.hidden, next.cell);
  };
  m.def("lstm_cell", lstm, kUnlocked);
  m.def("gru_cell", gru_cell, kUnlocked);
}

}  // namespace

void bind_layers(nb::module_& m) {
  bind_images(m);
  bind_norms(m);
  bind_cells(m);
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
