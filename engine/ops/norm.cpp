#include "engine/ops/norm.h"

#include "engine/autograd/record.h"
#include "engine/autograd/remake.h"
#include "engine/core/launch.h"
#include "engine/core/layout.h"
#include "engine/core/precision.h"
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

Tensor dense(const Tensor& x) { return x.detach().contiguous(); }
Tensor dense_f32(const Tensor& x) { return x.detach().to(DType::f32).contiguous(); }

/// A layer norm or, unless it `centres`, an RMS norm.
Tensor row_norm(const char* op, const Tensor& x, const Tensor& gain, const Tensor& bias,
                const LayerNormOptions& options, bool centres) {
  const Device device = common_device(op, {x, gain, bias});
  const DType dtype = normed_dtype(op, x);
  const int64_t width = x.size(-1), groups = gain.rank() == 2 ? x.size(0) : 1;
  require((gain.shape() == Dims{width} || (x.rank() > 1 && gain.shape() == Dims{groups, width})) &&
              bias.shape() == gain.shape(),
          op, ": gain and bias must both be [width] or [batch, width] for ", x, ", got ", gain, " and ", bias);
  if (x.numel() == 0) return empty_result(op, x.shape(), dtype, {x, gain, bias});

  const Dims rows{groups, x.numel() / width / groups, width}, affine{groups, width};
  const kernels::NormEpsilon epsilon{static_cast<float>(options.epsilon), static_cast<float>(options.epsilon_outside)};
  const auto statistic = [=] { return empty(rows.slice(0, 2), DType::f32, device); };
  const auto normalised = [=](std::span<const Tensor> from, const Tensor& mean, const Tensor& rstd) {
    Tensor y = empty(from[0].shape(), dtype, device);
    launch(device, kernels::LayerNormForward{.y = y.viewed_as(rows),
                                             .mean = mean,
                                             .rstd = rstd,
                                             .x = from[0].viewed_as(rows),
                                             .gain = from[1].viewed_as(affine),
                                             .bias = from[2].viewed_as(affine),
                                             .epsilon = epsilon,
                                             .centres = centres});
    return y;
  };
  const auto backward = [=](Backward& back) {
    const Tensor &in = back.saved(0), dy = dense(back.upstream());
    const GradientSink dx =
        back.needs(0) ? back.sink(0, contiguous_strides(in.shape()), in.dtype()) : GradientSink{empty_like(in), false};
    const Tensor dgain = empty_like(back.saved(1)), dbias = empty_like(dgain);
    launch(device, kernels::LayerNormBackward{.ds = dx.tensor.viewed_as(rows),
                                              .dgain = dgain.viewed_as(affine),
                                              .dbias = dbias.viewed_as(affine),
                                              .dy = dy.viewed_as(rows),
                                              .s = in.viewed_as(rows),
                                              .addend = dx.addend().viewed_as(rows),
                                              .mean = back.saved(3),
                                              .rstd = back.saved(4),
                                              .gain = back.saved(1).viewed_as(affine),
                                              .bias = back.saved(2).viewed_as(affine),
                                              .epsilon = epsilon,
                                              .centres = centres});
    back.give(1, dgain);
    back.give(2, dbias);
  };
  const Tensor in = dense(x), g = dense_f32(gain), b = dense_f32(bias), mean = statistic(), rstd = statistic();
  const std::initializer_list<Tensor> sources{in, g, b};
  Tensor y = record(op, normalised(sources, mean, rstd), {x, gain, bias}, {in, g, b, mean, rstd}, backward);
  offer_remake(y, sources, [=](std::span<const Tensor> kept) { return normalised(kept, statistic(), statistic()); });
  return y;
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
  return row_norm("layer_norm", x, gain, bias, options, /*centres=*/true);
}

Tensor rms_norm(const Tensor& x, const Tensor& gain, const Tensor& bias, const RmsNormOptions& options) {
  return row_norm("rms_norm", x, gain, bias, {options.epsilon}, /*centres=*/false);
}

BatchNormResult batch_norm(const Tensor& x, const Tensor& gain, const Tensor& bias, const BatchNormOptions& options) {
  const Device device = common_device("batch_norm", {x, gain, bias, options.mean, options.variance});
  const DType dtype = normed_dtype("batch_norm", x);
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
  const auto normalised = [=](std::span<const Tensor> from) {
    Tensor y = empty_strided(from[0].shape(), strides, dtype, device);
    const kernels::BatchNormTransform transform{from[1], from[2], from[3], from[4], epsilon};
    launch(device, kernels::BatchNormForward{y.viewed_as(rows), from[0].viewed_as(rows), transform});
    return y;
  };
  const std::initializer_list<Tensor> kept{in, mean, variance, g, b};
  const Tensor y = normalised(kept);

  const auto backward = [=](Backward& back) {
    const kernels::BatchNormTransform transform{back.saved(1), back.saved(2), back.saved(3), back.saved(4), epsilon};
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
  };
  const Tensor recorded = record("batch_norm", y, {x, gain, bias}, kept, backward);
  offer_remake(recorded, kept, normalised);
  return {recorded, mean, variance};
}

}  // namespace kinema
