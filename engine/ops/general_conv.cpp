#include "engine/ops/general_conv.h"

#include <algorithm>

#include "engine/core/layout.h"
#include "engine/ops/grouped_conv.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/rearrange.h"

namespace kinema {
namespace {

Tensor padded_if_needed(const Tensor& x, const Dims& before, const Dims& after) {
  const Dims none = Dims::filled(before.size(), 0);
  return before == none && after == none ? x : pad(x, before, after);
}

/// How many places the window has along axis i, with a stride of 1.
int64_t places(const Tensor& x, const Tensor& weight, const GeneralConvOptions& options, int i) {
  const Window& w = options.window;
  const int64_t count =
      x.size(i + 2) + w.padding[i] + w.padding_end[i] - (weight.size(i + 2) - 1) * options.dilation[i];
  require(count > 0, "conv: the kernel of ", weight, " is larger than the padded input ", x);
  return count;
}

/// With zeros between its taps.
Tensor spaced(Tensor weight, const Dims& dilation) {
  for (int i = 0; i < dilation.size(); ++i) {
    const Tensor gaps = pad(weight.movedim(i + 2, -1).unsqueeze(-1), {0}, {dilation[i] - 1}).flatten(-2);
    weight = gaps.narrow(-1, 0, gaps.size(-1) - dilation[i] + 1).movedim(-1, i + 2);
  }
  return weight;
}

/// Positions that are equal modulo the dilation meet only each other, so each such lattice is a sample of an undilated
/// convolution.
Tensor lattice_by_lattice(const Tensor& x, const Tensor& weight, const GeneralConvOptions& options) {
  const int axes = x.rank() - 2;
  const Dims& dilation = options.dilation;
  GeneralConvOptions inner = options;
  inner.dilation = Dims::filled(axes, 1);
  Dims before, after, split{x.size(0)}, order{0};
  for (int i = 0; i < axes; ++i) {
    before.push_back(options.window.padding[i] % dilation[i]);
    const int64_t length = ceil_div(x.size(i + 2) + before[i], dilation[i]);
    after.push_back(length * dilation[i] - x.size(i + 2) - before[i]);
    split.push_back(length);
    split.push_back(dilation[i]);
    order.push_back(2 * i + 2);
    if (dilation[i] == 1) continue;
    inner.window.stride[i] = 1;
    inner.window.padding[i] /= dilation[i];
    inner.window.padding_end[i] = ceil_div(places(x, weight, options, i), dilation[i]) + weight.size(i + 2) - 1 -
                                  length - inner.window.padding[i];
  }
  split.push_back(x.size(1));
  for (int i = 0; i <= axes; ++i) order.push_back(2 * i + 1);

  const Tensor lattices = padded_if_needed(x, before, after).movedim(1, -1).reshape(split).permute(order);
  const Tensor results = general_conv(lattices.flatten(0, axes).movedim(-1, 1), weight, inner).movedim(1, -1);
  Tensor y = results.unflatten(0, lattices.shape().slice(0, axes + 1)).permute(inverse_permutation(order)).contiguous();
  for (int i = 0; i < axes; ++i) {
    y = y.flatten(i + 1, i + 2);
    if (dilation[i] > 1) y = every(y.narrow(i + 1, 0, places(x, weight, options, i)), i + 1, options.window.stride[i]);
  }
  return y.movedim(-1, 1);
}

/// By the kernel whose filters are odd and whose padding keeps the size. The wanted windows are picked from its result.
Tensor depthwise(const Tensor& x, const Tensor& weight, const GeneralConvOptions& options) {
  const int axes = x.rank() - 2;
  Dims stride, spare_taps, before, after, first, counts;
  for (int i = 0; i < axes; ++i) {
    const int64_t half = weight.size(i + 2) / 2, padding = options.window.padding[i];
    stride.push_back(std::min(options.window.stride[i], places(x, weight, options, i)));
    spare_taps.push_back(1 - weight.size(i + 2) % 2);
    first.push_back(ceil_div(std::max<int64_t>(half - padding, 0), stride[i]));
    counts.push_back(ceil_div(places(x, weight, options, i), stride[i]));
    before.push_back(first[i] * stride[i] + padding - half);
    after.push_back(std::max<int64_t>((first[i] + counts[i] - 1) * stride[i] + 1 - before[i] - x.size(i + 2), 0));
  }
  const auto image = [&](const Tensor& t) { return axes == 1 ? t.unsqueeze(2) : t; };
  const int64_t copies = weight.size(0) / x.size(1);
  const Tensor inputs = copies == 1 ? x : repeat_interleave(x.movedim(1, -1), -1, copies).movedim(-1, 1);
  Tensor y = depthwise_conv(image(padded_if_needed(inputs, before, after)),
                            image(padded_if_needed(weight, Dims::filled(axes, 0), spare_taps)), options.bias,
                            {axes == 1 ? 1 : stride[0], stride[-1]});
  if (axes == 1) y = y.squeeze(2);
  for (int i = 0; i < axes; ++i) y = y.narrow(i + 2, first[i], counts[i]);
  return y;
}

/// Groups too narrow for a vector or a tile are joined into blocks, with zeros between them.
Tensor block_by_block(const Tensor& x, const Tensor& weight, const GeneralConvOptions& options) {
  constexpr int64_t kBlockChannels = 32;
  const int64_t groups = options.groups;
  int64_t joined = std::clamp<int64_t>(kBlockChannels / weight.size(1), 1, groups);
  while (groups % joined != 0) --joined;
  const int64_t blocks = groups / joined;

  Tensor filters = weight;
  if (joined > 1) {
    const Tensor taps = weight.movedim(1, -1), is_own = eye(joined, joined, x.device()).reshape({joined, 1, joined, 1});
    filters = where(is_own, taps.reshape({blocks, joined, -1, 1, weight.size(1)}), 0)
                  .reshape(taps.shape().with(-1, joined * weight.size(1)))
                  .movedim(-1, 1);
  }
  const auto part = [&](const Tensor& t, int axis, int64_t block) {
    return t.defined() ? t.narrow(axis, block * (t.size(axis) / blocks), t.size(axis) / blocks) : t;
  };
  std::vector<Tensor> results;
  for (int64_t block = 0; block < blocks; ++block) {
    results.push_back((options.transposed ? conv_transpose : conv)(part(x, 1, block), part(filters, 0, block),
                                                                   {part(options.bias, 0, block), options.window}));
  }
  return blocks == 1 ? results[0] : cat(results, 1);
}

}  // namespace

Tensor general_conv(const Tensor& x, const Tensor& weight, const GeneralConvOptions& options) {
  const int axes = x.rank() - 2;
  const int64_t groups = options.groups;
  const Window& window = options.window;
  require(axes >= 1 && axes <= 3 && weight.rank() == x.rank() && weight.numel() > 0, "conv: the weight ", weight,
          " does not have the axes of the input ", x);
  require(groups > 0 && weight.size(0) % groups == 0 &&
              x.size(1) == (options.transposed ? weight.size(0) : weight.size(1) * groups),
          "conv: the input ", x, " and the weight ", weight, " do not make ", groups, " groups");
  const int64_t outputs = options.transposed ? weight.size(1) * groups : weight.size(0);
  require(!options.bias.defined() || options.bias.shape() == Dims{outputs}, "conv: expected a bias of shape [", outputs,
          "], got ", options.bias);
  require(window.stride.size() == axes && window.padding.size() == axes && window.padding_end.size() == axes &&
              options.dilation.size() == axes,
          "conv: expected a stride, paddings and a dilation for each of ", axes, " axes");
  for (int i = 0; i < axes; ++i) {
    require(window.stride[i] > 0 && options.dilation[i] > 0 && window.padding[i] >= 0, "conv: the stride ",
            window.stride, " and dilation ", options.dilation, " must be positive, and the padding not negative");
  }

  if (options.dilation.product() > 1) {
    // For so little work, multiplying by zeros costs less than gathering the lattices.
    constexpr int64_t kLittle = 1 << 22;
    const int64_t work = x.numel() / x.size(1) * weight.numel() * options.dilation.product();
    if (!options.transposed && work > kLittle) return lattice_by_lattice(x, weight, options);
    return block_by_block(x, spaced(weight, options.dilation), options);
  }
  const bool is_depthwise = groups > 1 && weight.size(1) == 1 && !options.transposed && axes < 3 && x.numel() > 0;
  return is_depthwise ? depthwise(x, weight, options) : block_by_block(x, weight, options);
}

}  // namespace kinema
