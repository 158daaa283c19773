// Convolution and pooling, defined by gathering each window.
#include "tests/ops/op_case.h"

namespace kinema::testing {
namespace {

/// Picks positions of `axis`; those outside it give `fill`.
Tensor pick(const Tensor& x, int axis, std::vector<int64_t> positions, double fill) {
  for (int64_t& position : positions) position = position >= 0 && position < x.size(axis) ? position : x.size(axis);
  const Tensor extended = cat({x, full(x.shape().with(axis, 1), fill, x.dtype())}, axis);
  return index_select(extended, axis, from_vector(positions));
}

/// [batch, channels, sizes...] to [batch, outputs..., channels, taps]. `source(axis, output, tap)` is an input
/// position.
Tensor windows(Tensor x, const Dims& kernel, const Dims& outputs, double fill,
               const std::function<int64_t(int, int64_t, int64_t)>& source) {
  Dims order{0};
  for (int axis = 0; axis < kernel.size(); ++axis) {
    std::vector<int64_t> positions;
    for (int64_t o = 0; o < outputs[axis]; ++o) {
      for (int64_t k = 0; k < kernel[axis]; ++k) positions.push_back(source(axis, o, k));
    }
    x = pick(x, 2 + 2 * axis, positions, fill).unflatten(2 + 2 * axis, {outputs[axis], kernel[axis]});
    order.push_back(2 + 2 * axis);
  }
  order.push_back(1);
  for (int axis = 0; axis < kernel.size(); ++axis) order.push_back(3 + 2 * axis);
  return x.permute(order).flatten(2 + kernel.size());
}

Tensor sliding_windows(const Tensor& x, const Dims& kernel, const Window& w, double fill) {
  Dims outputs;
  for (int i = 0; i < kernel.size(); ++i)
    outputs.push_back((x.size(2 + i) + w.padding[i] + w.padding_end[i] - kernel[i]) / w.stride[i] + 1);
  return windows(x, kernel, outputs, fill,
                 [&](int i, int64_t o, int64_t k) { return o * w.stride[i] + k - w.padding[i]; });
}

Tensor transposed_windows(const Tensor& x, const Dims& kernel, const Window& w) {
  Dims outputs;
  for (int i = 0; i < kernel.size(); ++i)
    outputs.push_back((x.size(2 + i) - 1) * w.stride[i] + kernel[i] - w.padding[i] - w.padding_end[i]);
  return windows(x, kernel, outputs, 0, [&](int i, int64_t o, int64_t k) {
    const int64_t reach = o + w.padding[i] - k;
    return reach % w.stride[i] == 0 ? reach / w.stride[i] : -1;
  });
}

struct ConvShape {
  Dims input;
  int64_t out_channels;
  Dims kernel;
  Window window;  ///< every list spelt out
  bool transposed = false;
  Activation act = Activation::none;
};

OpCase conv_case(const ConvShape& s) {
  Dims filter = s.kernel;
  filter.insert(0, s.transposed ? s.out_channels : s.input[1]);
  filter.insert(0, s.transposed ? s.input[1] : s.out_channels);
  const OpCase c{concat("conv/", s.transposed ? "transposed " : "", label(s.input), " to ", s.out_channels, " k",
                        label(s.kernel), " s", label(s.window.stride), s.act == Activation::relu ? " relu" : ""),
                 {activation(s.input).in_channels_last(), weight(filter).in_channels_last(), weight({s.out_channels})},
                 [s](const Tensors& x) {
                   const Tensor y = (s.transposed ? conv_transpose : conv)(x[0], x[1], {x[2], s.window});
                   return s.act == Activation::relu ? relu(y) : y;
                 },
                 [s](const Tensors& x) {
                   const DType dtype = x[0].dtype();
                   const Tensor patches = s.transposed ? transposed_windows(x[0], s.kernel, s.window)
                                                       : sliding_windows(x[0], s.kernel, s.window, 0);
                   const Tensor matrix =
                       (s.transposed ? x[1].transpose(0, 1) : x[1]).to(dtype).flatten(1).transpose(0, 1);
                   const Tensor y = (matmul(patches.flatten(-2), matrix) + x[2].to(dtype)).movedim(-1, 1);
                   return s.act == Activation::relu ? relu(y) : y;
                 }};
  return s.act == Activation::relu ? fused(c) : c;
}

/// The input is also the residual.
OpCase residual_case(const Dims& input, int64_t side) {
  const Dims padding{side / 2, side / 2};
  OpCase c = conv_case({input, input[1], {side, side}, {{1, 1}, padding, padding}});
  c.name += " residual";
  c.op = [=](const Tensors& x) { return conv(x[0], x[1], {.bias = x[2], .window = {{1}, padding}}) + x[0]; };
  c.plain = [plain = c.plain](const Tensors& x) { return plain(x) + x[0]; };
  return fused(c);
}

OpCase pool_case(const Dims& input, const Dims& kernel, const Window& window) {
  return {concat("resample/max_pool ", label(input), " k", label(kernel)),
          {activation(input).in_channels_last()},
          [=](const Tensors& x) { return max_pool(x[0], kernel, window); },
          [=](const Tensors& x) {
            const Tensor patches = sliding_windows(x[0], kernel, window, -100);
            const Tensor first_largest = equal(argmax(patches, -1, true), arange(kernel.product()));
            return sum(where(first_largest, patches, 0), {-1}).movedim(-1, 1);
          }};
}

}  // namespace

void add_conv_cases(CaseTable& table) {
  const Dims one{1, 1, 1}, two{2, 2, 2}, three{3, 3, 3}, four{4, 4, 4}, none{0, 0, 0};
  const Window same{one, one, one}, halving{two, one, one}, halving_space{{1, 2, 2}, {2, 1, 1}, one};
  const Window doubling_space{{1, 2, 2}, one, {2, 1, 1}};
  table.test(residual_case({2, 11, 5, 6}, 3));
  table.test(residual_case({2, 16, 3, 4}, 1));
  for (const ConvShape& shape : std::initializer_list<ConvShape>{
           {{2, 5, 3, 4, 5}, 7, three, same},
           {{1, 40, 3, 7, 7}, 136, three, same},
           {{2, 3, 4, 6, 10}, 24, four, halving, false, Activation::relu},
           {{1, 16, 3, 6, 4}, 8, four, halving_space},
           {{2, 16, 1, 6, 10}, 24, three, {{1, 2, 2}, one, {1, 0, 0}}},
           {{2, 8, 2, 4, 6}, 9, one, {two, none, {-1, -1, -1}}},
           {{2, 9, 2, 3, 5}, 11, one, {one, none, none}},
           {{1, 3, 2, 8, 12}, 6, {7, 7, 7}, {two, three, two}},
           {{3, 8, 21, 19}, 16, {3, 3}, {{1, 1}, {1, 1}, {1, 1}}},
           {{2, 3, 9, 8}, 24, {3, 3}, {{1, 1}, {1, 1}, {1, 1}}, false, Activation::relu},  // writes more than it reads
           {{2, 3, 9, 8}, 72, {3, 3}, {{1, 1}, {1, 1}, {1, 1}}, false, Activation::relu},  // unfolded, in 16 bits
           {{2, 3, 4, 6, 6}, 200, four, halving},
           {{1, 72, 2, 2, 3}, 2, {2, 3, 4}, {{1, 2, 2}, {0, 1, 1}, {0, 0, 1}}, true},
           {{3, 6, 29}, 10, {5}, {{3}, {1}, {4}}},
           {{2, 1, 103}, 20, {15}, {{5}, {7}, {7}}},
           {{1, 32, 4, 2, 2}, 5, four, halving},                                 // narrower than the filter
           {{2, 9, 4, 1}, 20, {2, 4}, {{1, 3}, {3, 3}, {2, 3}}},                 // windows wholly in the padding
           {{1, 17, 3, 5, 5}, 12, three, {{2, 1, 2}, {1, 1, 0}, {1, 1, 1}}},     // taps that the stride does not divide
           {{1, 72, 2, 6, 5}, 8, {1, 3, 4}, {{2, 2, 2}, {0, 1, 1}, {0, 1, 2}}},  // phases apart, some without taps
           {{1, 8, 1, 3, 3}, 8, one, {{3, 1, 1}, {1, 0, 0}, {1, 0, 0}}},         // no tap meets the input
           {{8, 4, 16, 16}, 8, {1, 1}, {{2, 2}, {0, 0}, {0, 0}}},                // oneDNN's issue 6035
           {{2, 24, 2, 3, 5}, 3, four, halving, true},
           {{1, 8, 2, 3, 3}, 70, four, halving, true},
           {{1, 16, 3, 3, 4}, 24, four, doubling_space, true, Activation::relu},
           {{2, 7, 9}, 5, {2}, {{3}, {0}, {0}}, true},
       }) {
    table.test(conv_case(shape));
  }
  // Wide enough for Winograd's method on the CPU.
  const Window same_image{{1, 1}, {1, 1}, {1, 1}};
  table.test(residual_case({1, 64, 8, 8}, 3));
  for (const ConvShape& shape : std::initializer_list<ConvShape>{
           {{2, 80, 7, 11}, 48, {3, 3}, same_image, false, Activation::relu},
           {{9, 32, 16, 16}, 16, {3, 3}, same_image},              // several blocks of tiles
           {{1, 32, 9, 4}, 48, {3, 3}, {{1, 1}, {0, 3}, {0, 2}}},  // padding from none to wider than the filter
           {{1, 32, 6, 8}, 32, {3, 3}, {{1, 1}, {0, 1}, {0, 1}}, true},
           {{2, 48, 1, 8, 4}, 64, three, same},  // one slice of the filter
           {{2, 16, 8, 4, 7}, 32, three, {one, {0, 1, 2}, one}},
           {{131, 16, 3, 3, 4}, 16, three, same},  // several runs of slabs
       }) {
    table.test(conv_case(shape));
  }
  // Wide enough for Hopper's kernels.
  table.test(residual_case({1, 88, 5, 6}, 3));
  for (const ConvShape& shape : std::initializer_list<ConvShape>{
           {{3, 48, 3, 5, 4}, 132, {2, 3, 2}, {one, {1, 1, 0}, {0, 1, 1}}, false, Activation::relu},
           {{2, 93, 3, 6, 9}, 90, {2, 1, 3}, {{1, 2, 3}, {1, 0, 2}, {0, -1, 1}}},  // phases apart, some without taps
           {{1, 48, 2, 3, 5}, 24, four, {{1, 2, 2}, one, {2, 1, 1}}, true},        // phases together
           {{2, 136, 1, 4, 5}, 48, three, same, true},
           {{2, 48, 1030}, 72, {2}, {{1}, {1}, {0}}},  // blocks share the windows
           {{1, 48, 20}, 72, {18}, {{1}, {17}, {0}}},  // more padding than a tensor copy can add
       }) {
    table.test(conv_case(shape));
  }
  table.test(pool_case({2, 5, 3, 7, 9}, three, {{1, 2, 2}, one, one}));
  table.test(pool_case({1, 24, 5, 6, 7}, two, {two, none, {1, 0, 1}}));

  for (const char* form : {"conv/NxCxSIZES to CHANNELS kKERNEL sSTRIDE [relu]",
                           "conv/transposed NxCxSIZES to CHANNELS kKERNEL sSTRIDE [relu]"}) {
    table.family(form, [](const CaseName& name) {
      const Dims& kernel = name.sizes(2);
      Window window{name.sizes(3, kernel.size()), {}, {}};
      for (int i = 0; i < kernel.size(); ++i) {  // so that only the stride changes the size
        const int64_t padding = std::max<int64_t>(kernel[i] - window.stride[i], 0);
        window.padding.push_back(padding / 2);
        window.padding_end.push_back(padding - padding / 2);
      }
      return conv_case({name.sizes(0, kernel.size() + 2), name.size(1), kernel, window, name.has("transposed"),
                        name.has("relu") ? Activation::relu : Activation::none});
    });
  }
  table.test(pool_case({2, 24, 7, 5}, {3, 3}, {{2, 1}, {1, 2}, {1, 1}}));  // whole packs, padded at the start

  table.family("resample/max_pool NxCxSIZES kKERNEL", [](const CaseName& name) {
    Window window{{}, {}, {}};
    for (int64_t side : name.sizes(1)) {
      window.stride.push_back(std::min<int64_t>(side, 2));
      window.padding.push_back(0);
      window.padding_end.push_back(std::max<int64_t>(side - 2, 0));
    }
    return pool_case(name.sizes(0, name.sizes(1).size() + 2), name.sizes(1), window);
  });

  const int64_t n = table.batch();
  table.bench(conv_case({{n, 240, 8, 32, 32}, 128, three, same}));
  table.bench(conv_case({{n, 256, 8, 32, 32}, 240, three, same}));
  table.bench(conv_case({{n, 3, 16, 64, 64}, 240, four, halving, false, Activation::relu}));
  table.bench(conv_case({{n, 240, 8, 32, 32}, 3, four, halving, true}));
  table.bench(conv_case({{n, 576, 1, 16, 16}, 576, three, same}));
  table.bench(conv_case({{4 * n, 512, 16, 16}, 512, {3, 3}, same_image}));
  table.bench(conv_case({{4 * n, 256, 32, 32}, 256, {3, 3}, same_image}));
  table.bench(pool_case({n, 64, 8, 112, 112}, {1, 3, 3}, {{1, 2, 2}, none, {0, 1, 1}}));
}

}  // namespace kinema::testing
