// Layer norm. A row comes from memory once; its later passes find it in the L1 cache.
#include "kernels/norm/cpu.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/norm/cpu_layer_norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd_random.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

/// One formula for both directions, so that backward sees the signs that forward saw.
HWY_INLINE Floats affine(Floats centred, Floats factor, Floats gain, Floats bias) {
  return multiply_add(centred * factor, gain, bias);
}

/// Calls `body(i, count, drop)` for each vector of the row that starts at element `first`; `drop(x)` is x's dropout.
template <class Body>
HWY_INLINE void for_each_dropped_vector(DropoutRun* mask, int64_t first, int64_t width, const Body& body) {
  for (int64_t start = 0; start < width; start += DropoutRun::kCapacity) {
    const int64_t length = std::min(DropoutRun::kCapacity, width - start);
    if (mask != nullptr) mask->draw(first + start, length);
    for_each_vector(length, [&](int64_t i, int count) KINEMA_INLINE {
      body(start + i, count, [&](Floats x) KINEMA_INLINE { return mask != nullptr ? mask->apply(i, x) : x; });
    });
  }
}

/// The mean of (s - centre), or of its square.
template <bool kSquare>
HWY_INLINE float mean_about(Span s, int64_t width, float centre) {
  Floats sum = 0.0F, other = 0.0F;  // take turns, to halve the chain of additions
  for_each_vector(width, all_usual(s), [&](int64_t i, int count) KINEMA_INLINE {
    Floats centred = s.load(i, count) - centre;
    if (count < kLanes) centred = select(first_lanes(count), centred, 0.0F);
    const Floats next = kSquare ? multiply_add(centred, centred, other) : other + centred;
    other = sum;
    sum = next;
  });
  return sum_of_lanes(sum + other) / static_cast<float>(width);
}

void layer_norm_forward(const Context&, const LayerNormForward& call) {
  const int64_t rows = call.x.size(1), width = call.x.size(2);
  parallel_for(call.x.size(0) * rows, 3 * width, [&](int64_t begin, int64_t end) HWY_ATTR {
    DropoutRun mask(call.dropout);
    const bool rectify = call.activation == Activation::relu;
    const Span skip = call.skip;
    for (int64_t row = begin; row < end; ++row) {
      const int64_t first = row * width;
      const Span s = Span(call.residual ? call.sum : call.x) + first, y = Span(call.y) + first;
      if (call.residual) {
        const Span x = Span(call.x) + first, residual = Span(call.residual) + first;
        for_each_dropped_vector(call.dropout.active() ? &mask : nullptr, first, width,
                                [&](int64_t i, int count, auto drop) KINEMA_INLINE {
                                  s.store(i, residual.load(i, count) + drop(x.load(i, count)), count);
                                });
      }
      const float mean = call.centres ? s[0] + mean_about<false>(s, width, s[0]) : 0;  // exact for a constant row
      const float rstd = call.epsilon.inverse_deviation(mean_about<true>(s, width, mean));
      call.mean.as<float>()[row] = mean;
      call.rstd.as<float>()[row] = rstd;

      const float factor = rstd + call.epsilon.outside;
      const float *gain = call.gain.as<float>() + row / rows * width,
                  *bias = call.bias.as<float>() + row / rows * width;
      for_each_vector(width, all_usual(s, y), [&](int64_t i, int count) KINEMA_INLINE {
        s.prefetch(i);
        y.prefetch(i);
        Floats value = affine(s.load(i, count) - mean, factor, load(gain + i, count), load(bias + i, count));
        if (rectify) value = relu(value);
        y.store(i, skip ? value + skip.load(first + i, count) : value, count);
      });
    }
  });
}

void backward_piece(const LayerNormBackward& call, const ColumnSums::Piece piece) {
  const int64_t width = call.s.size(2);
  const float* gain = call.gain.as<float>() + piece.group * width;
  const bool rectify = call.activation == Activation::relu;
  const float* bias = rectify ? call.bias.as<float>() + piece.group * width : nullptr;
  DropoutRun mask(call.dropout);
  for (int64_t row = piece.begin; row < piece.end; ++row) {
    const int64_t first = row * width;
    const Span s = Span(call.s) + first, dy = Span(call.dy) + first;
    const float mean = call.mean.as<float>()[row], rstd = call.rstd.as<float>()[row];
    const float factor = rstd + call.epsilon.outside;
    const auto upstream = [&](int64_t i, int count, Floats centred) KINEMA_INLINE {
      if (!rectify) return dy.load(i, count);
      return select(affine(centred, factor, load(gain + i, count), load(bias + i, count)) <= 0.0F, 0.0F,
                    dy.load(i, count));
    };

    Floats sum = 0.0F, moment = 0.0F;
    for_each_vector(width, all_usual(s, dy), [&](int64_t i, int count) KINEMA_INLINE {
      const Floats centred = s.load(i, count) - mean, grad = upstream(i, count, centred);
      store(piece.first + i, multiply_add(grad, centred * factor, load(piece.first + i)));
      store(piece.second + i, load(piece.second + i) + grad);
      const Floats g = grad * load(gain + i, count);
      sum += g;
      moment = multiply_add(g, centred, moment);
    });
    const float mean_g = call.centres ? sum_of_lanes(sum) / static_cast<float>(width) : 0;
    const float slope = sum_of_lanes(moment) / static_cast<float>(width) * rstd * rstd * rstd;

    const Span ds = call.ds, dx = call.dx, addend = call.addend;
    for_each_dropped_vector(dx && call.dropout.active() ? &mask : nullptr, first, width,
                            [&](int64_t i, int count, auto drop) KINEMA_INLINE {
                              const Floats centred = s.load(i, count) - mean;
                              Floats value = (upstream(i, count, centred) * load(gain + i, count) - mean_g) * factor -
                                             centred * slope;
                              if (addend) value += addend.load(first + i, count);
                              ds.store(first + i, value, count);
                              if (dx) dx.store(first + i, drop(value), count);
                            });
  }
}

void layer_norm_backward(const Context& context, const LayerNormBackward& call) {
  const ColumnSums sums(context, call.s.size(0), call.s.size(1), call.s.size(2));
  sums.for_each_piece([&](const ColumnSums::Piece& piece) { backward_piece(call, piece); });
  sums.write(call.dgain, call.dbias);
}

}  // namespace

void add_layer_norm_kernels(KernelTable& table) {
  table.add(layer_norm_forward);
  table.add(layer_norm_backward);
}

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(layer_norm)
#endif
