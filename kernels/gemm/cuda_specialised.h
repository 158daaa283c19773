// The host's side of specialised.cuh.
#pragma once

#include "kernels/gemm/chained.h"
#include "kernels/jit/cuda.h"

namespace kinema::kernels::cuda::jit {

/// The numbers of finishers with which one kernel can make the call here, the likeliest first. There may be none.
std::vector<int> finishers_for(const Context& context, const ChainedGemm& call);

Symbol kernel_of(const ChainedGemm& call, int finishers);

/// Changes with the kernel's code, and with its compiler.
uint64_t hash_of_kernel(const Context& context, const ChainedGemm& call, int finishers);

void run(const Context& context, const ChainedGemm& call, int finishers);

}  // namespace kinema::kernels::cuda::jit
