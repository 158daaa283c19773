#include "engine/ops/conv.h"

#include <algorithm>

#include "engine/core/launch.h"
#include "engine/core/layout.h"
#include "engine/core/precision.h"
#include "engine/ops/empty.h"
#include "engine/ops/epilogue.h"
#include "kernels/resample/resample.h"

namespace kinema {
namespace {

/// A Window, checked against a kernel and spelt out for each axis.
class Sliding {
 public:
  Sliding(const char* op, const Dims& kernel, const Window& window)
      : op_(op),
        kernel_(kernel),
        stride_(per_axis("stride", window.stride, 1)),
        before_(per_axis("padding", window.padding, 0)),
        after_(window.padding_end.empty() ? before_ : per_axis("padding_end", window.padding_end, 0)) {
    for (int i = 0; i < kernel.size(); ++i) {
      require(kernel[i] > 0 && stride_[i] > 0 && before_[i] >= 0, op, ": the kernel ", kernel, " and stride ", stride_,
              " must be positive, and the padding ", before_, " not negative");
      constexpr int64_t kMost = 1 << 24;  // the kernels count in int
      require(std::max({stride_[i], before_[i], after_[i]}) <= kMost && after_[i] >= -kMost, op, ": the stride ",
              stride_, " and the padding ", before_, " and ", after_, " must be at most ", kMost);
    }
  }

  Dims output_shape(const Dims& input, int64_t channels) const {
    Dims shape = input.with(1, channels);
    for (int i = 0; i < kernel_.size(); ++i) {
      const int64_t room = input[i + 2] + before_[i] + after_[i] - kernel_[i];
      require(room >= 0 && input[i + 2] > 0, op_, ": the kernel ", kernel_, " is larger than the padded input ", input);
      shape[i + 2] = room / stride_[i] + 1;
    }
    return shape;
  }

  Dims transposed_shape(const Dims& input, int64_t channels) const {
    Dims shape = input.with(1, channels);
    for (int i = 0; i < kernel_.size(); ++i) {
      shape[i + 2] = (input[i + 2] - 1) * stride_[i] + kernel_[i] - before_[i] - after_[i];
      require(shape[i + 2] > 0 && input[i + 2] > 0, op_, ": the padding leaves nothing of the input ", input);
    }
    return shape;
  }

  bool is_pointwise() const {
    const Dims none = Dims::filled(kernel_.size(), 0);
    return kernel_.product() == 1 && stride_.product() == 1 && before_ == none && after_ == none;
  }

  bool always_meets_input() const {
    for (int i = 0; i < kernel_.size(); ++i) {
      if (std::max(before_[i], after_[i]) >= kernel_[i]) return false;
    }
    return true;
  }

  kernels::ConvGeometry geometry() const { return {in_3d(stride_, 1), in_3d(before_, 0)}; }
  std::array<int, 3> kernel() const { return in_3d(kernel_, 1); }

 private:
  Dims per_axis(const char* name, const Dims& values, int64_t otherwise) const {
    if (values.size() <= 1) return Dims::filled(kernel_.size(), values.empty() ? otherwise : values[0]);
    require(values.size() == kernel_.size(), op_, ": ", name, " ", values, " does not fit ", kernel_.size(), " axes");
    return values;
  }

  static std::array<int, 3> in_3d(const Dims& values, int leading) {
    std::array<int, 3> result{leading, leading, leading};
    std::copy_backward(values.begin(), values.end(), result.end());
    return result;
  }

