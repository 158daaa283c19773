// Ops that the CPU runs in one pass, and that other devices and types compose. All views are dense.
#pragma once

#include <array>

#include "kernels/backend/backend.h"

namespace kinema::kernels {

/// out = function(a, b), element by element, as the op of that name in engine/ops/math.h.
struct Formula {
  static constexpr std::string_view kName = "formula";
  enum class Function { rsqrt, sign, ceil, trunc, maximum, minimum, remainder, floor_divide, softplus, elu, hardswish };
  Function function;
  View out, a;                        ///< f32 [n]
  View b;                             ///< the same, with a stride of 0 or 1; absent for a function of one tensor
  std::array<float, 3> parameters{};  ///< the op's numbers, in its order

  void operands(auto& use) { use.writes(out).reads(a, b); }
  int64_t bytes() const { return bytes_in(out, a, b); }
};

struct Softmax {
  static constexpr std::string_view kName = "softmax";
  View out, x;  ///< f32 [rows, n]
  bool is_log = false;

  void operands(auto& use) { use.writes(out).reads(x); }
  int64_t bytes() const { return bytes_in(out, x); }
};

struct RowProducts {
  static constexpr std::string_view kName = "row_products";
  View out;  ///< f32 [rows]
  View x;    ///< f32 [rows, n]

  void operands(auto& use) { use.writes(out).reads(x); }
  int64_t bytes() const { return bytes_in(out, x); }
};

struct ReverseRows {
  static constexpr std::string_view kName = "reverse_rows";
  View out, x;  ///< f32 [rows, n]

  void operands(auto& use) { use.writes(out).reads(x); }
  int64_t bytes() const { return bytes_in(out, x); }
};

/// x on a diagonal and to one side of it, and zeros on the other.
struct Triangle {
  static constexpr std::string_view kName = "triangle";
  View out, x;           ///< [matrices, rows, columns], any type
  int64_t diagonal = 0;  ///< in [-rows, columns]
  bool is_lower = true;

  void operands(auto& use) { use.writes(out).reads(x); }
  int64_t bytes() const { return bytes_in(out, x); }
};

/// Each pixel of `out` is a weighted sum over a rectangle of x, by a filter for each axis.
struct FilterImages {
  static constexpr std::string_view kName = "filter_images";
  /// Output j is at j * step + origin in the input.
  struct Filter {
    enum class Kind {
      nearest,  ///< but at (j + origin) * step, in f32, rounded down
      linear,
      box,  ///< the mean of `width` entries from there on, or of those that are within `margin` of the input
    } kind = Kind::nearest;
    double step = 1, origin = 0;
    int64_t width = 0, margin = 0;
  };
  View out, x;  ///< f32 [batch, height, width, channels]
  std::array<Filter, 2> filters;
  bool is_transposed = false;  ///< x is the gradient of the filters' output, and `out` that of their input

  void operands(auto& use) { use.writes(out).reads(x); }
  int64_t bytes() const { return bytes_in(out, x); }
};

/// Bilinear samples of x at points whose coordinates, across and then down, span the image in [-1, 1].
struct SampleImages {
  static constexpr std::string_view kName = "sample_images";
  View out;     ///< f32 [batch, points, channels]
  View x;       ///< f32 [batch, height, width, channels], with zeros around it
  View points;  ///< f32 [batch, points, 2]
  bool align_corners = false;

  void operands(auto& use) { use.writes(out).reads(x, points); }
  int64_t bytes() const { return bytes_in(out, x, points); }
};

namespace cpu {
void add_formulas(KernelTable& table);
void add_row_passes(KernelTable& table);
void add_image_filters(KernelTable& table);
}  // namespace cpu

}  // namespace kinema::kernels
