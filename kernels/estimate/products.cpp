// Matrix products and convolutions. The constants were fitted to 414 shapes of the published steps, timed on cuBLASLt,
// cuDNN and our own kernels, and say nothing of which of those runs.
#include "kernels/common/error.h"
#include "kernels/conv/conv.h"
#include "kernels/conv/splits.h"
#include "kernels/estimate/models.h"
#include "kernels/gemm/chained.h"
#include "kernels/vq/vq.h"

namespace kinema::kernels::h100 {
namespace {

/// Rows of 16-bit numbers that are not whole multiples of 16 bytes pass through a padded copy.
double time_to_align(const View& matrix) {
  const int64_t row = matrix.size(matrix.stride(2) == 1 ? 2 : 1) * size_of(matrix.dtype);
  return row % 16 == 0 ? 0 : kLaunch + 4.7 * time_to_move(matrix.bytes());
}

constexpr double kStart = 4.8;
constexpr double kEnds = 54;  ///< filling a tile's pipeline and storing it take as long as so much more depth

Estimate gemm(const Gemm& call, const Premises& premises) {
  const auto& [bias, addend, activation] = call.epilogue;
  const View& out = call.out;
  const double flops = 2 * padded(out.size(0), 1) * padded(out.size(1), 64) * padded(out.size(2), 64) *
                       (padded(call.a.size(2), 32) + kEnds);
  double time = kStart + overlapped(2.8, {time_to_multiply(flops, call.a.dtype, premises), time_to_move(call.bytes())});
  if (is_present(bias) && is_present(addend)) time += 1.1 * time_to_move(out.bytes());  // cuBLASLt's slower kernels
  if (is_half(call.a.dtype)) time += time_to_align(out) + time_to_align(call.a) + time_to_align(call.b);
  return taking(time, {out, call.a, call.b, bias, addend});
}

/// As one kernel, whose chain slows its products by a share that was fitted to ten timings of its prototype.
Estimate chained_gemm(const ChainedGemm& call, const Premises& premises) {
  constexpr double kSlowing = 1.16;
  const Gemm& product = call.product;
  const double flops = 2 * padded(call.row_tiles() * call.column_tiles(), 1) * ChainedGemm::kTileRows *
                       ChainedGemm::kTileColumns * (padded(call.depth(), 64) + kEnds);
  const double multiplying = kSlowing * time_to_multiply(flops, product.a.dtype, premises);
  const double sums = kLaunch * static_cast<double>(call.chain.sums.size());
  return taking(kStart + overlapped(2.8, {multiplying, time_to_move(static_cast<double>(call.bytes()))}) + sums,
                {product.out, product.a, product.b, product.epilogue.bias});
}

std::string stride_of(const ConvGeometry& geometry) {
  const auto [d, h, w] = geometry.stride;
  return d * h * w == 1 ? "" : concat(" stride ", d, 'x', h, 'x', w);
}

/// What the three directions share.
struct Convolution {
  double multiplying, moving;
  bool is_narrow;  ///< has so few channels on one side, as pixels and sound do, that gathering patches bounds it

  template <class Call>
  Convolution(const Call& call, const View& x, const View& filter, const Premises& premises)
      : multiplying(time_to_multiply(call.flops(), x.dtype, premises)),
        moving(time_to_move(call.bytes())),
        is_narrow(std::min(filter.size(0), filter.size(4)) < 16) {
    if (!is_half(x.dtype) && !premises.tf32) multiplying *= 1.25;
  }

  double time_if_narrow() const { return 21 + std::max(moving / 0.155, 2 * multiplying); }

  /// For activations in either direction. A small one waits for a single tile's walk through its depth.
  double time_to_make(const View& made, double flops) const {
    if (is_narrow) return time_if_narrow();
    const double depth = flops / 2 / static_cast<double>(made.numel()) * size_of(made.dtype);
    return 16.6 + overlapped(2, {multiplying * std::hypot(1, 77 / padded(made.size(4), 1)), moving, depth / 960});
  }
};

Estimate conv_forward(const ConvForward& call, const Premises& premises) {
  return taking(Convolution(call, call.x, call.filter, premises).time_to_make(call.y, call.flops()),
                {call.y, call.x, call.filter}, stride_of(call.geometry));
}

Estimate conv_data_gradient(const ConvDataGradient& call, const Premises& premises) {
  return taking(Convolution(call, call.dy, call.filter, premises).time_to_make(call.dx, call.flops()),
                {call.dx, call.dy, call.filter}, stride_of(call.geometry));
}

/// By the model with which Hopper's kernel splits its sum. The VQ-VAE's timed sums, which are the longest, took more
/// than it says, and more still with ragged panels.
double time_in_splits(const ConvFilterGradient& call) {
  const View& filter = call.dfilter;
  const int64_t windows = call.dy.numel() / filter.size(0), read = filter.size(4);
  const int64_t taps = std::max<int64_t>(std::llround(call.flops()) / (2 * call.dy.numel() * read), 1);
  const int64_t columns = taps * round_up(read, 64), tile = round_up(columns, 128) % 256 == 0 ? 256 : 128;
  const cuda::SplitSum sum{ceil_div(filter.size(0), 128) * ceil_div(columns, tile), tile, ceil_div(windows, 64),
                           kMultiprocessors};
  return sum.microseconds(sum.cheapest_depth()) * (windows >= 1 << 17 ? 1.24 : 1) * (read % 64 != 0 ? 1.13 : 1);
}

Estimate conv_filter_gradient(const ConvFilterGradient& call, const Premises& premises) {
  const View& filter = call.dfilter;
  const Convolution conv(call, call.x, filter, premises);
  const double channels = std::sqrt(filter.size(0) * filter.size(4));
  const double product = overlapped(4, {1.07 * conv.multiplying * std::hypot(1, 186 / channels), conv.moving});
  if (!premises.as_timed && is_half(call.x.dtype) && std::min(filter.size(0), filter.size(4)) > 64)
    return taking(time_in_splits(call), {filter, call.x, call.dy}, stride_of(call.geometry));
  const double splits = 6.6 * time_to_move(filter.bytes());
  return taking(conv.is_narrow ? conv.time_if_narrow() : 21 + product + splits, {filter, call.x, call.dy},
                stride_of(call.geometry));
}

Estimate nearest_code(const NearestCode& call, const Premises& premises) {
  const bool is_exact = !is_half(call.z.dtype) && !premises.tf32;
  const double multiplying = time_to_multiply(call.flops(), call.z.dtype, premises) / (is_exact ? 0.81 : 0.69);
  return taking(2 * kLaunch + overlapped(4, {multiplying, time_to_move(call.bytes())}), {call.z, call.codes});
}

}  // namespace

void add_products(Models& models) {
  models.add(gemm);
  models.add(chained_gemm);
  models.add(conv_forward);
  models.add(conv_data_gradient);
  models.add(conv_filter_gradient);
  models.add(nearest_code);
}

}  // namespace kinema::kernels::h100
