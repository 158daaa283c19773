// Work along one axis, whose elements depend on each other: running totals, ordering, and moving single elements.
#pragma once

#include <bit>

#include "kernels/backend/backend.h"
#include "kernels/common/host_device.h"

namespace kinema::kernels {

/// out[i] = i
struct Iota {
  static constexpr std::string_view kName = "iota";
  View out;  ///< i64 [n]

  void operands(auto& use) { use.writes(out); }
  int64_t bytes() const { return out.bytes(); }
};

/// out[o, j, i] = the sum or the product of x[o, 0 .. j, i].
struct Scan {
  static constexpr std::string_view kName = "scan";
  View out, x;  ///< [outer, n, inner]; both f32, f64 or i64
  bool multiplies = false;

  void operands(auto& use) { use.writes(out).reads(x); }
  int64_t bytes() const { return bytes_in(out, x); }
};

/// The positions of each row's `count` first elements in sorted order. Equal ones keep theirs, and NaN is the largest.
struct Argsort {
  static constexpr std::string_view kName = "argsort";
  View order;  ///< i64 [rows, count]
  View x;      ///< [rows, n]; f32, f64 or i64
  bool descending = false;

  void operands(auto& use) { use.writes(order).reads(x); }
  int64_t bytes() const { return bytes_in(order, x); }
};

/// out[o, j, i] = table[o, index[o, j, i], i], for any type. An index out of range is as in kernels/index/index.h.
struct GatherElements {
  static constexpr std::string_view kName = "gather_elements";
  View out;    ///< [outer, n, inner]
  View table;  ///< [outer, rows, inner]
  View index;  ///< i64 like out, any strides

  void operands(auto& use) { use.writes(out).reads(table, index); }
  int64_t bytes() const { return 2 * out.bytes() + index.bytes(); }
};

/// table[o, index[o, j, i], i] = values[o, j, i], or +=, by rising j.
struct ScatterElements {
  static constexpr std::string_view kName = "scatter_elements";
  View table;   ///< [outer, rows, inner]; f32, f64 or i64
  View values;  ///< [outer, n, inner], of the same type
  View index;   ///< i64 like values, any strides
  bool adds = false;

  void operands(auto& use) { use.updates(table).reads(values, index); }
  int64_t bytes() const { return 2 * values.bytes() + index.bytes(); }
};

/// Calls `f` with a value of the type that `dtype` names: f32, f64 or i64.
template <class F>
void with_wide_type(DType dtype, const F& f) {
  if (dtype == DType::f32) return f(float{});
  if (dtype == DType::f64) return f(double{});
  f(int64_t{});
}

/// An element and its position, which order as Argsort does.
struct Ranked {
  uint64_t key;
  int64_t position;

  template <class T>
  KINEMA_HOST_DEVICE static Ranked of(T value, int64_t position, bool descending) {
    constexpr uint64_t kSign = uint64_t{1} << 63;
    uint64_t key = 0;
    if constexpr (std::is_integral_v<T>) {
      key = static_cast<uint64_t>(value) ^ kSign;
    } else {
      const auto bits = std::bit_cast<uint64_t>(static_cast<double>(value) + 0.0);  // -0 becomes 0
      const bool is_nan = (bits & ~kSign) > 0x7ff0000000000000;
      key = is_nan ? ~uint64_t{0} : (bits & kSign) != 0 ? ~bits : bits | kSign;
    }
    return {descending ? ~key : key, position};
  }

  KINEMA_HOST_DEVICE bool operator<(const Ranked& other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

namespace cpu {
void add_line(KernelTable& table);
}
namespace cuda {
void add_line(KernelTable& table);
}

}  // namespace kinema::kernels