  const char* op_;
  Dims kernel_, stride_, before_, after_;
};

Tensor channels_last(const Tensor& x, DType dtype) { return laid_out(x, channels_last_strides(x.shape()), dtype); }

Tensor empty_channels_last(const Dims& shape, DType dtype, Device device) {
  return empty_strided(shape, channels_last_strides(shape), dtype, device);
}

GradientSink channels_last_sink(Backward& b, int input, DType dtype) {
  return b.sink(input, channels_last_strides(b.shape(input)), dtype);
}

/// A channels-last tensor as the kernels see it: [n, d, h, w, channels].
kernels::View volume(const Tensor& x) {
  if (!x.defined()) return {};
  Dims sizes = x.shape();
  sizes.erase(1);
  while (sizes.size() < 4) sizes.insert(1, 1);
  sizes.push_back(x.size(1));
  return x.viewed_as(sizes);
}

enum class Direction { forward, transposed };

void convolve(Direction direction, const Tensor& out, const Tensor& in, const Tensor& filter,
              const kernels::ConvGeometry& geometry, const kernels::Epilogue& epilogue) {
  if (direction == Direction::forward) {
    launch(out.device(), kernels::ConvForward{volume(out), volume(in), volume(filter), geometry, epilogue});
  } else {
    launch(out.device(), kernels::ConvDataGradient{volume(out), volume(in), volume(filter), geometry, epilogue});
  }
}

/// The two directions are each other's data gradient, and share a filter gradient with their roles swapped.
Tensor convolution(const char* op, Direction direction, const Tensor& x, const Tensor& weight,
                   const ConvOptions& options) {
  const bool forward = direction == Direction::forward;
  const PrecisionScope scope(current_precision() == Precision::tf32_conv ? Precision::tf32 : current_precision());
  require(x.rank() >= 3 && x.rank() <= 5 && weight.rank() == x.rank() && x.size(1) == weight.size(forward ? 1 : 0) &&
              weight.numel() > 0,
          op, ": expected an input [batch, in, 1 to 3 sizes] and a weight ", forward ? "[out, in" : "[in, out",
          ", kernel...], got ", x, " and ", weight);
  const Device device = common_device(op, {x, weight, options.bias});
  const DType dtype = product_dtype(op, {x, weight});
  require(dtype != DType::f64, op, ": f64 is not supported; convert the arguments to f32");
  const Sliding sliding(op, weight.shape().slice(2, weight.rank()), options.window);
  const Dims shape =
      forward ? sliding.output_shape(x.shape(), weight.size(0)) : sliding.transposed_shape(x.shape(), weight.size(1));
  if (x.size(0) == 0) return empty_result(op, shape, dtype, {x, weight, options.bias});
  if (forward && sliding.is_pointwise())
    return linear(x.movedim(1, -1), weight.flatten(1), {options.bias}).movedim(-1, 1);

  const Tensor in = channels_last(x, dtype),
               filter = channels_last(weight, is_read_unrounded(weight, dtype) ? DType::f32 : dtype);
  const Tensor out = empty_channels_last(shape, dtype, device);
  const Tensor bias = checked_bias(op, options.bias, shape[1], dtype);
  const kernels::ConvGeometry geometry = sliding.geometry();
  convolve(direction, out, in, filter, geometry, {bias});

  return record(op, out, {x, weight, options.bias}, {weight.requires_grad() ? in : Tensor(), filter}, [=](Backward& b) {
    const Tensor dout = channels_last(b.upstream(), dtype);
    if (b.needs(0)) {
      const GradientSink dx = channels_last_sink(b, 0, dtype);
      convolve(forward ? Direction::transposed : Direction::forward, dx.tensor, dout, b.saved(1), geometry,
               {.addend = volume(dx.addend())});
    }
    if (b.needs(1)) {
      const GradientSink dw = channels_last_sink(b, 1, DType::f32);
      const Tensor &fine = forward ? b.saved(0) : dout, &coarse = forward ? dout : b.saved(0);
      launch(device,
             kernels::ConvFilterGradient{volume(dw.tensor), volume(fine), volume(coarse), geometry, dw.accumulate});
    }
    give_bias_gradient(b, 2, dout);
  });
}

/// [from, to]: column j blends the two inputs around output j's centre.
Tensor bilinear_weights(int64_t from, int64_t to, Device device) {
  std::vector<float> weights(from * to);
  const double step = static_cast<double>(from) / static_cast<double>(to);
  for (int64_t j = 0; j < to; ++j) {
    const double centre = std::max((static_cast<double>(j) + 0.5) * step - 0.5, 0.0);
    const auto low = static_cast<int64_t>(centre);
    const auto share = static_cast<float>(centre - static_cast<double>(low));
    weights[low * to + j] += 1 - share;
    weights[std::min(low + 1, from - 1) * to + j] += share;
  }
  return from_vector(weights, device).reshape({from, to});
}

}  // namespace

Tensor conv(const Tensor& x, const Tensor& weight, const ConvOptions& options) {
  return convolution("conv", Direction::forward, x, weight, options);
}

Tensor conv_transpose(const Tensor& x, const Tensor& weight, const ConvOptions& options) {
  return convolution("conv_transpose", Direction::transposed, x, weight, options);
}

Tensor max_pool(const Tensor& x, const Dims& kernel, const Window& window) {
  require(x.rank() >= 3 && x.rank() <= 5 && kernel.size() == x.rank() - 2 && kernel.product() <= 256,
          "max_pool: expected an input [batch, channels, 1 to 3 sizes] and a kernel of at most 256 taps over those "
          "axes, got ",
          x, " and ", kernel);
  require(x.dtype() == DType::f32 || is_half(x.dtype()), "max_pool: expected f32, bf16 or f16, got ", x);
  const Sliding sliding("max_pool", kernel, window);
  require(sliding.always_meets_input(), "max_pool: the padding must be smaller than the kernel ", kernel);
  const Dims shape = sliding.output_shape(x.shape(), x.size(1));
  if (x.numel() == 0) return empty_result("max_pool", shape, x.dtype(), {x});

  const Tensor y = empty_channels_last(shape, x.dtype(), x.device());
  const Tensor winner = is_recorded({&x, 1}) ? empty_channels_last(y.shape(), DType::u8, x.device()) : Tensor();
  const Tensor in = channels_last(x, x.dtype());
  launch(x.device(),
         kernels::MaxPoolForward{volume(y), volume(winner), volume(in), sliding.kernel(), sliding.geometry()});
  return record("max_pool", y, {x}, {winner}, [sliding](Backward& b) {
    const Tensor dy = channels_last(b.upstream(), b.dtype(0));
    const Tensor dx = empty_channels_last(b.shape(0), dy.dtype(), dy.device());
    launch(dy.device(),
           kernels::MaxPoolBackward{volume(dx), volume(dy), volume(b.saved(0)), sliding.kernel(), sliding.geometry()});
    b.give(0, dx);
  });
}

Tensor resize_bilinear(const Tensor& x, int64_t height, int64_t width) {
  require(x.rank() >= 2 && x.numel() > 0 && height > 0 && width > 0, "resize_bilinear: cannot resize ", x, " to ",
          height, " x ", width);
  const Tensor wide = matmul(x, bilinear_weights(x.size(-1), width, x.device()).to(x.dtype()));
  return matmul(wide.transpose(-1, -2), bilinear_weights(x.size(-2), height, x.device()).to(x.dtype()))
      .transpose(-1, -2);
}

}  // namespace kinema
