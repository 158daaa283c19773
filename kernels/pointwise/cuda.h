#pragma once

#include "kernels/backend/cuda.h"
#include "kernels/pointwise/chain.h"

namespace kinema::kernels::cuda {

void run_chain(const Context& context, const PointwiseChain& chain);
void run_batch(const Context& context, const ChainBatch& batch);

}  // namespace kinema::kernels::cuda
