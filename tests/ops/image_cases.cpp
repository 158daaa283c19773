// Shuffles, grouped convolution, gates and linear attention.
#include "engine/ops/grouped_conv.h"
#include "engine/ops/linear_attention.h"
#include "engine/ops/rearrange.h"
#include "engine/ops/shuffle.h"
#include "tests/ops/op_case.h"

namespace kinema::testing {
namespace {

Input images(const Dims& shape) { return activation(shape).in_channels_last(); }

Tensor unshuffled(const Tensor& x) {
  return x.unflatten(3, {-1, 2}).unflatten(2, {-1, 2}).permute({0, 1, 3, 5, 2, 4}).flatten(1, 3);
}

Tensor shuffled(const Tensor& x) {
  return x.unflatten(1, {-1, 2, 2}).permute({0, 1, 4, 2, 5, 3}).flatten(4, 5).flatten(2, 3);
}

Tensor mean_to(const Tensor& x, int64_t channels) { return mean(x.unflatten(1, {channels, -1}), {2}); }

Tensor repeat_to(const Tensor& x, int64_t channels) {
  return x.unsqueeze(2).expand({-1, -1, channels / x.size(1), -1, -1}).flatten(1, 2);
}

OpCase down_case(const Dims& x, int64_t out) {
  return {concat("shuffle/down ", label(x), " to ", out),
          {images(x.with(1, out / 4)), images(x)},
          [](const Tensors& in) { return pixel_unshuffle(in[0], in[1]); },
          [=](const Tensors& in) { return unshuffled(in[0]) + mean_to(unshuffled(in[1]), out); }};
}

OpCase up_case(const Dims& x, int64_t out) {
  return {concat("shuffle/up ", label(x), " to ", out),
          {images(x.with(1, 4 * out)), weight(x).in_channels_last()},  // the shortcut is an f32 stream
          [](const Tensors& in) { return pixel_shuffle(in[0], in[1]); },
          [=](const Tensors& in) { return shuffled(in[0] + repeat_to(in[1], 4 * out)); }};
}

OpCase shortcut_case(const Dims& y, const Dims& x, Tensor (*fitted)(const Tensor&)) {
  return {concat("shuffle/shortcut ", label(x), " to ", label(y)),
          {images(y), images(x)},
          [](const Tensors& in) { return add_shortcut(in[0], in[1]); },
          [=](const Tensors& in) { return in[0] + fitted(in[1]); }};
}

/// Each tap is a shifted copy of the padded input, multiplied group by group.
Tensor plain_grouped_conv(const Tensors& in) {
  const Tensor w = in[1].to(in[0].dtype());
  Tensor x = in[0];
  for (int axis : {2, 3}) {
    const Tensor edge = zeros(x.shape().with(axis, w.size(axis) / 2), x.dtype());
    if (edge.numel() > 0) x = cat({edge, x, edge}, axis);
  }
  const int64_t groups = x.size(1) / w.size(1), height = in[0].size(2), width = in[0].size(3);
  std::vector<Tensor> taps;
  for (int64_t i = 0; i < w.size(2); ++i) {
    for (int64_t j = 0; j < w.size(3); ++j) taps.push_back(x.narrow(2, i, height).narrow(3, j, width));
  }
  const Tensor patches = stack(taps, 2).reshape({x.size(0), groups, -1, height * width});
  const Tensor y = matmul(w.reshape({groups, w.size(0) / groups, -1}), patches);
  return y.reshape({x.size(0), -1, height, width}) + in[2].to(y.dtype()).reshape({-1, 1, 1});
}

OpCase grouped_case(const Dims& x, const Dims& filter) {
  return {concat("conv/grouped ", label(x), " by ", label(filter)),
          {images(x), weight(filter).in_channels_last(), weight({filter[0]})},
          [](const Tensors& in) { return grouped_conv(in[0], in[1], in[2]); },
          plain_grouped_conv};
}

OpCase strided_depthwise_case(const Dims& x, const Dims& filter, const Dims& stride) {
  return {concat("conv/depthwise ", label(x), " by ", label(filter), " s", label(stride)),
          grouped_case(x, filter).inputs,
          [=](const Tensors& in) { return depthwise_conv(in[0], in[1], in[2], stride); },
          [=](const Tensors& in) { return every(every(plain_grouped_conv(in), 2, stride[0]), 3, stride[1]); }};
}

OpCase gate_case(const char* name, const Dims& shape, Tensor (*fused)(const Tensor&), Tensor (*gate)(const Tensor&)) {
  const int64_t half = shape[-1] / 2;
  return {concat("pointwise/", name, ' ', label(shape)),
          {activation(shape).around(0, 4)},
          [=](const Tensors& in) { return fused(in[0]); },
          [=](const Tensors& in) { return in[0].narrow(-1, 0, half) * gate(in[0].narrow(-1, half, half)); }};
}

/// By the scores, which the kernels never form. Small heads have queries that are all zero.
OpCase linear_attention_case(const Dims& shape) {
  return {"linear_attention/" + label(shape),
          {activation(shape)},
          [](const Tensors& in) { return relu_linear_attention(in[0]); },
          [](const Tensors& in) {
            const PrecisionScope wide(Precision::fp32);
            const Tensor x = in[0].to(promote(in[0].dtype(), DType::f32)).permute({3, 0, 2, 1, 4});
            const Tensor scores = matmul(relu(x[0]), relu(x[1]).transpose(2, 3));
            return (matmul(scores, x[2]) / (sum(scores, {3}, true) + 1e-15)).transpose(1, 2).to(in[0].dtype());
          }};
}

}  // namespace

void add_image_cases(CaseTable& table) {
  table.test(down_case({2, 6, 4, 10}, 12));
  table.test(down_case({1, 24, 6, 2}, 96));
  table.test(up_case({2, 6, 3, 5}, 3));
  table.test(up_case({1, 40, 2, 3}, 40));
  table.test(down_case({2, 24, 6, 10}, 32));  // several of a GPU's blocks, whose terms straddle their stretches
  table.test(up_case({3, 32, 3, 5}, 24));
  table.test(shortcut_case({3, 7, 10, 11}, {3, 21, 10, 11}, [](const Tensor& x) { return mean_to(x, 7); }));
  table.test(shortcut_case({2, 5, 3, 4}, {2, 35, 3, 4}, [](const Tensor& x) { return mean_to(x, 5); }));
  table.test(shortcut_case({2, 18, 1, 3}, {2, 6, 1, 3}, [](const Tensor& x) { return repeat_to(x, 18); }));
  table.test(shortcut_case({2, 10, 2, 3}, {2, 5, 4, 6}, [](const Tensor& x) { return mean_to(unshuffled(x), 10); }));
  table.test(shortcut_case({2, 5, 4, 2}, {2, 10, 2, 1}, [](const Tensor& x) { return shuffled(repeat_to(x, 20)); }));
  table.test({"shuffle/alone",
              {activation({2, 3, 4, 6})},
              [](const Tensors& in) { return pixel_shuffle(pixel_unshuffle(in[0]) * pixel_unshuffle(in[0])); },
              [](const Tensors& in) { return in[0] * in[0]; }});
  table.test({"shuffle/nearest",
              {images({2, 19, 3, 2})},
              [](const Tensors& in) { return upsample_nearest(in[0]); },
              [](const Tensors& in) { return shuffled(repeat_to(in[0], 76)); }});

  table.test(grouped_case({2, 37, 5, 7}, {37, 1, 3, 3}));
  table.test(grouped_case({3, 16, 2, 1}, {16, 1, 5, 3}));    // smaller than the filter
  table.test(grouped_case({2, 8, 24, 25}, {8, 1, 3, 3}));    // in pieces
  table.test(grouped_case({1, 261, 3, 5}, {261, 1, 1, 3}));  // bands of channels, and a rest
  table.test(strided_depthwise_case({2, 37, 8, 11}, {37, 1, 3, 3}, {2, 2}));
  table.test(strided_depthwise_case({3, 8, 7, 26}, {8, 1, 5, 1}, {1, 3}));
  table.test(strided_depthwise_case({2, 136, 9, 2}, {136, 1, 3, 5}, {4, 7}));  // some pixels are never read
  table.test(grouped_case({2, 15, 3, 4}, {18, 5, 1, 1}));
  table.test(grouped_case({2, 6, 4, 5}, {4, 3, 3, 3}));

  table.test(gate_case("swiglu", {3, 7, 42}, swiglu, silu));
  table.test(gate_case("geglu", {5, 64}, geglu, gelu));
  table.test(gate_case("swiglu", {9, 302}, swiglu, silu));  // several vectors abreast, and a ragged end
  table.test(gate_case("geglu", {9, 302}, geglu, gelu));

  table.test(linear_attention_case({2, 5, 3, 3, 6}));
  table.test(linear_attention_case({1, 70, 2, 3, 32}));
  table.test(linear_attention_case({2, 5, 3, 3, 32}));
  table.test(linear_attention_case({1, 171, 1, 3, 32}));         // a GPU's warps take several tiles
  OpCase no_queries = linear_attention_case({1, 19, 2, 3, 32});  // in the second head, whose totals are then epsilon
  for (Function* function : {&no_queries.op, &no_queries.plain}) {
    *function = [whole = *function](const Tensors& in) {
      return whole({where(equal(arange(6, in[0].device()), 3).reshape({2, 3, 1}), -1, in[0])});
    };
  }
  table.test(no_queries);
  table.test(linear_attention_case({1, 33, 1, 3, 41}));
  table.test(linear_attention_case({2, 40, 2, 3, 3}));

  table.family("shuffle/down NxCxHxW to CHANNELS",
               [](const CaseName& name) { return down_case(name.sizes(0, 4), name.size(1)); });
  table.family("shuffle/up NxCxHxW to CHANNELS",
               [](const CaseName& name) { return up_case(name.sizes(0, 4), name.size(1)); });
  table.family("conv/grouped NxCxHxW by FILTER",
               [](const CaseName& name) { return grouped_case(name.sizes(0, 4), name.sizes(1, 4)); });
  table.family("pointwise/swiglu SHAPE",
               [](const CaseName& name) { return gate_case("swiglu", name.sizes(0), swiglu, silu); });
  table.family("pointwise/geglu SHAPE",
               [](const CaseName& name) { return gate_case("geglu", name.sizes(0), geglu, gelu); });
  table.family("linear_attention/BATCHxPIXELSxHEADSx3xSIZE",
               [](const CaseName& name) { return linear_attention_case(name.sizes(0, 5)); });

  const int64_t n = table.batch();
  table.bench(down_case({n, 256, 32, 32}, 512));
  table.bench(up_case({n, 512, 16, 16}, 256));
  table.bench(grouped_case({n, 4096, 16, 16}, {4096, 1, 3, 3}));
  table.bench(gate_case("swiglu", {n * 256, 4096}, swiglu, silu));
  table.bench(linear_attention_case({n, 1024, 16, 3, 32}));
  table.bench(gate_case("geglu", {n * 8192, 5120}, geglu, gelu));
}

}  // namespace kinema::testing
