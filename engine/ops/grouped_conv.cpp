#include "engine/ops/grouped_conv.h"

#include "engine/core/launch.h"
#include "engine/core/precision.h"
#include "engine/ops/conv.h"
#include "engine/ops/epilogue.h"
#include "engine/ops/images.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "kernels/conv/depthwise.h"

namespace kinema {
namespace {

Tensor pointwise(const Tensor& x, const Tensor& weight, int64_t groups) {
  const Tensor rows = x.movedim(1, -1).reshape({-1, groups, weight.size(1)}).transpose(0, 1);
  const Tensor products = matmul(rows, weight.reshape({groups, -1, weight.size(1)}).transpose(1, 2));
  return products.transpose(0, 1).reshape({x.size(0), x.size(2), x.size(3), -1}).movedim(-1, 1);
}

Tensor group_by_group(const Tensor& x, const Tensor& weight, int64_t groups) {
  const Window same{.padding = {weight.size(2) / 2, weight.size(3) / 2}};
  const int64_t in = weight.size(1), out = weight.size(0) / groups;
  std::vector<Tensor> parts;
  parts.reserve(groups);
  for (int64_t g = 0; g < groups; ++g)
    parts.push_back(conv(x.narrow(1, g * in, in), weight.narrow(0, g * out, out), {.window = same}));
  return cat(parts, 1);
}

}  // namespace

Tensor depthwise_conv(const Tensor& x, const Tensor& weight, const Tensor& bias, const Dims& stride) {
  require_images("depthwise_conv", x);
  require(weight.rank() == 4 && weight.shape().slice(0, 2) == Dims{x.size(1), 1} && weight.dtype() != DType::f64 &&
              weight.size(2) % 2 == 1 && weight.size(3) % 2 == 1,
          "depthwise_conv: expected a weight [channels, 1, odd, odd] for ", x, ", got ", weight);
  require(stride.size() == 2 && stride[0] > 0 && stride[1] > 0, "depthwise_conv: expected two positive strides, got ",
          stride);
  const kernels::DepthwiseStride steps{static_cast<int>(std::min(stride[0], x.size(2))),
                                       static_cast<int>(std::min(stride[1], x.size(3)))};
  const Dims shape{x.size(0), x.size(1), ceil_div(x.size(2), steps[0]), ceil_div(x.size(3), steps[1])};
  const Device device = common_device("depthwise_conv", {x, weight, bias});
  const Dims strides = channels_last_strides(x.shape());
  const Tensor in = dense_images(x), filter = weight.detach().squeeze(1).movedim(0, -1).to(DType::f32).contiguous();
  const Tensor y =
      empty_strided(shape, channels_last_strides(shape), product_dtype("depthwise_conv", {x, weight}), device);
  const Tensor offsets = checked_bias("depthwise_conv", bias, x.size(1), y.dtype());
  launch(device, kernels::Depthwise{pixels_of(y), pixels_of(in), filter, offsets, {}, false, steps});

  return record(
      "depthwise_conv", y, {x, weight, bias}, {weight.requires_grad() ? in : Tensor(), filter}, [=](Backward& b) {
        const Tensor dy = dense_images(b.upstream());
        if (b.needs(0)) {
          const GradientSink dx = b.sink(0, strides, b.dtype(0));
          launch(device, kernels::Depthwise{
                             pixels_of(dx.tensor), pixels_of(dy), b.saved(1), {}, pixels_of(dx.addend()), true, steps});
        }
        if (b.needs(1)) {
          const Tensor dfilter = empty(b.saved(1).shape(), DType::f32, device);
          launch(device, kernels::DepthwiseFilterGradient{dfilter, pixels_of(b.saved(0)), pixels_of(dy), steps});
          b.give(1, dfilter.movedim(-1, 0).unsqueeze(1));
        }
        give_bias_gradient(b, 2, dy);
      });
}

Tensor grouped_conv(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  require_images("grouped_conv", x);
  require(weight.rank() == 4 && weight.numel() > 0 && weight.dtype() != DType::f64 && x.size(1) % weight.size(1) == 0 &&
              weight.size(0) % (x.size(1) / weight.size(1)) == 0 && weight.size(2) % 2 == 1 && weight.size(3) % 2 == 1,
          "grouped_conv: expected a weight [out, in / groups, odd, odd] for ", x, ", got ", weight);
  const int64_t groups = x.size(1) / weight.size(1);
  if (weight.size(1) == 1 && weight.size(0) == groups) return depthwise_conv(x, weight, bias);
  const Tensor y = (weight.size(2) * weight.size(3) == 1 ? pointwise : group_by_group)(x, weight, groups);
  if (!bias.defined()) return y;
  require(bias.shape() == Dims{y.size(1)}, "grouped_conv: expected a bias of shape [", y.size(1), "], got ", bias);
  return y + bias.to(y.dtype()).reshape({-1, 1, 1});
}

}  // namespace kinema
