// Convolution: by Winograd's method where that suits, and otherwise by oneDNN, on problems that are first recast into
// forms that it runs well.
#include <utility>

#include "kernels/common/onednn.h"
#include "kernels/conv/conv.h"
#include "kernels/conv/cpu_winograd.h"
#include "kernels/gemm/cpu.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

View narrowed(View view, int axis, int64_t first, int64_t count) {
  view.data = address(view, first * view.stride(axis));
  view.sizes[axis] = count;
  return view;
}

View native(const Context& context, const View& view) {
  return onednn::supports(view.dtype) ? view : widen(context, view);
}

View zeros(const Context& context, DType dtype, const Dims& sizes) {
  const View view = context.scratch(dtype, sizes);
  std::memset(view.data, 0, view.numel() * size_of(dtype));
  return view;
}

/// A convolution without the taps that meet only padding: a 3x3x3 filter on one frame is its middle slice.
struct Trimmed {
  View filter;
  ConvGeometry geometry;
  std::array<int64_t, 3> span;  ///< from the start of the first window to the end of the last
  /// The axes with a window wholly in the padding, or a stride of unread input. oneDNN 2.6 mishandles the first and
  /// refuses the second.
  std::array<bool, 3> irregular;

  Trimmed(const View& x, const View& y, const View& whole_filter, const ConvGeometry& whole)
      : filter(whole_filter), geometry(whole) {
    for (int axis = 0; axis < 3; ++axis) {
      int& padding = geometry.padding[axis];
      const int64_t size = x.size(axis + 1), travel = (y.size(axis + 1) - 1) * geometry.stride[axis];
      const int64_t first = std::max<int64_t>(0, padding - travel),
                    end = std::min(filter.size(axis + 1), padding + size);
      if (travel == 0) geometry.stride[axis] = 1;
      if (first < end) {
        filter = narrowed(filter, axis + 1, first, end - first);
        padding -= static_cast<int>(first);
      }
      const int64_t taps = filter.size(axis + 1);
      span[axis] = travel + taps;
      const int64_t far_padding = span[axis] - padding - size;
      irregular[axis] = padding >= taps || far_padding >= taps || far_padding <= -geometry.stride[axis];
    }
  }

  bool regular() const { return !irregular[0] && !irregular[1] && !irregular[2]; }

  /// x as oneDNN can take it. Along the irregular axes it is cut to the span, and the padding moves into the data.
  View take_input(const Context& context, const View& x) {
    if (regular()) return native(context, x);
    Dims sizes = x.sizes;
    for (int axis = 0; axis < 3; ++axis) {
      if (irregular[axis]) sizes[axis + 1] = span[axis];
    }
    const View padded = zeros(context, onednn::supports(x.dtype) ? x.dtype : DType::f32, sizes);
    View to = padded, from = x;
    for (int axis = 0; axis < 3; ++axis) {
      if (!irregular[axis]) continue;
      const int64_t padding = std::min<int64_t>(std::exchange(geometry.padding[axis], 0), span[axis]);
      from.sizes[axis + 1] = std::min(x.size(axis + 1), span[axis] - padding);
      to = narrowed(to, axis + 1, padding, from.size(axis + 1));
    }
    if (from.numel() > 0) copy(to, from);
    return padded;
  }
};

/// out = epilogue(product). Along each axis, position p is phase (p + padding) % stride of the product's position
/// (p + padding) / stride, and the product's channels are [phases..., out's channels].
void finish(const View& out, const View& product, const Epilogue& epilogue, const ConvGeometry& phases = {}) {
  const int64_t depth = out.size(1), height = out.size(2), width = out.size(3), channels = out.size(4);
  const std::array<int, 3> stride = phases.stride, padding = phases.padding;
  parallel_for(out.size(0) * depth * height, 2 * width * channels, [&](int64_t begin, int64_t end) HWY_ATTR {
    const Span to = out, addend = epilogue.addend;
    const float* bias = epilogue.bias.as<float>();
    const bool rectify = epilogue.activation == Activation::relu;
    for (int64_t line = begin; line < end; ++line) {
      const int64_t d = line / height % depth + padding[0], h = line % height + padding[1];
      const float* cell = product.as<float>() + line / height / depth * product.stride(0) +
                          d / stride[0] * product.stride(1) + h / stride[1] * product.stride(2) +
                          padding[2] / stride[2] * product.stride(3) +
                          (d % stride[0] * stride[1] + h % stride[1]) * stride[2] * channels;
      const int64_t cell_stride = product.stride(3);
      for (int64_t w = 0, phase = padding[2] % stride[2]; w < width; ++w) {
        const int64_t at = (line * width + w) * channels;
        for_each_vector(channels, [&](int64_t i, int count) KINEMA_INLINE {
          Floats value = load(cell + phase * channels + i, count);
          if (bias != nullptr) value += load(bias + i, count);
          if (addend) value += addend.load(at + i, count);
          to.store(at + i, rectify ? relu(value) : value, count);
        });
        if (++phase == stride[2]) phase = 0, cell += cell_stride;
      }
    }
  });
}

