// Pointwise maths with its function, types and layouts known. Sizes and strides stay run-time values, so that one
// kernel serves every shape.
#pragma once

#include "kernels/jit/chains.cuh"
#include "kernels/pointwise/functions.h"

namespace kinema::kernels::cuda::jit {

/// A float on its way to 16 bits. Its quotients and exponentials take one special instruction each, without CUDA's
/// slow paths for the ends of the range: they are within a few steps of fp32, and flush what is subnormal.
struct Rough {
  float value;

  KINEMA_DEVICE Rough(float x) : value(x) {}
  KINEMA_DEVICE operator float() const { return value; }

  friend KINEMA_DEVICE Rough operator+(Rough a, Rough b) { return a.value + b.value; }
  friend KINEMA_DEVICE Rough operator-(Rough a, Rough b) { return a.value - b.value; }
  friend KINEMA_DEVICE Rough operator*(Rough a, Rough b) { return a.value * b.value; }
  friend KINEMA_DEVICE Rough operator/(Rough a, Rough b) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(b.value));
    return a * b;
  }

  friend KINEMA_DEVICE Rough exp(Rough x) {
    float power = x.value * 1.44269504F;
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
  }

  /// Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7.
  friend KINEMA_DEVICE Rough erf(Rough x) {
    const float t = Rough(1) / Rough(fmaf(fabsf(x), 0.3275911F, 1));
    const float series = (((1.061405429F * t - 1.453152027F) * t + 1.421413741F) * t - 0.284496736F) * t + 0.254829592F;
    return copysignf(1 - series * t * exp(Rough(0) - x * x).value, x);
  }
};

/// What an activation is worked out in, for a result of type T.
template <class T>
using ValueFor = std::conditional_t<sizeof(T) == 2, Rough, float>;

template <int kIndex, class First, class... Rest>
KINEMA_DEVICE auto function_at(TypeList<First, Rest...>) {
  if constexpr (kIndex == 0) {
    return First();
  } else {
    return function_at<kIndex - 1>(TypeList<Rest...>());
  }
}

struct PointwiseCall {
  static constexpr int kMaxRank = 4;

  /// Axes are counted from the last. Strides count packs for an operand that is read as Packs, and otherwise elements.
  struct Operand {
    void* data;
    unsigned strides[kMaxRank];
    float value;  ///< where there is no data
  } out, operands[3];
  Divisor<int> sizes[kMaxRank];
};

/// The number of a pack or an element, and its position along each axis.
template <int kRank>
struct Place {
  unsigned item, position[kRank];

  KINEMA_DEVICE Place(const auto& call, unsigned number) : item(number) {
    int rest = static_cast<int>(number);
#pragma unroll
    for (int axis = 0; axis + 1 < kRank; ++axis) position[axis] = call.sizes[axis].peel(rest);
    position[kRank - 1] = rest;
  }

  KINEMA_DEVICE unsigned offset_in(const PointwiseCall::Operand& operand) const {
    unsigned offset = 0;
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) offset += position[axis] * operand.strides[axis];
    return offset;
  }
};

// The layouts of an operand. `read` gives something that has `values()`.

template <class T, bool kIsDense>
struct Packs {
  using Element = T;

  static KINEMA_DEVICE int64_t offset(const PointwiseCall::Operand& operand, const auto& place) {
    return int64_t{kIsDense ? place.item : place.offset_in(operand)} * kPack;
  }
  static KINEMA_DEVICE Packed<T> read(const PointwiseCall::Operand& operand, const auto& place) {
    return fetch<T>(operand.data, offset(operand, place));
  }
};

/// One element, which a pack repeats; or a constant if T is Absent.
template <class T>
struct Single {
  std::conditional_t<kHas<T>, T, float> element;

  static KINEMA_DEVICE Single read(const PointwiseCall::Operand& operand, const auto& place) {
    if constexpr (kHas<T>) {
      return {static_cast<const T*>(operand.data)[place.offset_in(operand)]};
    } else {
      return {operand.value};
    }
  }
  KINEMA_DEVICE float value() const { return convert<float>(element); }
  KINEMA_DEVICE Pack values() const { return value(); }
};

/// Function number kFunction, for a result of type T.
template <int kFunction, class T>
KINEMA_DEVICE float evaluate(float a, float b, float c) {
  using F = decltype(function_at<kFunction>(fn::Functions()));
  // A bare quotient or exponential may well be at an end of the range.
  constexpr bool kIsBare = std::is_same_v<F, fn::Divide> || std::is_same_v<F, fn::Exp>;
  return fn::apply_to<F, std::conditional_t<kIsBare, float, ValueFor<T>>>(a, b, c);
}

template <int kFunction, int kRank, class Out, class A, class B, class C>
struct Map : PointwiseCall {
  KINEMA_DEVICE void operator()(unsigned pack) const {
    using T = typename Out::Element;
    const Place<kRank> place(*this, pack);
    const auto first = A::read(operands[0], place);
    const auto second = B::read(operands[1], place);
    const auto third = C::read(operands[2], place);
    const Pack a = first.values(), b = second.values(), c = third.values();
    store<T>(out.data, Out::offset(out, place),
             make_pack([&](int i) { return evaluate<kFunction, T>(a[i], b[i], c[i]); }));
  }
};

/// For any strides and types.
template <int kFunction, int kRank, class Out, class A, class B, class C>
struct MapElements : PointwiseCall {
  struct Inputs {
    Single<A> a;
    Single<B> b;
    Single<C> c;
  };

  KINEMA_DEVICE Inputs inputs(unsigned element) const {
    const Place<kRank> place(*this, element);
    return {Single<A>::read(operands[0], place), Single<B>::read(operands[1], place),
            Single<C>::read(operands[2], place)};
  }
  KINEMA_DEVICE void apply(unsigned element, const Inputs& in) const {
    static_cast<Out*>(out.data)[Place<kRank>(*this, element).offset_in(out)] =
        convert<Out>(evaluate<kFunction, Out>(in.a.value(), in.b.value(), in.c.value()));
  }
};

struct GatedCall {
  void* dx;
  const void *dy, *x;
  Divisor<int> row_packs;  ///< of dy
};

/// A thread takes a pack of each half.
template <class Unit, class Dx, class Dy, class X>
struct GatedGradient : GatedCall {
  KINEMA_DEVICE void operator()(unsigned pack) const {
    using V = ValueFor<Dx>;
    const int64_t width = int64_t{row_packs.value()} * kPack, own = int64_t{pack} * kPack;
    const int64_t i = own + row_packs.divide(static_cast<int>(pack)).quotient * width;
    const Packed<Dy> upstream = fetch<Dy>(dy, own);
    const Packed<X> halves[] = {fetch<X>(x, i), fetch<X>(x, i + width)};
    const Pack grad = upstream.values(), value = halves[0].values(), gate = halves[1].values();
    store<Dx>(dx, i, make_pack([&](int k) { return Unit::apply(V(grad[k]), V(gate[k])); }));
    store<Dx>(dx, i + width,
              make_pack([&](int k) { return Unit::Backward::apply(V(grad[k] * value[k]), V(gate[k])); }));
  }
};

}  // namespace kinema::kernels::cuda::jit
