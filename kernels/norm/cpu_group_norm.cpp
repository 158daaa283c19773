#include "kernels/norm/cpu.h"
#include "kernels/norm/group_norm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/norm/cpu_group_norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd_tile.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

/// A rough one is within 1e-4. It is taken for results in bf16, on the processors that multiply in it.
template <bool kRough>
HWY_INLINE Floats sigmoid(Floats x) {
  if (kRough) return hn::ApproximateReciprocal((exp2<true>(at_most(x * -kLog2E, kExp2Limit)) + 1.0F).raw);
  return Floats(1.0F) / (exp(0.0F - x) + 1.0F);
}

/// The type that a loop has a faster copy for.
template <bool kRough>
constexpr DType kType = kRough ? DType::bf16 : DType::f32;

/// for_each_vector_abreast where SiLU makes the chain long, and otherwise one vector at a time.
template <class Compute, class Use>
HWY_INLINE void for_each_channel_vector(int64_t n, bool silu, bool usual, const Compute& compute, const Use& use) {
  if (silu) return for_each_vector_abreast(n, usual, compute, use);
  for_each_vector(n, usual, [&](int64_t i, int count) KINEMA_INLINE { use(i, count, compute(i, count)); });
}

template <bool kRough>
KINEMA_INTERLEAVED void normalise_rows(const GroupNormForward& call, const float* means, const float* scales,
                                       int64_t begin, int64_t end) {
  const int64_t rows = call.x.size(1), channels = call.x.size(2);
  const bool silu = call.silu;
  for (int64_t row = begin; row < end; ++row) {
    const Span y = Span(call.y) + row * channels, x = Span(call.x) + row * channels;
    const float *mean = means + row / rows * channels, *scale = scales + row / rows * channels,
                *bias = call.bias.as<float>();
    const auto normalised = [&](int64_t i, int count) KINEMA_INLINE {
      x.prefetch(i);
      y.prefetch(i);
      const Floats value =
          multiply_add(x.load(i, count) - load(mean + i, count), load(scale + i, count), load(bias + i, count));
      return silu ? value * sigmoid<kRough>(value) : value;
    };
    for_each_channel_vector(channels, silu, all_of_type(kType<kRough>, x, y), normalised,
                            [&](int64_t i, int count, Floats value) KINEMA_INLINE { y.store(i, value, count); });
  }
}

void group_norm_forward(const Context& context, const GroupNormForward& call) {
  const int64_t rows = call.x.size(1), channels = call.x.size(2), constants = call.mean.numel();
  float *const means = context.scratch<float>(constants), *const scales = context.scratch<float>(constants);
  for (int64_t first = 0; first < constants; first += call.group_size) {
    const GroupMoments group(call.mean.as<float>() + first, call.variance.as<float>() + first, call.group_size,
                             call.epsilon);
    const float* gain = call.gain.as<float>() + first % channels;
    for (int i = 0; i < call.group_size; ++i)
      means[first + i] = group.mean, scales[first + i] = group.inverse_deviation * gain[i];
  }

  with_packing(call.y.dtype, [&]<bool kRough>(std::bool_constant<kRough>) {
    parallel_for(call.x.size(0) * rows, 4 * channels,
                 [&](int64_t begin, int64_t end) { normalise_rows<kRough>(call, means, scales, begin, end); });
  });
}

/// Calls `body(i, count, c, g, scale)` for the vectors of a row, which is counted over all samples.
template <bool kRough, class Body>
HWY_INLINE void for_each_gradient(const GroupNormUpstream& from, int64_t row, const Body& body) {
  const int64_t channels = from.x.size(2), own = row / from.x.size(1) * channels;
  const Span dy = Span(from.dy) + row * channels, x = Span(from.x) + row * channels;
  const float *mean = from.mean.as<float>() + own, *scales = from.scale.as<float>() + own,
              *bias = from.bias.as<float>();
  const bool silu = from.silu;
  const auto centred = [&](int64_t i, int count) KINEMA_INLINE { return x.load(i, count) - load(mean + i, count); };
  const auto gradient = [&](int64_t i, int count) KINEMA_INLINE {
    x.prefetch(i);
    dy.prefetch(i);
    if (!silu) return dy.load(i, count);
    const Floats value = multiply_add(centred(i, count), load(scales + i, count), load(bias + i, count));
    const Floats gate = sigmoid<kRough>(value);
    return dy.load(i, count) * gate * multiply_add(value, Floats(1.0F) - gate, 1.0F);
  };
  for_each_channel_vector(channels, silu, all_of_type(kType<kRough>, x, dy), gradient,
                          [&](int64_t i, int count, Floats g)
                              KINEMA_INLINE { body(i, count, centred(i, count), g, load(scales + i, count)); });
}

template <bool kRough>
KINEMA_INTERLEAVED void sum_piece(const GroupNormUpstream& from, const ColumnSums::Piece piece) {
  for (int64_t row = piece.begin; row < piece.end; ++row) {
    for_each_gradient<kRough>(from, row, [&](int64_t i, int, Floats centred, Floats g, Floats) KINEMA_INLINE {
      store(piece.first + i, multiply_add(g, centred, load(piece.first + i)));
      store(piece.second + i, load(piece.second + i) + g);
    });
  }
}

void group_norm_sums(const Context& context, const GroupNormSums& call) {
  const View& x = call.upstream.x;
  const ColumnSums sums(context, x.size(0), x.size(1), x.size(2));
  with_packing(x.dtype, [&]<bool kRough>(std::bool_constant<kRough>) {
    sums.for_each_piece([&](const ColumnSums::Piece& piece) { sum_piece<kRough>(call.upstream, piece); });
  });
  sums.write(call.moment, call.total);
}

template <bool kRough>
KINEMA_INTERLEAVED void differentiate_rows(const GroupNormBackward& call, int64_t begin, int64_t end) {
  const int64_t channels = call.dx.size(2);
  for (int64_t row = begin; row < end; ++row) {
    const Span dx = Span(call.dx) + row * channels;
    const int64_t own = row / call.dx.size(1) * channels;
    const float *slope = call.slope.as<float>() + own, *offset = call.offset.as<float>() + own;
    for_each_gradient<kRough>(
        call.upstream, row, [&](int64_t i, int count, Floats centred, Floats g, Floats scale) KINEMA_INLINE {
          dx.prefetch(i);
          dx.store(i, g * scale - multiply_add(centred, load(slope + i, count), load(offset + i, count)), count);
        });
  }
}

void group_norm_backward(const Context&, const GroupNormBackward& call) {
  with_packing(call.dx.dtype, [&]<bool kRough>(std::bool_constant<kRough>) {
    parallel_for(call.dx.size(0) * call.dx.size(1), 4 * call.dx.size(2),
                 [&](int64_t begin, int64_t end) { differentiate_rows<kRough>(call, begin, end); });
  });
}

}  // namespace

void add_group_norm_kernels(KernelTable& table) {
  table.add(group_norm_forward);
  table.add(group_norm_sums);
  table.add(group_norm_backward);
}

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(group_norm)
#endif
