#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/common/parallel.h"
#include "kernels/reduce/cpu.h"

namespace kinema::kernels::cpu {
namespace {

/// Wide is double or int64_t.
template <class Wide>
void write(const View& out, int64_t first, const Wide* values, int64_t count, Wide scale = 1, bool accumulate = false) {
  with_type(out.dtype, [&]<class T>(T) {
    T* to = out.as<T>() + first;
    for (int64_t i = 0; i < count; ++i) {
      const Wide value = accumulate ? values[i] * scale + static_cast<Wide>(to[i]) : values[i] * scale;
      if constexpr (std::is_class_v<T>) {
        to[i] = T(static_cast<float>(value));
      } else {
        to[i] = static_cast<T>(value);
      }
    }
  });
}

template <class Wide, class T>
Wide sum_of(const T* in, int64_t n, int64_t stride, bool square) {
  constexpr int64_t kPiece = 1024;
  Wide total = 0;
  for (int64_t start = 0; start < n; start += kPiece) {
    Wide piece = 0;
    for (int64_t i = start; i < std::min(n, start + kPiece); ++i) {
      const auto x = static_cast<Wide>(in[i * stride]);
      piece += square ? x * x : x;
    }
    total += piece;
  }
  return total;
}

template <class Wide, class T>
int64_t position_of_extreme(const T* in, int64_t n, int64_t stride, bool largest) {
  if (std::is_same_v<T, bool> && stride == 1) {
    const void* found = std::memchr(in, largest ? 1 : 0, n);
    return found != nullptr ? static_cast<const T*>(found) - in : 0;
  }
  int64_t position = 0;
  auto best = static_cast<Wide>(in[0]);
  for (int64_t i = 1; i < n && !std::isnan(best); ++i) {
    const auto x = static_cast<Wide>(in[i * stride]);
    if (largest ? !(x <= best) : !(x >= best)) best = x, position = i;  // true for a NaN
  }
  return position;
}

template <class T>
void reduce_range(const Reduce& call, int64_t begin, int64_t end) {
  using Wide = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
  const int64_t n = call.in.size(1), inner = call.in.size(2);
  const Reduction kind = call.kind;
  for (int64_t i = begin; i < end; ++i) {
    const T* in = call.in.as<T>() + i / inner * n * inner + i % inner;
    if (kind == Reduction::sum || kind == Reduction::sum_of_squares) {
      const Wide sum = sum_of<Wide>(in, n, inner, kind == Reduction::sum_of_squares);
      write<Wide>(call.out, i, &sum, 1, std::is_integral_v<T> ? 1 : static_cast<Wide>(call.scale), call.accumulate);
      continue;
    }
    const int64_t position =
        position_of_extreme<Wide>(in, n, inner, kind == Reduction::max || kind == Reduction::argmax);
    if (kind == Reduction::argmax || kind == Reduction::argmin) {
      call.out.as<int64_t>()[i] = position;
    } else {
      const auto extreme = static_cast<Wide>(in[position * inner]);
      write(call.out, i, &extreme, 1);
    }
  }
}

}  // namespace

void reduce_scalars(const Reduce& call) {
  parallel_for(call.out.numel(), 4 * call.in.size(1), [&](int64_t begin, int64_t end) {
    with_type(call.in.dtype, [&]<class T>(T) { reduce_range<T>(call, begin, end); });
  });
}

void write_sums(const Reduce& call, int64_t first, const double* sums, int64_t count) {
  write(call.out, first, sums, count, call.scale, call.accumulate);
}

}  // namespace kinema::kernels::cpu
