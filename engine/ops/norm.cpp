#include "engine/ops/norm.h"

#include "engine/autograd/record.h"
#include "engine/autograd/remake.h"
#include "engine/core/launch.h"
#include "engine/core/layout.h"
#include "engine/core/precision.h"
#include "engine/core/random.h"
#include "engine/dist/communicator.h"
#include "engine/ops/empty.h"
#include "engine/ops/ops.h"
#include "kernels/norm/norm.h"

namespace kinema {
namespace {

DType normed_dtype(const char* op, const Tensor& x) {
  require((x.dtype() == DType::f32 || is_half(x.dtype())) && x.rank() > 0, op,
          ": expected an f32, bf16 or f16 tensor with axes, got ", x);
  return product_dtype(op, {x});
}

Tensor dense(const Tensor& x) { return x.defined() ? x.detach().contiguous() : x; }
Tensor dense_f32(const Tensor& x) { return x.detach().to(DType::f32).contiguous(); }

void check_skip(const char* op, const Tensor& skip, const Tensor& x) {
  if (!skip.defined()) return;
  common_device(op, {x, skip});
  normed_dtype(op, skip);
  require(skip.shape() == x.shape(), op, ": the skip is ", skip, ", the input ", x);
}

/// Without a residual, `sum` is x itself, and stays out of the graph.
SumAndNorm fused_layer_norm(const Tensor& residual, const Tensor& x, const DropoutMask& mask, const Tensor& gain,
                            const Tensor& bias, const LayerNormOptions& options, bool centres = true,
                            const Tensor& skip = {}) {
  const Device device = common_device("layer_norm", {x, residual, gain, bias});
  normed_dtype("layer_norm", x);
  const int64_t width = x.size(-1), groups = gain.rank() == 2 ? x.size(0) : 1;
  require((gain.shape() == Dims{width} || (x.rank() > 1 && gain.shape() == Dims{groups, width})) &&
              bias.shape() == gain.shape(),
          "layer_norm: gain and bias must both be [width] or [batch, width] for ", x, ", got ", gain, " and ", bias);

  const bool adds = residual.defined();
  if (x.numel() == 0) {
    const Tensor sum = adds ? residual + x : x;
    const DType dtype = skip.defined() ? DType::f32 : normed_dtype("layer_norm", sum);
    return {sum, empty_result("layer_norm", x.shape(), dtype, {sum, gain, bias, skip})};
  }
  const Tensor in = dense(x), added = dense(residual), skipped = dense(skip), g = dense_f32(gain), b = dense_f32(bias);
  const Tensor sum = adds ? empty(x.shape(), promote(x.dtype(), residual.dtype()), device) : in;
  const Dims rows{groups, x.numel() / width / groups, width}, affine{groups, width};
  const Tensor mean = empty(rows.slice(0, 2), DType::f32, device), rstd = empty_like(mean);
  const kernels::NormEpsilon epsilon{static_cast<float>(options.epsilon), static_cast<float>(options.epsilon_outside)};
  const Activation activation = options.activation;
  Tensor outputs[] = {empty(x.shape(), skip.defined() ? DType::f32 : normed_dtype("layer_norm", sum), device), sum};
  launch(device,
         kernels::LayerNormForward{outputs[0].viewed_as(rows), (adds ? sum : Tensor()).viewed_as(rows), mean, rstd,
                                   in.viewed_as(rows), added.viewed_as(rows), g.viewed_as(affine), b.viewed_as(affine),
                                   epsilon, mask, activation, centres, skipped.viewed_as(rows)});

  const Tensor inputs[] = {x, gain, bias, residual, skip};
  record_outputs(
      centres ? "layer_norm" : "rms_norm", {outputs, adds ? 2U : 1U}, inputs, {sum, mean, rstd, g, b},
      [=](Backward& back) {
        const Tensor& s = back.saved(0);
        const Tensor dy = back.upstream(0).defined() ? dense(back.upstream(0)) : zeros_like(s);
        const GradientSink ds = !adds && back.needs(0) ? back.sink(0, contiguous_strides(s.shape()), s.dtype())
                                                       : GradientSink{empty_like(s), false};
        const Tensor addend = adds ? dense(back.upstream(1)) : ds.addend();
        const bool own_dx = adds && back.needs(0) && (mask.active() || back.dtype(0) != s.dtype());
        const Tensor dx = own_dx ? empty_like(s, back.dtype(0)) : Tensor();
        const Tensor dgain = empty_like(back.saved(3)), dbias = empty_like(dgain);
        launch(device, kernels::LayerNormBackward{ds.tensor.viewed_as(rows), dx.viewed_as(rows),
                                                  dgain.viewed_as(affine), dbias.viewed_as(affine), dy.viewed_as(rows),
                                                  s.viewed_as(rows), addend.viewed_as(rows), back.saved(1),
                                                  back.saved(2), back.saved(3).viewed_as(affine),
                                                  back.saved(4).viewed_as(affine), epsilon, mask, activation, centres});
        back.give(1, dgain);
        back.give(2, dbias);
        back.give(4, dy);
        if (!adds) return;
        back.give(0, own_dx ? dx : ds.tensor);
        back.give(3, ds.tensor);
      });
  if (!skip.defined()) {
    offer_remake(outputs[0], {sum, g, b}, [=, dtype = outputs[0].dtype()](std::span<const Tensor> kept) {
      const Tensor moments = empty({2, rows[0], rows[1]}, DType::f32, device);
      Tensor y = empty(kept[0].shape(), dtype, device);
      launch(device, kernels::LayerNormForward{y.viewed_as(rows),
                                               {},
                                               moments[0],
                                               moments[1],
                                               kept[0].viewed_as(rows),
                                               {},
                                               kept[1].viewed_as(affine),
                                               kept[2].viewed_as(affine),
                                               epsilon,
                                               {},
                                               activation,
                                               centres});
      return y;
    });
  }
  return {outputs[1], outputs[0]};
}

/// Turns this rank's moments into those of all ranks' rows, without the cancellation of summed squares.
void pool_moments(dist::Communicator& group, const Tensor& own_mean, const Tensor& own_variance) {
  const Tensor all = zeros({group.size(), 2, own_mean.numel()}, DType::f32, own_mean.device());
  all[group.rank()].copy_(stack({own_mean, own_variance}, 0));
  group.run(dist::Collective::all_gather, all, "batch norm's statistics");
  own_mean.copy_(mean(all.select(1, 0), {0}));
  const Tensor offsets = all.select(1, 0) - own_mean;
  own_variance.copy_(mean(all.select(1, 1) + offsets * offsets, {0}));
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Tensor& gain, const Tensor& bias, const LayerNormOptions& options) {
  return fused_layer_norm({}, x, {}, gain, bias, options).normed;
}

Tensor rms_norm(const Tensor& x, const Tensor& gain, const Tensor& bias, const RmsNormOptions& options) {
  check_skip("rms_norm", options.skip, x);
  return fused_layer_norm({}, x, {}, gain, bias, {options.epsilon, 0, options.activation}, false, options.skip).normed;
}

SumAndNorm add_layer_norm(const Tensor& residual, const Tensor& x, const DropoutOptions& dropout, const Tensor& gain,
                          const Tensor& bias, const LayerNormOptions& options) {
  require(residual.defined() && residual.shape() == x.shape() && x.rank() > 0, "add_layer_norm: the residual is ",
          residual, ", the input ", x);
  const DropoutMask mask(dropout.name, dropout.probability, x.shape().slice(1, x.rank()).product(), x.device());
  return fused_layer_norm(residual, x, mask, gain, bias, options);
}

BatchNormResult batch_norm(const Tensor& x, const Tensor& gain, const Tensor& bias, const BatchNormOptions& options) {
  const Device device = common_device("batch_norm", {x, gain, bias, options.mean, options.variance});
  check_skip("batch_norm", options.skip, x);
  const bool skips = options.skip.defined();
  const DType dtype = skips ? promote(normed_dtype("batch_norm", x), DType::f32) : normed_dtype("batch_norm", x);
  require(x.rank() >= 2 && x.numel() > 0, "batch_norm: expected a non-empty [batch, channels, ...], got ", x);
  const bool from_batch = !options.mean.defined() && !options.variance.defined();
  const Dims channels{x.size(1)}, rows{x.numel() / x.size(1), x.size(1)}, strides = channels_last_strides(x.shape());
  for (const Tensor& vector : {gain, bias, from_batch ? gain : options.mean, from_batch ? gain : options.variance}) {
    require(vector.shape() == channels, "batch_norm: expected one number a channel of ", x, ", got ", vector);
  }
  dist::Communicator* group = &dist::current_group();
  const bool pools = from_batch && group->size() > 1;
  const int64_t count = rows[0] * group->size();
  require(!from_batch || count > 1, "batch_norm: training needs more than one value a channel, got ", x,
          ". Use a larger batch or larger inputs");

  const Tensor in = laid_out(x, strides, x.dtype()), g = dense_f32(gain), b = dense_f32(bias);
  const Tensor mean = from_batch ? empty_like(g) : dense_f32(options.mean);
  const Tensor variance = from_batch ? empty_like(g) : dense_f32(options.variance);
  if (from_batch) launch(device, kernels::ChannelMoments{mean, variance, in.viewed_as({1, rows[0], rows[1]})});
  if (pools) pool_moments(*group, mean, variance);
  const auto epsilon = static_cast<float>(options.epsilon);
  const Activation activation = options.activation;
  const auto normalised = [=](std::span<const Tensor> from, const Tensor& skip = {}) {
    Tensor y = empty_strided(from[0].shape(), strides, dtype, device);
    const kernels::BatchNormTransform transform{from[1], from[2], from[3], from[4], epsilon, activation};
    launch(device,
           kernels::BatchNormForward{y.viewed_as(rows), from[0].viewed_as(rows), transform, skip.viewed_as(rows)});
    return y;
  };
  const std::initializer_list<Tensor> kept{in, mean, variance, g, b};
  const Tensor y = normalised(kept, skips ? laid_out(options.skip, strides, options.skip.dtype()) : Tensor());

  const auto backward = [=](Backward& back) {
    const kernels::BatchNormTransform transform{back.saved(1), back.saved(2), back.saved(3),
                                                back.saved(4), epsilon,       activation};
    const Tensor dy = laid_out(back.upstream(), strides, dtype);
    const Tensor dgain = empty(channels, DType::f32, device), dbias = empty_like(dgain);
    launch(device, kernels::BatchNormSums{dgain, dbias, dy.viewed_as(rows), back.saved(0).viewed_as(rows), transform});
    if (back.needs(0)) {
      // The input's gradient needs every rank's sums. The parameters get this rank's, as the optimiser adds those up.
      const Tensor sums = pools ? stack({dgain, dbias}, 0) : Tensor();
      if (pools) group->run(dist::Collective::all_reduce, sums, "batch norm's gradient");
      const GradientSink dx = back.sink(0, strides, back.dtype(0));
      launch(device,
             kernels::BatchNormBackward{dx.tensor.viewed_as(rows), dy.viewed_as(rows), back.saved(0).viewed_as(rows),
                                        dx.addend().viewed_as(rows), pools ? sums[0] : dgain, pools ? sums[1] : dbias,
                                        transform, from_batch ? 1 / static_cast<float>(count) : 0});
    }
    back.give(1, dgain);
    back.give(2, dbias);
    back.give(3, dy);
  };
  const Tensor recorded = record("batch_norm", y, {x, gain, bias, options.skip}, kept, backward);
  if (!skips) offer_remake(recorded, kept, normalised);
  return {recorded, mean, variance};
}

}  // namespace kinema
