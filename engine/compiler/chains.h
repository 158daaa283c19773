#pragma once

#include "engine/compiler/call.h"
#include "kernels/pointwise/chain.h"

namespace kinema::compiler {

/// The same work as a chain, if it can be one.
std::optional<kernels::PointwiseChain> chain_of(const Call& call);

/// Gives it other sizes with the same product. If its views cannot take them it says no, and is spoiled.
bool reshape(kernels::PointwiseChain& chain, const Dims& sizes);

}  // namespace kinema::compiler
