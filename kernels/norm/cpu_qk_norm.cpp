// The norm and rotation of queries and keys. A head is a few vectors, so its second pass finds it in the L1 cache.
#include "kernels/norm/cpu.h"
#include "kernels/norm/qk_norm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/norm/cpu_qk_norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

/// Turns neighbouring lanes by `turns`, in which cosines and sines alternate. A `direction` of -1 turns them back.
HWY_INLINE Floats turned(Floats x, Floats turns, float direction) {
  const Floats sines = Floats(hn::DupOdd(turns.raw)) * direction;
  const Floats across = Floats(hn::Reverse2(FloatTag(), x.raw)) * hn::OddEven(sines.raw, hn::Neg(sines.raw));
  return multiply_add(x, hn::DupEven(turns.raw), across);
}

HWY_INLINE Span head_of(const View& view, int64_t token, int64_t head) {
  return Span(view) + (token * view.stride(0) + head * view.stride(1));
}

HWY_INLINE const float* turns_of(const QkTransform& transform, int64_t token) {
  return transform.rotary.as<float>() + token % transform.rotary.size(0) * transform.rotary.size(1);
}

HWY_INLINE float inverse_rms(Span x, int64_t size, float epsilon) {
  Floats squares = 0.0F;
  for_each_vector(size, [&](int64_t i, int count) KINEMA_INLINE {
    const Floats value = x.load(i, count);
    squares = multiply_add(value, value, squares);
  });
  return 1 / std::sqrt(sum_of_lanes(squares) / static_cast<float>(size) + epsilon);
}

void qk_norm_forward(const Context&, const QkNormForward& call) {
  const int64_t heads = call.x.size(1), size = call.x.size(2);
  parallel_for(call.x.size(0), 3 * heads * size, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t token = begin; token < end; ++token) {
      const float *gain = call.transform.gain.as<float>(), *turns = turns_of(call.transform, token);
      for (int64_t head = 0; head < heads; ++head) {
        const Span x = head_of(call.x, token, head), y = head_of(call.y, token, head);
        const float factor = inverse_rms(x, size, call.transform.epsilon);
        for_each_vector(size, [&](int64_t i, int count) KINEMA_INLINE {
          y.store(i, turned(x.load(i, count) * factor * load(gain + i, count), load(turns + i, count), 1), count);
        });
      }
    }
  });
}

void backward_piece(const QkNormBackward& call, const ColumnSums::Piece piece) {
  const int64_t heads = call.x.size(1), size = call.x.size(2);
  for (int64_t row = piece.begin; row < piece.end; ++row) {
    const int64_t token = row / heads, head = row % heads;
    const float *gain = call.transform.gain.as<float>(), *turns = turns_of(call.transform, token);
    const Span x = head_of(call.x, token, head), dy = head_of(call.dy, token, head), dx = head_of(call.dx, token, head);
    const float factor = inverse_rms(x, size, call.transform.epsilon);
    const auto upstream = [&](int64_t i, int count)
                              KINEMA_INLINE { return turned(dy.load(i, count), load(turns + i, count), -1); };
    Floats moment = 0.0F;
    for_each_vector(size, [&](int64_t i, int count) KINEMA_INLINE {
      const Floats dgain = upstream(i, count) * x.load(i, count) * factor;
      store(piece.first + i, load(piece.first + i) + dgain);
      moment = multiply_add(dgain, load(gain + i, count), moment);
    });
    const float slope = sum_of_lanes(moment) / static_cast<float>(size) * factor;
    for_each_vector(size, [&](int64_t i, int count) KINEMA_INLINE {
      dx.store(i, (upstream(i, count) * load(gain + i, count) - x.load(i, count) * slope) * factor, count);
    });
  }
}

void qk_norm_backward(const Context& context, const QkNormBackward& call) {
  const ColumnSums sums(context, 1, call.x.size(0) * call.x.size(1), call.x.size(2));
  sums.for_each_piece([&](const ColumnSums::Piece& piece) { backward_piece(call, piece); });
  sums.write(call.dgain, context.scratch(DType::f32, call.dgain.sizes));
}

}  // namespace

void add_qk_norm_kernels(KernelTable& table) {
  table.add(qk_norm_forward);
  table.add(qk_norm_backward);
}

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(qk_norm)
#endif
