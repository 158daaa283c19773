// Pointwise maths, copies, casts and fills. Memory-bound.
#pragma once

#include <array>

#include "kernels/common/view.h"
#include "kernels/pointwise/functions.h"

namespace kinema::kernels {

/// A view, or the constant `value` where the view is absent.
struct Operand {
  View view;
  double value = 0;
};

/// out = function(inputs...).
///
/// Views have out's sizes, any strides (0 broadcasts) and any types: each is converted to `compute` as it is loaded,
/// and the result to out's type as C++ would (toward zero for integers, != 0 for bool). `out` may be one of the
/// inputs. Axes arrive sorted by out's strides and merged where they can be, so the dense case has one axis.
struct Pointwise {
  static constexpr std::string_view kName = "pointwise";
  int function;   ///< position in fn::Functions
  DType compute;  ///< f32, f64, or i64 for functions with kIntegers
  View out;       ///< at least one axis
  std::array<Operand, 3> inputs;
  std::string_view op = kName;

  std::string_view label() const { return op; }
  void operands(auto& use) { use.writes(out).reads(inputs[0].view, inputs[1].view, inputs[2].view); }
  int64_t bytes() const { return bytes_in(out, inputs[0].view, inputs[1].view, inputs[2].view); }
};

/// The gradient of y = unit(value, gate), where value and gate are the two halves of each row of x. All three are
/// dense, and f32, bf16 or f16.
struct GatedBackward {
  static constexpr std::string_view kName = "gated backward";
  enum class Unit { swiglu, geglu } unit;
  View dx;  ///< [rows, 2 * width]
  View dy;  ///< [rows, width]
  View x;   ///< like dx

  void operands(auto& use) { use.writes(dx).reads(dy, x); }
  int64_t bytes() const { return bytes_in(dx, dy, x); }
};

}  // namespace kinema::kernels
