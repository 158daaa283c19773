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
int64_t unit_of(const View& view) { return is_repeated(view) ? 1 : kPack; }
bool is_dense(const View& view) { return view.strides == contiguous_strides(view.sizes); }

bool suits(const View& view) {
  if (!view) return true;
  int64_t last = 0;
  for (int axis = 0; axis < view.sizes.size(); ++axis) last += (view.size(axis) - 1) * view.stride(axis);
  const auto steps_by_packs = [](int64_t stride) { return stride % kPack == 0; };
  const bool has_rows = view.stride(-1) == 1 && have_packs(view) &&
                        std::all_of(view.strides.begin(), view.strides.end() - 1, steps_by_packs);
  return (is_repeated(view) ? holds_floats(view) : has_rows) &&
         last / unit_of(view) <= std::numeric_limits<unsigned>::max();
}

std::string layout_of(const View& view) {
  return is_repeated(view) ? instance("Repeated", type_of(view)) : instance("Packs", type_of(view), is_dense(view));
}

PointwiseCall::Operand operand_of(const View& view, double value = 0) {
  PointwiseCall::Operand operand{view.data, {}, static_cast<float>(value)};
  for (int axis = 1; view && axis < view.sizes.size(); ++axis) {
    operand.strides[axis] = view.stride(-1 - axis) / unit_of(view);
  }
  return operand;
}

}  // namespace

bool run(const Context& context, const Pointwise& call) {
  const View& out = call.out;
  const auto& [a, b, c] = call.inputs;
  const int rank = out.sizes.size();
  if (call.compute != DType::f32 || rank > PointwiseCall::kMaxRank || out.size(-1) % kPack != 0 || is_repeated(out) ||
      !suits_flat(out.numel()) || !suits(out) || !suits(a.view) || !suits(b.view) || !suits(c.view) ||
      !is_wanted(context, call.bytes())) {
    return false;
  }
  PointwiseCall map{operand_of(out),
                    {operand_of(a.view, a.value), operand_of(b.view, b.value), operand_of(c.view, c.value)}};
  for (int axis = 0; axis < rank; ++axis) map.sizes[axis] = out.size(-1 - axis) / (axis == 0 ? kPack : 1);
  const std::string type =
      instance("Map", call.function, rank, layout_of(out), layout_of(a.view), layout_of(b.view), layout_of(c.view));
  run_flat(context, {{kHeader, type}, &map}, out.numel());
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
