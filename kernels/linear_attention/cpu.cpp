// A task is one head of one sample. Its rows are widened into scratch memory, where six small products do the rest.
#include <utility>

#include "kernels/common/worker_scratch.h"
#include "kernels/linear_attention/linear_attention.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/linear_attention/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int kAbreast = 8;  // rows of a product, whose sums do not wait for each other

/// The matrices of one head. All have one pitch, and room for whole vectors and whole groups of rows.
class Head {
 public:
  static int64_t room(const View& qkv) {
    return (5 * rows_for(qkv.size(1)) + 3 * rows_for(qkv.size(4) + 1)) * pitch_for(qkv);
  }

  /// Finds S and N.
  Head(const View& qkv, int64_t task, float* memory)
      : length(qkv.size(1)),
        d(qkv.size(4)),
        pitch(pitch_for(qkv)),
        heads_(qkv.size(2)),
        first_(task / heads_ * length * heads_ + task % heads_) {
    for (float** matrix : {&q, &k, &v, &n, &result}) *matrix = std::exchange(memory, memory + rows_for(length) * pitch);
    for (float** matrix : {&s, &ds, &turned_}) *matrix = std::exchange(memory, memory + rows_for(d + 1) * pitch);
    for (int64_t row = 0; row < length; ++row) {
      const Span in = Span(qkv) + 3 * offset(row);
      for_each_vector(d, [&](int64_t i, int count) KINEMA_INLINE {
        store(q + row * pitch + i, relu(in.load(i, count)));
        store(k + row * pitch + i, relu(in.load(d + i, count)));
        store(v + row * pitch + i, in.load(2 * d + i, count));
      });
      v[row * pitch + d] = 1;
    }
    multiply<true>(s, k, v, d, length, d + 1);
    multiply<false>(n, q, s, length, d, d + 1);
  }

  /// Of a row in y; in qkv it is three times that.
  int64_t offset(int64_t row) const { return (first_ + row * heads_) * d; }

  /// out = a b, or a^T b.
  template <bool kTransposed>
  void multiply(float* out, const float* a, const float* b, int64_t rows, int64_t depth, int64_t columns) const {
    for (int64_t row = 0; row < rows; row += kAbreast) {
      for (int64_t column = 0; column < columns; column += kLanes) {
        Floats sums[kAbreast];
        std::fill_n(sums, kAbreast, Floats(0.0F));
        for (int64_t j = 0; j < depth; ++j) {
          const Floats right = load(b + j * pitch + column);
#pragma GCC unroll 8
          for (int i = 0; i < kAbreast; ++i)
            sums[i] = multiply_add(kTransposed ? a[j * pitch + row + i] : a[(row + i) * pitch + j], right, sums[i]);
        }
#pragma GCC unroll 8
        for (int i = 0; i < kAbreast; ++i) store(out + (row + i) * pitch + column, sums[i]);
      }
    }
  }

  /// Of S or dS.
  const float* transposed(const float* matrix) const {
    for (int64_t i = 0; i <= d; ++i) {
      for (int64_t j = 0; j < d; ++j) turned_[i * pitch + j] = matrix[j * pitch + i];
    }
    return turned_;
  }

  const int64_t length, d, pitch;
  float *q, *k, *v, *n, *result, *s, *ds;

 private:
  static int64_t rows_for(int64_t count) { return round_up(count, kAbreast); }
  static int64_t pitch_for(const View& qkv) { return round_up(qkv.size(4) + 1, std::max(kLanes, kAbreast)); }

  int64_t heads_, first_;
  float* turned_;
};

template <class Body>
void for_each_head(const Context& context, const View& qkv, double flops, const Body& body) {
  const int workers = threads_for(work_of_flops(flops));
  const int64_t room = Head::room(qkv);
  const WorkerScratch<float> memory(context, workers, room);
  // The padding is computed with, though never used.
  for (int worker = 0; worker < workers; ++worker) std::fill_n(memory[worker], room, 0.0F);
  parallel_tasks(qkv.size(0) * qkv.size(2), workers,
                 [&](int64_t task, int worker) HWY_ATTR { body(Head(qkv, task, memory[worker])); });
}

void linear_attention_forward(const Context& context, const LinearAttentionForward& call) {
  for_each_head(context, call.qkv, call.flops(), [&](const Head& head) HWY_ATTR {
    for (int64_t row = 0; row < head.length; ++row) {
      const float* n = head.n + row * head.pitch;
      const float inverse = 1 / (n[head.d] + call.epsilon);
      const Span y = Span(call.y) + head.offset(row);
      for_each_vector(head.d, [&](int64_t i, int count) KINEMA_INLINE { y.store(i, load(n + i) * inverse, count); });
    }
  });
}

void linear_attention_backward(const Context& context, const LinearAttentionBackward& call) {
  for_each_head(context, call.qkv, call.flops(), [&](const Head& head) HWY_ATTR {
    const int64_t length = head.length, d = head.d, pitch = head.pitch;
    float* const g = head.n;
    for (int64_t row = 0; row < length; ++row) {
      float* n = head.n + row * pitch;
      const float inverse = 1 / (n[d] + call.epsilon);
      const Span dy = Span(call.dy) + head.offset(row);
      Floats along = 0.0F;
      for_each_vector(d, [&](int64_t i, int count) KINEMA_INLINE {
        const Floats upstream = dy.load(i, count);
        along = multiply_add(upstream, load(n + i, count) * inverse, along);
        store(n + i, upstream * inverse, count);
      });
      n[d] = -sum_of_lanes(along) * inverse;
    }

    /// Writes `head.result` as part 0, 1 or 2 of the gradient, through the ReLU that gave `rectified`, if any.
    const auto give = [&](int part, const float* rectified) HWY_ATTR {
      for (int64_t row = 0; row < length; ++row) {
        const Span out = Span(call.dqkv) + (3 * head.offset(row) + part * d);
        for_each_vector(d, [&](int64_t i, int count) KINEMA_INLINE {
          const Floats value = load(head.result + row * pitch + i);
          out.store(i, rectified == nullptr ? value : select(load(rectified + row * pitch + i) <= 0.0F, 0.0F, value),
                    count);
        });
      }
    };
    head.multiply<false>(head.result, g, head.transposed(head.s), length, d + 1, d);
    give(0, head.q);
    head.multiply<true>(head.ds, head.q, g, d, length, d + 1);
    head.multiply<false>(head.result, head.v, head.transposed(head.ds), length, d + 1, d);
    give(1, head.k);
    head.multiply<false>(head.result, head.k, head.ds, length, d, d);
    give(2, nullptr);
  });
}

}  // namespace

void add_linear_attention_kernels(KernelTable& table) {
  table.add(linear_attention_forward);
  table.add(linear_attention_backward);
}

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(linear_attention)
#endif
