#include "engine/ops/group_norm.h"

#include "engine/autograd/record.h"
#include "engine/core/launch.h"
#include "engine/core/layout.h"
#include "engine/core/precision.h"
#include "engine/ops/empty.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "kernels/norm/group_norm.h"
#include "kernels/norm/norm.h"

namespace kinema {
namespace {

/// [batch, channels, ...] as [batch, positions, channels].
Tensor as_rows(const Tensor& x) { return x.detach().movedim(1, -1).reshape({x.size(0), -1, x.size(1)}); }

void group_norm_backward(Backward& b, const GroupNormOptions& options) {
  const Tensor &x = b.saved(0), &gain = b.saved(1), &means = b.saved(3);
  const auto group_mean = [&](const Tensor& by_channel) {  // [samples, channels], in and out
    const Tensor grouped = by_channel.unflatten(1, {options.groups, -1});
    return mean(grouped, {2}, true).expand(grouped.shape()).flatten(1).contiguous();
  };
  const Tensor centre = group_mean(means), spread = means - centre;
  const Tensor rstd = 1 / sqrt(group_mean(b.saved(4) + spread * spread) + options.epsilon), scale = rstd * gain;

  const Tensor dy = as_rows(laid_out(b.upstream(), channels_last_strides(x.shape()), b.upstream().dtype()));
  const kernels::GroupNormUpstream upstream{dy, as_rows(x), centre, scale, b.saved(2), b.saved(4)};
  const Tensor moment = empty_like(means), total = empty_like(means);
  launch(x.device(), kernels::GroupNormSums{moment, total, upstream});
  if (b.needs(0)) {
    const Tensor share = scale / dy.size(1),
                 dx = empty_strided(x.shape(), channels_last_strides(x.shape()), x.dtype(), x.device());
    const Tensor slope = group_mean(moment * share) * rstd * rstd, offset = group_mean(total * share);
    launch(x.device(), kernels::GroupNormBackward{as_rows(dx), slope, offset, upstream});
    b.give(0, dx);
  }
  b.give(1, sum(moment * rstd, {0}));
  b.give(2, sum(total, {0}));
}

}  // namespace

Tensor group_norm(const Tensor& x, const Tensor& gain, const Tensor& bias, const GroupNormOptions& options) {
  const Device device = common_device("group_norm", {x, gain, bias});
  require(x.rank() >= 2 && x.shape().with(0, 1).product() > 0 && (x.dtype() == DType::f32 || is_half(x.dtype())),
          "group_norm: expected f32, bf16 or f16 [batch, channels, ...] where only the batch may be empty, got ", x);
  const int64_t channels = x.size(1);
  require(options.groups > 0 && channels % options.groups == 0 && gain.shape() == Dims{channels} &&
              bias.shape() == gain.shape(),
          "group_norm: the channels of ", x, " must make ", options.groups,
          " equal groups, and each have a gain and a bias; got ", gain, " and ", bias);
  if (x.numel() == 0) return empty_result("group_norm", x.shape(), product_dtype("group_norm", {x}), {x, gain, bias});

  const Dims strides = channels_last_strides(x.shape());
  const Tensor in = laid_out(x, strides, x.dtype()), g = laid_out(gain, {1}, DType::f32),
               b = laid_out(bias, {1}, DType::f32);
  const Tensor y = empty_strided(x.shape(), strides, product_dtype("group_norm", {x}), device);
  const Tensor means = empty({x.size(0), channels}, DType::f32, device), variances = empty_like(means);
  launch(device, kernels::ChannelMoments{means, variances, as_rows(in)});
  launch(device,
         kernels::GroupNormForward{as_rows(y), as_rows(in), means, variances, g, b,
                                   static_cast<int>(channels / options.groups), static_cast<float>(options.epsilon)});
  return record("group_norm", y, {x, gain, bias}, {in, g, b, means, variances},
                [options](Backward& back) { group_norm_backward(back, options); });
}

}  // namespace kinema
