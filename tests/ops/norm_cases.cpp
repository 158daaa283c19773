// Norms and losses.
#include "engine/ops/group_norm.h"
#include "engine/ops/qk_norm.h"
#include "tests/ops/op_case.h"

namespace kinema::testing {
namespace {

Tensor activated(const Tensor& x, Activation act) { return act == Activation::relu ? relu(x) : x; }

/// The fused norms round their result to the policy's type.
Tensor as_output(const Tensor& y) { return y.to(product_dtype("plain", {y})); }

Tensor plain_layer_norm(const Tensor& x, Tensor gain, Tensor bias, const LayerNormOptions& options) {
  if (gain.rank() == 2) std::tie(gain, bias) = std::pair(gain.unsqueeze(1), bias.unsqueeze(1));
  const Tensor centred = x - mean(x, {-1}, true);
  const Tensor scale = 1 / sqrt(mean(centred * centred, {-1}, true) + options.epsilon) + options.epsilon_outside;
  return as_output(centred * scale * gain + bias);
}

/// `outside` makes the outer epsilon large enough to see.
OpCase layer_norm_case(const Input& x, bool per_sample, const LayerNormOptions& options,
                       Activation act = Activation::none) {
  const Input affine = weight(per_sample ? Dims{x.shape[0], x.shape[2]} : Dims{x.shape[2]});
  const OpCase c{
      concat("norm/layer ", label(x.shape), per_sample ? " per sample" : "", act == Activation::relu ? " relu" : ""),
      {x, affine, affine},
      [=](const Tensors& in) { return activated(layer_norm(in[0], in[1], in[2], options), act); },
      [=](const Tensors& in) { return activated(plain_layer_norm(in[0], in[1], in[2], options), act); }};
  return act == Activation::relu ? fused(c) : c;
}

/// With a skip, which is an f32 stream, or else with a ReLU.
OpCase rms_norm_case(const Dims& shape, bool skips) {
  const Input affine = weight({shape[-1]});
  return fused({concat("norm/rms ", label(shape), skips ? " skip" : " relu"),
                {activation(shape).around(0.5, 1), affine, affine, weight(shape)},
                [=](const Tensors& x) {
                  const Tensor y = rms_norm(x[0], x[1], x[2]);
                  return skips ? y + x[3] : relu(y);
                },
                [=](const Tensors& x) {
                  const Tensor y = x[0] / sqrt(mean(x[0] * x[0], {-1}, true) + 1e-5) * x[1] + x[2];
                  return skips ? y + x[3] : as_output(relu(y));
                }});
}

/// Of the first half of a projection's heads.
OpCase qk_norm_case(const Dims& shape) {
  const auto heads = [=](const Tensor& x) { return x.narrow(2, 0, shape[2]); };
  const auto table = [=](Device device) {
    return rotary_table(arange(shape[1], device), 1 / (1.0 + arange(shape[3] / 2, device)));
  };
  return {concat("norm/qk ", label(shape)),
          {activation(shape.with(2, 2 * shape[2])), weight({shape[3]})},
          [=](const Tensors& x) { return qk_norm(heads(x[0]), x[1], table(x[0].device())); },
          [=](const Tensors& x) {
            const Tensor y = heads(x[0]) / sqrt(mean(heads(x[0]) * heads(x[0]), {-1}, true) + 1e-6) * x[1];
            const Tensor pairs = y.unflatten(3, {-1, 2}), turns = table(y.device()).reshape({shape[1], 1, -1, 2});
            const Tensor a = pairs.select(-1, 0), b = pairs.select(-1, 1), c = turns.select(-1, 0),
                         s = turns.select(-1, 1);
            return as_output(stack({a * c - b * s, a * s + b * c}, -1).flatten(3));
          }};
}

OpCase group_norm_case(const Input& x, int64_t groups, bool with_silu) {
  const Input affine = weight({x.shape[1]});
  const OpCase c{
      concat("norm/group ", label(x.shape), " in ", groups, with_silu ? " silu" : ""),
      {x.in_channels_last(), affine, affine},
      [=](const Tensors& in) {
        const Tensor y = group_norm(in[0], in[1], in[2], {groups});
        return with_silu ? silu(y) : y;
      },
      [=](const Tensors& in) {
        const Tensor grouped = in[0].reshape({x.shape[0], groups, -1}), centred = grouped - mean(grouped, {2}, true);
        const Tensor z = (centred / sqrt(mean(centred * centred, {2}, true) + 1e-5)).reshape(x.shape);
        const Tensor y = (z.movedim(1, -1) * in[1] + in[2]).movedim(-1, 1);
        return as_output(with_silu ? silu(y) : y);
      }};
  return with_silu ? fused(c) : c;
}

/// The residual stream is f32, and both outputs are used.
OpCase add_layer_norm_case(const Dims& shape, double p) {
  const LayerNormOptions options{0, 1e-5};
  return fused({.name = concat("norm/add_layer ", label(shape), p > 0 ? " dropout" : ""),
                .inputs = {activation(shape), weight(shape), weight({shape[2]}), weight({shape[2]})},
                .op =
                    [=](const Tensors& x) {
                      const Tensor sum = x[1] + dropout(x[0], {p});
                      const Tensor normed = layer_norm(sum, x[2], x[3], options);
                      return 2 * sum - normed;
                    },
                .plain =
                    [=](const Tensors& x) {
                      const Tensor sum = x[1] + x[0] * dropout_factors(x[0], p);
                      return 2 * sum - plain_layer_norm(sum, x[2], x[3], options);
                    },
                .has_dropout = p > 0});
}

OpCase batch_norm_case(const Input& x, bool training, Activation act) {
  const Dims channels{x.shape[1]};
  const OpCase c{
      concat("norm/batch ", label(x.shape), training ? "" : " running", act == Activation::relu ? " relu" : ""),
      {x.in_channels_last(), weight(channels), weight(channels), constant(channels), constant(channels).positive()},
      [=](const Tensors& in) {
        return activated(batch_norm(in[0], in[1], in[2], {training ? Tensor() : in[3], training ? Tensor() : in[4]}).y,
                         act);
      },
      [=](const Tensors& in) {
        const Tensor grid = in[0].movedim(1, -1), rows = grid.flatten(0, -2);
        const Tensor centred = rows - (training ? mean(rows, {0}) : in[3]);
        const Tensor variance = training ? mean(centred * centred, {0}) : in[4];
        return as_output(activated(centred / sqrt(variance + 1e-5) * in[1] + in[2], act))
            .reshape(grid.shape())
            .movedim(-1, 1);
      }};
  return act == Activation::relu ? fused(c) : c;
}

OpCase batch_norm_skip_case(const Dims& shape) {
  return fused({"norm/batch skip " + label(shape),
                {activation(shape), weight({shape[1]}), weight({shape[1]}), weight(shape)},
                [](const Tensors& x) { return batch_norm(x[0], x[1], x[2]).y + x[3]; },
                [](const Tensors& x) {
                  const Tensor centred = x[0] - mean(x[0], {0});
                  return centred / sqrt(mean(centred * centred, {0}) + 1e-5) * x[1] + x[2] + x[3];
                }});
}

OpCase cross_entropy_case(int64_t rows, int64_t classes) {
  return {"loss/cross_entropy " + label({rows, classes}),
          {activation({rows, classes}).around(0, 8), index({rows}, classes)},
          [](const Tensors& x) { return cross_entropy(x[0], x[1]); },
          [=](const Tensors& x) {
            return mean(logsumexp(x[0], 1) - sum(where(equal(x[1].unsqueeze(1), arange(classes)), x[0], 0), {1}));
          }};
}

}  // namespace

void add_norm_cases(CaseTable& table) {
  table.test(group_norm_case(activation({3, 30, 5, 3}), 3, true));
  table.test(group_norm_case(activation({2, 78, 2, 3}), 3, true));  // four of the widest vectors, and a rest
  table.test(group_norm_case(activation({2, 12, 3, 19, 20}).around(2, 1), 4, false));
  table.test(layer_norm_case(activation({2, 19, 37}), false, {}));
  table.test(layer_norm_case(activation({3, 41, 64}).around(4, 1), true, {0, 0.25}));
  table.test(layer_norm_case(activation({1, 5, 1160}), false, {}));
  table.test(layer_norm_case(activation({2, 150, 5}), false, {}, Activation::relu));
  table.test(add_layer_norm_case({2, 9, 21}, 0.25));
  table.test(add_layer_norm_case({2, 17, 512}, 0.25));
  table.test(add_layer_norm_case({1, 3, 531}, 0.25));
  table.test(add_layer_norm_case({2, 9, 40}, 0));
  table.test(add_layer_norm_case({2, 5, 4203}, 0.25));  // wider than a GPU's block holds
  table.test(batch_norm_case(activation({2, 7, 3, 5, 4}).around(4, 1), true, Activation::none));
  table.test(batch_norm_case(activation({2, 48, 3, 9, 11}), true, Activation::relu));
  table.test(batch_norm_case(activation({3, 24, 13}), false, Activation::relu));
  table.test(batch_norm_case(activation({3, 16, 900}).around(4, 1), true, Activation::none));  // in pieces
  table.test(batch_norm_skip_case({45, 21}));
  table.test(rms_norm_case({2, 19, 37}, true));
  table.test(rms_norm_case({3, 2100}, true));
  table.test(rms_norm_case({150, 16}, false));
  table.test(qk_norm_case({2, 5, 3, 10}));
  table.test(qk_norm_case({2, 47, 3, 64}));
  table.test(cross_entropy_case(23, 17));
  table.test(cross_entropy_case(9, 1032));
  table.test({"loss/mse",
              {activation({3, 5, 31}), weight({3, 5, 31})},
              [](const Tensors& x) { return mse_loss(x[0], x[1]); },
              {},
              [](const Tensors& x) { return mean((x[0] - x[1]) * (x[0] - x[1])); }});

  const auto activation_of = [](const CaseName& name) {
    return name.has("relu") ? Activation::relu : Activation::none;
  };
  table.family("norm/layer BATCHxROWSxWIDTH [per sample] [relu]", [=](const CaseName& name) {
    return layer_norm_case(activation(name.sizes(0, 3)), name.has("per"), {}, activation_of(name));
  });
  table.family("norm/add_layer BATCHxROWSxWIDTH [dropout]", [](const CaseName& name) {
    return add_layer_norm_case(name.sizes(0, 3), name.has("dropout") ? 0.25 : 0);
  });
  table.family("norm/batch NxCxSIZES [running] [relu]", [=](const CaseName& name) {
    require(name.sizes(0).size() > 1, "there are no channels");
    return batch_norm_case(activation(name.sizes(0)), !name.has("running"), activation_of(name));
  });
  table.family("norm/group NxCxSIZES in GROUPS [silu]", [](const CaseName& name) {
    require(name.sizes(0).size() > 1, "there are no channels");
    return group_norm_case(activation(name.sizes(0)), name.size(1), name.has("silu"));
  });
  table.family("norm/rms SHAPE skip | relu",
               [](const CaseName& name) { return rms_norm_case(name.sizes(0), name.has("skip")); });
  table.family("loss/cross_entropy ROWSxCLASSES",
               [](const CaseName& name) { return cross_entropy_case(name.sizes(0, 2)[0], name.sizes(0)[1]); });

  const int64_t n = table.batch();
  table.bench(layer_norm_case(activation({n, 8192, 512}), false, {0, 1e-5}));
  table.bench(batch_norm_case(activation({n, 240, 8, 32, 32}), true, Activation::relu));
  table.bench(rms_norm_case({n, 4096, 256}, true));
  table.bench(qk_norm_case({n * 4, 1024, 12, 64}));
  table.bench(group_norm_case(activation({n * 16, 320, 32, 32}), 32, true));
  table.bench(cross_entropy_case(n * 8192, 1024));
  table.bench(table.named("norm/layer " + label({n * 16, 120, 1024})));
}

}  // namespace kinema::testing