/// Also takes an f32 `y` for inputs of another type.
void conv_forward(const Context& context, const ConvForward& call) {
  Trimmed live(call.x, call.y, call.filter, call.geometry);
  if (winograd::suits(call.x, call.y, live.filter, live.geometry)) {
    return winograd::run(context, ConvForward{call.y, call.x, live.filter, live.geometry, call.epilogue});
  }
  const View x = live.take_input(context, call.x);
  const View y = onednn::supports(call.y.dtype) ? call.y : context.scratch(DType::f32, call.y.sizes);
  if (call.epilogue.addend && call.epilogue.addend.data != y.data) copy(y, call.epilogue.addend);
  onednn::run(context, ConvForward{y, x, native(context, live.filter), live.geometry, call.epilogue});
  if (y.data != call.y.data) copy(call.y, y);
}

/// The data gradient as a forward convolution of stride 1 with one set of output channels for each phase of the
/// stride. Vectors run along the output channels, so for an image 24 lanes work where 3 would.
void gradient_by_phases(const Context& context, const ConvDataGradient& call) {
  const View& filter = call.filter;
  const std::array<int, 3>& stride = call.geometry.stride;
  const int64_t channels = filter.size(4), all_channels = channels * stride[0] * stride[1] * stride[2];
  Dims sizes = call.dx.sizes.with(4, all_channels), taps{all_channels, 0, 0, 0, filter.size(0)};
  ConvGeometry forward, phases = call.geometry;
  for (int axis = 0; axis < 3; ++axis) {
    taps[axis + 1] = ceil_div(filter.size(axis + 1), stride[axis]);
    const auto most = static_cast<int>(taps[axis + 1] - 1),
               skipped = std::min(phases.padding[axis] / stride[axis], most);
    forward.padding[axis] = most - skipped;
    phases.padding[axis] -= skipped * stride[axis];
    sizes[axis + 1] = ceil_div(sizes[axis + 1] + phases.padding[axis], stride[axis]);
  }

  // Tap k serves phase k % stride, and the taps of a phase run backwards.
  const View dealt = zeros(context, filter.dtype, taps);
  for (int64_t tap = 0; tap < filter.sizes.slice(1, 4).product(); ++tap) {
    const int64_t k[] = {tap / filter.size(3) / filter.size(2), tap / filter.size(3) % filter.size(2),
                         tap % filter.size(3)};
    int64_t phase = 0, offset = 0;
    for (int axis = 0; axis < 3; ++axis) {
      phase = phase * stride[axis] + k[axis] % stride[axis];
      offset += (taps[axis + 1] - 1 - k[axis] / stride[axis]) * dealt.stride(axis + 1);
    }
    const Dims matrix{channels, filter.size(0)};
    copy({address(dealt, phase * channels * dealt.stride(0) + offset), filter.dtype, matrix, {dealt.stride(0), 1}},
         {address(filter, tap * channels), filter.dtype, matrix, {1, filter.stride(0)}});
  }

  if (all_channels == channels && sizes == call.dx.sizes) {
    return conv_forward(context, {call.dx, call.dy, dealt, forward, call.epilogue});
  }
  const View product = context.scratch(DType::f32, sizes);
  conv_forward(context, {product, call.dy, dealt, forward});
  finish(call.dx, product, call.epilogue, phases);
}

