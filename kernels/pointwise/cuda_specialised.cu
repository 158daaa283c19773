#include <algorithm>
#include <limits>

#include "kernels/jit/cuda_calls.h"
#include "kernels/jit/cuda_chains.h"
#include "kernels/pointwise/cuda_specialised.h"

namespace kinema::kernels::cuda::jit {
namespace {

constexpr std::string_view kHeader = "kernels/pointwise/specialised.cuh";

bool is_repeated(const View& view) { return !view || view.stride(-1) == 0; }
bool is_dense(const View& view) {
  const Dims dense = contiguous_strides(view.sizes);
  for (int axis = 0; axis < dense.size(); ++axis) {
    if (view.size(axis) > 1 && view.stride(axis) != dense[axis]) return false;
  }
  return true;
}

bool is_in_packs(const View& view) {
  const auto steps_by_packs = [](int64_t stride) { return stride % kPack == 0; };
  return have_packs(view) && view.stride(-1) == 1 && view.size(-1) % kPack == 0 &&
         std::all_of(view.strides.begin(), view.strides.end() - 1, steps_by_packs);
}

bool is_dropout(const PointwiseChain::Step& step) { return step.function == PointwiseChain::Step::kDropout; }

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
    count_items(call.out.sizes, map.sizes);
    return map;
  }

  FusedCall call_of(const PointwiseChain& chain) const {
    FusedCall fused{.dropouts = {Dropout(), Dropout()}};
    count_items(chain.sizes, fused.sizes);
    PackDraw* draw = fused.dropouts;
    for (size_t i = 0; i < chain.inputs.size(); ++i)
      fused.operands[i] = operand_of(chain.inputs[i].view, chain.inputs[i].value);
    for (size_t i = 0; i < chain.steps.size(); ++i) {
      fused.operands[PointwiseChain::kMostInputs + i] = operand_of(chain.steps[i].out);
      if (is_dropout(chain.steps[i])) *draw++ = chain.steps[i].dropout;
    }
    for (size_t k = 0; k < chain.sums.size(); ++k) fused.totals[k] = {chain.sums[k].out.data, chain.sums[k].accumulate};
    return fused;
  }

  void count_items(const Dims& sizes, Divisor<int>* items) const {
    for (int axis = 0; axis < sizes.size(); ++axis) items[axis] = sizes[-1 - axis] / (axis == 0 ? run : 1);
  }
};

/// "each(0), each(1), ..."
std::string listed(size_t count, const auto& each) {
  std::string list;
  for (size_t i = 0; i < count; ++i) list += concat(i > 0 ? ", " : "", each(static_cast<int>(i)));
  return list;
}

bool reaches_all(const Cut& cut, const PointwiseChain& chain) {
  const auto reaches = [&](const View& view) { return cut.reaches(view); };
  return std::ranges::all_of(chain.inputs, reaches, &Operand::view) &&
         std::ranges::all_of(chain.steps, reaches, &PointwiseChain::Step::out);
}

}  // namespace

bool suits_packs(const PointwiseChain& chain) {
  const auto can_read = [](const Operand& input) { return is_repeated(input.view) || is_in_packs(input.view); };
  const auto can_take = [](const PointwiseChain::Step& step) {
    return (!step.out || is_in_packs(step.out)) && suits_packs(step.dropout);
  };
  return chain.sizes[-1] % kPack == 0 && suits_flat(chain.sizes.product()) &&
         (chain.sums.empty() || suits_rows(chain.sizes)) && std::ranges::all_of(chain.inputs, can_read) &&
         std::ranges::all_of(chain.steps, can_take) && reaches_all({kPack}, chain);
}

FusedCall call_in_packs(const PointwiseChain& chain) { return Cut{kPack}.call_of(chain); }

std::string layout_of(const View& view) {
  return is_repeated(view) ? instance("Single", type_of(view)) : instance("Packs", type_of(view), is_dense(view));
}

std::string program_of(const PointwiseChain& chain, const LayoutOf& input_layout, const LayoutOf& result_layout) {
  int dropouts = 0;
  const auto input = [&](int i) { return instance("Input", i, input_layout(chain.inputs[i].view)); };
  const auto step = [&](int i) {
    const auto& [function, arguments, dtype, out, dropout] = chain.steps[i];
    return instance("Step", PointwiseChain::kMostInputs + i, is_dropout(chain.steps[i]) ? ~dropouts++ : function,
                    arguments[0], arguments[1], arguments[2], type_of(dtype), out ? result_layout(out) : "Absent");
  };
  return concat(instance("Inputs", listed(chain.inputs.size(), input)), ", ",
                instance("Steps", listed(chain.steps.size(), step)));
}

std::string program_by_rows(const PointwiseChain& chain) {
  const auto input_layout = [](const View& view) {
    return !is_repeated(view) && view.stride(1) == 0 ? instance("ByColumn", type_of(view)) : layout_of(view);
  };
  std::string program = program_of(chain, input_layout, layout_of);
  for (size_t k = 0; k < chain.sums.size(); ++k)
    program += ", " + instance("Sum", k, chain.sums[k].value, type_of(chain.sums[k].out));
  return program;
}

int64_t fetched_bytes(const PointwiseChain& chain) {
  int64_t bytes = 0;
  for (const Operand& input : chain.inputs) bytes += input.view.bytes() / chain.sizes.product();
  return bytes;
}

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

bool run(const Context& context, const PointwiseChain& chain) {
  static_assert(FusedCall::kValues == PointwiseChain::kMostValues);
  const auto& [sizes, inputs, steps, sums, ops] = chain;
  const int64_t count = sizes.product();
  const bool by_packs = suits_packs(chain);
  const Cut cut{by_packs ? kPack : 1};
  if ((!by_packs && (!sums.empty() || std::ranges::any_of(steps, is_dropout) || !suits_elements(count) ||
                     !reaches_all(cut, chain))) ||
      !is_wanted(context, chain.bytes())) {
    return false;
  }

  const FusedCall fused = cut.call_of(chain);
  const auto named = [&](const std::string& type) {
    return Chain{{"kernels/pointwise/specialised_chain.cuh", type}, &fused};
  };
  if (!by_packs) {
    const auto single = [](const View& view) { return instance("Single", type_of(view)); };
    run_elements(context, named(instance("Fused", sizes.size(), program_of(chain, single, single), "float")), count,
                 /*are_narrow=*/false);
  } else if (sums.empty()) {
    run_flat(context, named(instance("Fused", sizes.size(), program_of(chain, layout_of, layout_of))), count);
  } else {
    sum_strips(context, named(instance("FusedSums", program_by_rows(chain))), sizes, static_cast<int>(sums.size()),
               std::clamp<int64_t>(fetched_bytes(chain), 4, 16));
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
