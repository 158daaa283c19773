// Batch norm's pointwise passes, with their types known.
#pragma once

#include "kernels/jit/chains.cuh"
#include "kernels/norm/channels.cuh"

namespace kinema::kernels::cuda::jit {

template <bool kRectifies>
KINEMA_DEVICE Channels channels_at(const Transform& transform, int column) {
  Channels channels = transform.of([&](const float* array) { return parameters(array + column); });
  channels.rectify = kRectifies;
  return channels;
}

struct BatchNormCall {
  void* y;
  const void *x, *skip;
  Transform transform;
};

template <class Y, class X, class Skip, bool kRectifies>
struct BatchNorm : BatchNormCall {
  static constexpr int kSums = 0;

  struct Row {
    Packed<X> x;
    Packed<Skip> skip;
  };

  KINEMA_DEVICE Channels constants(unsigned, int column) const { return channels_at<kRectifies>(transform, column); }
  KINEMA_DEVICE Row inputs(int64_t element) const { return {fetch<X>(x, element), fetch<Skip>(skip, element)}; }
  KINEMA_DEVICE void apply(int64_t element, const Channels& channels, const Row& row, Pack*) const {
    const Pack value = channels.affine(row.x.values() - channels.mean);
    store<Y>(y, element, (kRectifies ? relu(value) : value) + row.skip.values());
  }
};

struct BatchGradientCall {
  void* dx;
  const void *dy, *x, *addend;
  const float *dgain, *dbias;  ///< null if the statistics were constants
  float inverse_count;
  Transform transform;
};

template <class Dx, class Dy, class X, class Addend, bool kRectifies>
struct BatchGradient : BatchGradientCall {
  static constexpr int kSums = 0;

  /// What the statistics take from the gradient is a line in the centred input.
  struct Constants : Channels {
    Pack slope, intercept;
  };

  struct Row {
    Packed<Dy> dy;
    Packed<X> x;
    Packed<Addend> addend;
  };

  KINEMA_DEVICE Constants constants(unsigned, int column) const {
    const Channels channels = channels_at<kRectifies>(transform, column);
    if (dgain == nullptr) return {channels, 0, 0};
    return {channels, parameters(dgain + column) * inverse_count * channels.rstd,
            parameters(dbias + column) * inverse_count};
  }
  KINEMA_DEVICE Row inputs(int64_t element) const {
    return {fetch<Dy>(dy, element), fetch<X>(x, element), fetch<Addend>(addend, element)};
  }
  KINEMA_DEVICE void apply(int64_t element, const Constants& own, const Row& row, Pack*) const {
    const Pack centred = row.x.values() - own.mean;
    const Pack g = own.masked(row.dy.values(), centred) - multiply_add(centred, own.slope, own.intercept);
    store<Dx>(dx, element, multiply_add(g, own.scale, row.addend.values()));
  }
};

}  // namespace kinema::kernels::cuda::jit
