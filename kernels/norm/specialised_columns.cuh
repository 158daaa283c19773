// The passes of batch norm and group norm that walk down columns, with their types known.
#pragma once

#include "kernels/norm/channels.cuh"
#include "kernels/pointwise/specialised.cuh"

namespace kinema::kernels::cuda::jit {

struct MomentsCall {
  float *mean, *variance;
  const void* x;
  int64_t rows, width;
};

/// Sums of the distances from a pivot, and of their squares.
template <class X>
struct Moments : MomentsCall {
  static constexpr int kSums = 2;

  KINEMA_DEVICE int64_t pivot_element(int i, unsigned group, int column) const {
    return (group * rows + pivot_row(i, rows)) * width + column;
  }
  KINEMA_DEVICE Pack constants(unsigned group, int column) const {
    return pivot_from([&](int i) { return inputs(pivot_element(i, group, column)).values(); });
  }
  KINEMA_DEVICE Packed<X> inputs(int64_t element) const { return fetch<X>(x, element); }
  KINEMA_DEVICE void apply(int64_t, const Pack& pivot, const Packed<X>& row, Pack* sums) const {
    const Pack distance = row.values() - pivot;
    sums[0] += distance;
    sums[1] = multiply_add(distance, distance, sums[1]);
  }
  KINEMA_DEVICE void finish(unsigned group, int column, const float* sums) const {
    const float pivot =
        pivot_from([&](int i) { return convert<float>(static_cast<const X*>(x)[pivot_element(i, group, column)]); });
    const float share = 1 / static_cast<float>(rows), shift = sums[0] * share;
    mean[group * width + column] = pivot + shift;
    variance[group * width + column] = fn::Relu::apply(sums[1] * share - shift * shift);
  }
};

struct BatchSumsCall {
  float *dgain, *dbias;
  const void *dy, *x;
  Transform transform;
};

template <class Dy, class X, bool kRectifies>
struct BatchSums : BatchSumsCall {
  static constexpr int kSums = 2;

  struct Row {
    Packed<Dy> dy;
    Packed<X> x;
  };

  KINEMA_DEVICE Channels constants(unsigned, int column) const {
    Channels channels = transform.of([&](const float* array) { return parameters(array + column); });
    channels.rectify = kRectifies;
    return channels;
  }
  KINEMA_DEVICE Row inputs(int64_t element) const { return {fetch<Dy>(dy, element), fetch<X>(x, element)}; }
  KINEMA_DEVICE void apply(int64_t, const Channels& channels, const Row& row, Pack* sums) const {
    const Pack centred = row.x.values() - channels.mean, g = channels.masked(row.dy.values(), centred);
    sums[0] = multiply_add(g, centred, sums[0]);
    sums[1] += g;
  }
  KINEMA_DEVICE void finish(unsigned, int column, const float* sums) const {
    dgain[column] = sums[0] * rsqrtf(transform.variance[column] + transform.epsilon);
    dbias[column] = sums[1];
  }
};

struct GroupNormCall {
  void* y;
  const void* x;
  const float *means, *scales, *bias;
  int64_t width;
};

template <class Y, class X, bool kSilu>
struct GroupNorm : GroupNormCall {
  static constexpr int kSums = 0;

  struct Constants {
    Pack mean, scale, bias;
  };

  KINEMA_DEVICE Constants constants(unsigned sample, int column) const {
    const int64_t own = sample * width + column;
    return {parameters(means + own), parameters(scales + own), parameters(bias + column)};
  }
  KINEMA_DEVICE Packed<X> inputs(int64_t element) const { return fetch<X>(x, element); }
  KINEMA_DEVICE void apply(int64_t element, const Constants& own, const Packed<X>& row, Pack*) const {
    using V = ValueFor<Y>;
    const Pack value = multiply_add(row.values() - own.mean, own.scale, own.bias);
    store<Y>(y, element, kSilu ? make_pack([&](int i) { return fn::Swish::apply(V(value[i]), V(1)); }) : value);
  }
};

}  // namespace kinema::kernels::cuda::jit