void conv_data_gradient(const Context& context, const ConvDataGradient& call) {
  const Trimmed live(call.dx, call.dy, call.filter, call.geometry);
  const Epilogue& epilogue = call.epilogue;
  if (winograd::suits(call.dx, call.dy, live.filter, live.geometry)) {
    return winograd::run(context, ConvDataGradient{call.dx, call.dy, live.filter, live.geometry, epilogue});
  }
  const bool plain = !epilogue.bias && !epilogue.addend && epilogue.activation == Activation::none;
  // An epilogue needs the product in f32, which oneDNN's bf16 gradient cannot give.
  const bool needs_f32 = !plain && call.dx.dtype == DType::bf16 && onednn::has_bf16();
  constexpr int64_t kFewChannels = 8;
  if (call.dx.size(4) <= kFewChannels || !live.regular() || needs_f32) return gradient_by_phases(context, call);

  const bool in_place = onednn::supports(call.dx.dtype) && epilogue.addend.data != call.dx.data;
  const View product = in_place ? call.dx : context.scratch(DType::f32, call.dx.sizes);
  onednn::run(context,
              ConvDataGradient{product, native(context, call.dy), native(context, live.filter), live.geometry});
  if (!plain || !in_place) finish(call.dx, product, epilogue);
}

/// Along a line, the windows of a sequence are the overlapping rows of a matrix, so the gradient is a plain product.
/// oneDNN 2.6 is over ten times slower there.
void filter_gradient_along_a_line(const Context& context, const ConvFilterGradient& call, Trimmed live) {
  // Each sequence is padded to whole strides, so that the rows run on through the batch. The extra ones meet zeros.
  const int64_t stride = live.geometry.stride[2], rows = ceil_div(live.span[2], stride), positions = call.dy.size(3);
  live.irregular = {false, false, true};
  live.span[2] = rows * stride;
  const View x = live.take_input(context, call.x), dy = zeros(context, x.dtype, call.dy.sizes.with(3, rows));
  copy(narrowed(dy, 3, 0, positions), call.dy);

  const int64_t outputs = dy.size(4), depth = (x.size(0) - 1) * rows + positions,
                window = live.filter.size(3) * x.size(4);
  const View sums = dense_view(live.filter.data, DType::f32, {1, outputs, window});
  const View upstream{dy.data, dy.dtype, {1, outputs, depth}, {0, 1, outputs}};
  const View windows{x.data, x.dtype, {1, depth, window}, {0, stride * x.size(4), 1}};
  gemm_in_blocks(context, {sums, upstream, windows, {.addend = call.accumulate ? sums : View()}});
}

void conv_filter_gradient(const Context& context, const ConvFilterGradient& call) {
  Trimmed live(call.x, call.dy, call.dfilter, call.geometry);
  if (!call.accumulate && live.filter.sizes != call.dfilter.sizes) {
    std::fill_n(call.dfilter.as<float>(), call.dfilter.numel(), 0.0F);
  }
  if (winograd::suits(call.x, call.dy, live.filter, live.geometry)) {
    return winograd::run(context, ConvFilterGradient{live.filter, call.x, call.dy, live.geometry, call.accumulate});
  }
  const bool is_line = call.x.sizes.slice(1, 3).product() * call.dy.sizes.slice(1, 3).product() *
                           call.dfilter.sizes.slice(1, 3).product() ==
                       1;
  if (is_line && live.filter.sizes == call.dfilter.sizes && !live.irregular[0] && !live.irregular[1])
    return filter_gradient_along_a_line(context, call, live);
  // oneDNN 2.6 sums the wrong taps for padding with a stride in depth, and for inputs narrower than the filter.
  for (int axis = 0; axis < 3; ++axis) {
    live.irregular[axis] |= axis == 0 && live.geometry.stride[0] > 1;
    live.irregular[axis] |= call.x.size(axis + 1) < live.filter.size(axis + 1);
  }
  const View x = live.take_input(context, call.x);
  const View gradient = call.accumulate ? context.scratch(DType::f32, live.filter.sizes) : live.filter;
  onednn::run(context, ConvFilterGradient{gradient, x, native(context, call.dy), live.geometry});
  if (call.accumulate) copy(live.filter, gradient, true);
}

}  // namespace

void add_conv_kernels(KernelTable& table) {
  table.add(conv_forward);
  table.add(conv_data_gradient);
  table.add(conv_filter_gradient);
}

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(conv)
#endif
