// The compiler's rewrites, in the order in which they run. docs/compiler.md describes them.
#pragma once

#include "engine/compiler/program.h"

namespace kinema::compiler {

/// Calls whose results nobody reads, and a chain's stores of such.
void remove_dead_calls(Program& program);
/// A tensor that was filled with a number is that number, to the pointwise calls that read it.
void fold_constants(Program& program);
/// A copy's source is made in its destination, or its readers read the source.
void remove_copies(Program& program);
/// Pointwise calls whose result exists already, such as a second cast of one tensor. In inference, GEMMs too.
void remove_repeats(Program& program);
/// In inference on a GPU, calls on a few rows become those of kernels/decode.
void specialise_few_rows(Program& program);
/// A ReLU or a SiLU goes into the norm before it, forward and backward.
void absorb_activations(Program& program);
/// So do a residual and a dropout before a norm, and a skip after it.
void absorb_into_norms(Program& program);
/// What is left of them goes into GEMMs and convolutions.
void absorb_into_products(Program& program);
/// Products that share an input become one.
void merge_products(Program& program);
/// Pointwise calls, dropouts and column sums over the same elements become one call.
void form_chains(Program& program);
/// On a GPU, a chain that reads a large 16-bit product becomes its epilogue.
void chain_products(Program& program);
/// In an FP8 precision, linear layers' products take quantised factors, where that beats even an epilogue.
void quantise_products(Program& program);
/// On a GPU, a layer norm and the chain beside it become one call.
void chain_norms(Program& program);
/// On a GPU, small calls that do not depend on each other become one.
void batch_small_calls(Program& program);
/// Lets those of kernels/decode start before their predecessors end. It comes last, since it depends on the order.
void overlap_launches(Program& program);
/// Repeats calls instead of keeping their results, until the buffers that the program allocates fit `budget` bytes.
void fit_memory(Program& program, int64_t budget);

}  // namespace kinema::compiler
