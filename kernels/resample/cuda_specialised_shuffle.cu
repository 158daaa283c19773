#include "kernels/jit/cuda_calls.h"
#include "kernels/jit/cuda_chains.h"
#include "kernels/resample/shuffle.h"
#include "kernels/resample/specialised_shuffle.cuh"

namespace kinema::kernels::cuda::jit {
namespace {

/// Whether the source's share of a pack is a power of two that fits in registers, and is whole channels if it is fine.
bool suits_source(const Regroup& call) {
  constexpr int64_t kMostTerms = 8;
  const int64_t slots = call.slots(call.out), given = call.slots(call.source);
  return std::has_single_bit<uint64_t>(std::max(slots, given) / std::min(slots, given)) &&
         given <= kMostTerms * slots && (!call.is_fine(call.source) || 2 * given >= slots);
}

}  // namespace

bool run(const Context& context, const Regroup& call) {
  constexpr int64_t kMostSlots = 1 << 20;
  const int64_t slots = call.slots(call.out);
  if (slots % kPack != 0 || slots > kMostSlots || (call.source && !suits_source(call)) ||
      !suits_flat(call.out.numel()) || !have_packs(call.out, call.base, call.source) ||
      !is_wanted(context, call.bytes())) {
    return false;
  }
  const auto layout = [&](const View& view) {
    return view ? instance(call.is_fine(view) ? "Fine" : "Coarse", type_of(view), call.slots(view))
                : instance("NoSlots", slots);
  };
  const RegroupCall regroup{call.out.data, call.base.data, call.source.data, call.width, call.scale};
  const std::string type = instance("Regrouped", layout(call.out), layout(call.base), layout(call.source));
  const Chain chain{{"kernels/resample/specialised_shuffle.cuh", type}, &regroup};
  const int64_t packs = call.out.numel() / kPack;
  if (bytes_in(call.base, call.source) >= 16 * packs) {
    run_flat(context, chain, call.out.numel());
  } else {  // one pack's inputs would be too few in flight
    run_elements(context, chain, packs, /*are_narrow=*/false);
  }
  return true;
}

}  // namespace kinema::kernels::cuda::jit
