// Recognising pointwise calls.
#pragma once

#include <algorithm>

#include "engine/compiler/program.h"
#include "kernels/pointwise/pointwise.h"

namespace kinema::compiler {

namespace fn = kernels::fn;

template <class F>
constexpr int number_of() {
  return fn::Functions::index_of<F>();
}

/// Null unless the call is a pointwise F.
template <class F>
kernels::Pointwise* applying(const Call& call) {
  auto* map = call.as<kernels::Pointwise>();
  return map != nullptr && map->function == number_of<F>() ? map : nullptr;
}

/// Whether all its views are contiguous.
inline bool is_flat(const kernels::Pointwise& map) {
  return is_contiguous(map.out) &&
         std::ranges::all_of(map.inputs, [](const auto& input) { return !input.view || is_contiguous(input.view); });
}

/// Whether a call writes nothing that it has as another operand, but for `allowed`.
inline bool is_unaliased(const Call& call, const View& allowed = {}) {
  const std::vector<Use> uses = call.uses();
  for (const Use& use : uses) {
    const auto aliases = [&](const Use& other) { return overlap(use.view, other.view); };
    if (use.writes() && std::ranges::count_if(uses, aliases) > (coincide(use.view, allowed) ? 2 : 1)) return false;
  }
  return true;
}

/// Whether no call is a linear layer's backward pass.
inline bool is_inference(const Program& program) {
  for (int position = 0; position < program.size(); ++position) {
    if (program[position] && program[position].origin.role == Role::gradient) return false;
  }
  return true;
}

/// Program::join, unless `both` would write one of its other operands.
inline bool join_unaliased(Program& program, int first, int second, Call both, const View& may_alias = {}) {
  return is_unaliased(both, may_alias) && program.join(first, second, std::move(both));
}

/// f32, bf16 or f16.
inline bool holds_floats(const View& view) { return view.dtype == DType::f32 || is_half(view.dtype); }

/// A contiguous view's elements, under the sizes of another.
inline View shaped_like(const View& like, const View& view) {
  return view ? kernels::dense_view(view.data, view.dtype, like.sizes) : View();
}

}  // namespace kinema::compiler
