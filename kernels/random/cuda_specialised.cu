#include "kernels/jit/cuda_calls.h"
#include "kernels/jit/cuda_chains.h"
#include "kernels/random/random.h"
#include "kernels/random/specialised.cuh"

namespace kinema::kernels::cuda::jit {

bool run(const Context& context, const ApplyDropout& call) {
  if (!suits_flat(call.out.numel()) || !suits_packs(call.dropout) || !have_packs(call.out, call.x, call.addend) ||
      !is_wanted(context, call.bytes())) {
    return false;
  }
  const DropoutCall dropout{call.out.data, call.x.data, call.addend.data, call.dropout};
  const std::string type =
      instance("Dropped", type_of(call.dropout), type_of(call.out), type_of(call.x), type_of(call.addend));
  run_flat(context, {{"kernels/random/specialised.cuh", type}, &dropout}, call.out.numel());
  return true;
}

}  // namespace kinema::kernels::cuda::jit
