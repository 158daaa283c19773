// Sums down columns, with their types known.
#pragma once

#include "kernels/jit/chains.cuh"

namespace kinema::kernels::cuda::jit {

struct SumCall {
  void* out;
  const void* in;
  int64_t width;
  float scale;
  bool accumulate;
};

template <class Out, class In, bool kSquares>
struct ColumnSums : SumCall {
  static constexpr int kSums = 1;

  KINEMA_DEVICE Absent constants(unsigned, int) const { return {}; }
  KINEMA_DEVICE Packed<In> inputs(int64_t element) const { return fetch<In>(in, element); }
  KINEMA_DEVICE void apply(int64_t, Absent, const Packed<In>& row, Pack* sums) const {
    const Pack x = row.values();
    sums[0] += kSquares ? x * x : x;
  }
  KINEMA_DEVICE void finish(unsigned group, int column, const float* sums) const {
    Out& total = static_cast<Out*>(out)[group * width + column];
    total = convert<Out>(accumulate ? sums[0] * scale + convert<float>(total) : sums[0] * scale);
  }
};

/// A few rows, such as the splits of a filter's gradient, are the inputs of a pointwise sum. `Addend` is Out or Absent.
template <class Out, class In, class Addend, int kRows>
struct SumOfRows : SumCall {
  KINEMA_DEVICE void operator()(unsigned pack) const {
    const int64_t column = int64_t{pack} * kPack;
    Packed<In> rows[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) rows[row] = fetch<In>(in, row * width + column);
    const Packed<Addend> addend = fetch<Addend>(out, column);
    Pack sum = rows[0].values();
#pragma unroll
    for (int row = 1; row < kRows; ++row) sum += rows[row].values();
    store<Out>(out, column, sum * scale + addend.values());
  }
};

}  // namespace kinema::kernels::cuda::jit
