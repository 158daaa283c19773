// A PointwiseChain, spelled as a type. Its values are an array that only constants index, so they live in registers.
#pragma once

#include "kernels/pointwise/specialised.cuh"

namespace kinema::kernels::cuda::jit {

struct FusedCall {
  static constexpr int kValues = 40;

  PointwiseCall::Operand operands[kValues];  ///< where each value comes from, or goes
  Divisor<int> sizes[PointwiseCall::kMaxRank];
  PackDraw dropouts[2];
  struct Total {
    void* data;
    bool accumulate;
  } totals[2];
};

/// A layout for sums, which is the same in every row and so is read once.
template <class T>
struct ByColumn : Packs<T, false> {};

template <class Layout>
inline constexpr bool kIsByColumn = false;
template <class T>
inline constexpr bool kIsByColumn<ByColumn<T>> = true;

template <int kValue, class Layout>
struct Input {
  decltype(Layout::read(PointwiseCall::Operand(), *static_cast<Place<1>*>(nullptr))) fetched;

  template <bool kByColumn>
  KINEMA_DEVICE void fetch(const FusedCall& call, const auto& place) {
    if constexpr (kIsByColumn<Layout> == kByColumn) fetched = Layout::read(call.operands[kValue], place);
  }
  KINEMA_DEVICE void unpack(const Input& constant, Pack* values) const {
    values[kValue] = (kIsByColumn<Layout> ? constant : *this).fetched.values();
  }
  KINEMA_DEVICE void unpack(const Input&, float* values) const { values[kValue] = fetched.value(); }
};

template <class... Each>
struct Inputs : Each... {
  template <bool kByColumn = false>
  static KINEMA_DEVICE Inputs fetch(const FusedCall& call, const auto& place) {
    Inputs all;
    (all.Each::template fetch<kByColumn>(call, place), ...);
    return all;
  }
  KINEMA_DEVICE void unpack(const Inputs& constants, auto* values) const { (Each::unpack(constants, values), ...); }
};

/// Function number kFunction, or if that is negative, dropout number ~kFunction. `Out` is a layout, or Absent.
template <int kValue, int kFunction, int kA, int kB, int kC, class T, class Out>
struct Step {
  static KINEMA_DEVICE void run(const auto& call, const auto& place, Pack* values) {
    const Pack &a = values[kA], &b = values[kB], &c = values[kC];
    Pack result;
    if constexpr (kFunction < 0) {
      result = PackDropout(call.dropouts[~kFunction])(int64_t{place.item} * kPack, a);
    } else {
      result = make_pack([&](int i) { return evaluate<kFunction, T>(a[i], b[i], c[i]); });
    }
    if constexpr (std::is_same_v<T, bool>) {
      values[kValue] = make_pack([&](int i) { return result[i] != 0; });
    } else {
      const Packed<T> bits = rounded<T>(result);
      if constexpr (kHas<Out>) store(call.operands[kValue].data, Out::offset(call.operands[kValue], place), bits);
      values[kValue] = bits.values();
    }
  }

  static KINEMA_DEVICE void run(const FusedCall& call, const auto& place, float* values) {
    const T result = convert<T>(evaluate<kFunction, T>(values[kA], values[kB], values[kC]));
    const PointwiseCall::Operand& out = call.operands[kValue];
    if constexpr (kHas<Out>) static_cast<T*>(out.data)[place.offset_in(out)] = result;
    values[kValue] = convert<float>(result);
  }
};

template <class... Each>
struct Steps {
  static KINEMA_DEVICE void run(const auto& call, const auto& place, auto* values) {
    (Each::run(call, place, values), ...);
  }
};

/// For flat_kernel, and with V = float for element_kernel.
template <int kRank, class In, class Work, class V = Pack>
struct Fused : FusedCall {
  KINEMA_DEVICE In inputs(unsigned item) const { return In::fetch(*this, Place<kRank>(*this, item)); }
  KINEMA_DEVICE void apply(unsigned item, const In& in) const {
    V values[kValues];
    in.unpack(in, values);
    Work::run(*this, Place<kRank>(*this, item), values);
  }
  KINEMA_DEVICE void operator()(unsigned pack) const { apply(pack, inputs(pack)); }
};

template <int kIndex, int kValue, class T>
struct Sum {
  static KINEMA_DEVICE void add(const Pack* values, Pack* sums) { sums[kIndex] += values[kValue]; }
  static KINEMA_DEVICE void finish(const FusedCall& call, int64_t position, const float* sums) {
    T& total = static_cast<T*>(call.totals[kIndex].data)[position];
    total = convert<T>(call.totals[kIndex].accumulate ? sums[kIndex] + convert<float>(total) : sums[kIndex]);
  }
};

/// For strip_kernel.
template <class In, class Work, class... Sums>
struct FusedSums : FusedCall {
  static constexpr int kSums = sizeof...(Sums);

  KINEMA_DEVICE Place<3> place(int64_t element) const { return {*this, static_cast<unsigned>(element / kPack)}; }

  /// Also the dropouts' generators, whose clocks would otherwise be read again for each pack.
  struct Constants {
    In columns;
    PackDropout dropouts[2];
  };
  struct Drawing {
    const PointwiseCall::Operand* operands;
    const PackDropout* dropouts;
  };

  KINEMA_DEVICE Constants constants(unsigned group, int column) const {
    const int64_t first = int64_t{group} * sizes[1].value() * sizes[0].value() * kPack + column;
    return {In::template fetch<true>(*this, place(first)), {PackDropout(dropouts[0]), PackDropout(dropouts[1])}};
  }
  KINEMA_DEVICE void run(int64_t element, const Constants& constants, Pack* values) const {
    Work::run(Drawing{operands, constants.dropouts}, place(element), values);
  }
  KINEMA_DEVICE In inputs(int64_t element) const { return In::fetch(*this, place(element)); }
  KINEMA_DEVICE void apply(int64_t element, const Constants& constants, const In& in, Pack* sums) const {
    Pack values[kValues];
    in.unpack(constants.columns, values);
    run(element, constants, values);
    (Sums::add(values, sums), ...);
  }
  KINEMA_DEVICE void finish(unsigned group, int column, const float* sums) const {
    (Sums::finish(*this, int64_t{group} * sizes[0].value() * kPack + column, sums), ...);
  }
};

}  // namespace kinema::kernels::cuda::jit
