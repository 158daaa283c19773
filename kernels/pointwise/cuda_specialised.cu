#include <algorithm>
#include <limits>

#include "kernels/jit/cuda_calls.h"
#include "kernels/jit/cuda_chains.h"
#include "kernels/pointwise/pointwise.h"
#include "kernels/pointwise/specialised.cuh"

namespace kinema::kernels::cuda::jit {
namespace {

constexpr std::string_view kHeader = "kernels/pointwise/specialised.cuh";

bool is_repeated(const View& view) { return !view || view.stride(-1) == 0; }
bool is_dense(const View& view) { return view.strides == contiguous_strides(view.sizes); }

bool is_in_packs(const View& view) {
  const auto steps_by_packs = [](int64_t stride) { return stride % kPack == 0; };
  return have_packs(view) && view.stride(-1) == 1 && view.size(-1) % kPack == 0 &&
         std::all_of(view.strides.begin(), view.strides.end() - 1, steps_by_packs);
}

/// How a call is cut into items, of `run` elements along its last axis.
struct Cut {
  int64_t run;

  int64_t unit_of(const View& view) const { return is_repeated(view) ? 1 : run; }

  /// Whether its offsets have 32 bits.
  bool reaches(const View& view) const {
    int64_t last = 0;
    for (int axis = 0; axis < view.sizes.size(); ++axis) last += (view.size(axis) - 1) * view.stride(axis);
    return last / unit_of(view) <= std::numeric_limits<unsigned>::max();
  }

  PointwiseCall::Operand operand_of(const View& view, double value = 0) const {
    PointwiseCall::Operand operand{view.data, {}, static_cast<float>(value)};
    for (int axis = 0; view && axis < view.sizes.size(); ++axis) {
      operand.strides[axis] = view.stride(-1 - axis) * (axis == 0 ? run : 1) / unit_of(view);
    }
    return operand;
  }

  PointwiseCall call_of(const Pointwise& call) const {
    PointwiseCall map{operand_of(call.out)};
    for (int k = 0; k < 3; ++k) map.operands[k] = operand_of(call.inputs[k].view, call.inputs[k].value);
    for (int axis = 0; axis < call.out.sizes.size(); ++axis)
      map.sizes[axis] = call.out.size(-1 - axis) / (axis == 0 ? run : 1);
    return map;
  }
};

std::string layout_of(const View& view) {
  return is_repeated(view) ? instance("Single", type_of(view)) : instance("Packs", type_of(view), is_dense(view));
}

}  // namespace

bool run(const Context& context, const Pointwise& call) {
  const View &out = call.out, &a = call.inputs[0].view, &b = call.inputs[1].view, &c = call.inputs[2].view;
  const auto all = [&](auto holds) { return holds(out) && holds(a) && holds(b) && holds(c); };
  const int rank = out.sizes.size();
  if (call.compute != DType::f32 || rank > PointwiseCall::kMaxRank) return false;

  const bool by_packs = is_in_packs(out) && suits_flat(out.numel()) &&
                        all([](const View& view) { return is_repeated(view) || is_in_packs(view); });
  // The general kernel moves a single row of floats in packs too, but for its end.
  const bool is_one_row =
      rank == 1 && all([](const View& view) { return !view || (holds_floats(view) && view.stride(0) <= 1); });
  const Cut cut{by_packs ? kPack : 1};
  if ((!by_packs && (is_one_row || !suits_elements(out.numel()))) ||
      !all([&](const View& view) { return cut.reaches(view); }) || !is_wanted(context, call.bytes())) {
    return false;
  }
  const PointwiseCall map = cut.call_of(call);
  const auto chain = [&](std::string_view name, auto describe) {
    return Chain{{kHeader, instance(name, call.function, rank, describe(out), describe(a), describe(b), describe(c))},
                 &map};
  };
  if (by_packs) {
    run_flat(context, chain("Map", layout_of), out.numel());
  } else {
    const bool is_narrow = !all([](const View& view) { return !view || size_of(view.dtype) >= 4; });
    run_elements(context, chain("MapElements", [](const View& view) { return type_of(view); }), out.numel(), is_narrow);
  }
  return true;
}

bool run(const Context& context, const GatedBackward& call) {
  const int64_t width = call.dy.size(1);
  if (width % kPack != 0 || !suits_flat(call.dy.numel()) || !have_packs(call.dx, call.dy, call.x) ||
      !is_wanted(context, call.bytes())) {
    return false;
  }
  const GatedCall gated{call.dx.data, call.dy.data, call.x.data, width / kPack};
  const std::string type =
      instance("GatedGradient", call.unit == GatedBackward::Unit::swiglu ? "fn::Swiglu" : "fn::Geglu", type_of(call.dx),
               type_of(call.dy), type_of(call.x));
  run_flat(context, {{kHeader, type}, &gated}, call.dy.numel());
  return true;
}

}  // namespace kinema::kernels::cuda::jit
