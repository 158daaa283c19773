#pragma once

#include "engine/compiler/call.h"
#include "kernels/pointwise/chain.h"

namespace kinema::compiler {

/// The same work as a chain, if it can be one.
std::optional<kernels::PointwiseChain> chain_of(const Call& call);

}  // namespace kinema::compiler
