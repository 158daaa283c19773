// Spelling a chain as the types of specialised_chain.cuh, for a kernel that walks it in packs.
#pragma once

#include <functional>

#include "kernels/pointwise/chain.h"
#include "kernels/pointwise/specialised_chain.cuh"

namespace kinema::kernels::cuda::jit {

bool suits_packs(const PointwiseChain& chain);
FusedCall call_in_packs(const PointwiseChain& chain);

/// Packs, or a Single.
std::string layout_of(const View& view);

using LayoutOf = std::function<std::string(const View&)>;

/// Its Inputs and Steps.
std::string program_of(const PointwiseChain& chain, const LayoutOf& input_layout, const LayoutOf& result_layout);

/// For a kernel that walks down [groups, rows, width]: its Inputs, Steps and any Sums.
std::string program_by_rows(const PointwiseChain& chain);
/// For each element, without what is broadcast.
int64_t fetched_bytes(const PointwiseChain& chain);

}  // namespace kinema::kernels::cuda::jit
