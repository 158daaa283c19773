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
/// Pointwise calls whose result exists already, such as a second cast of one tensor.
void remove_repeats(Program& program);
/// Pointwise calls go into the norm or the product beside them, where its contract has room.
void absorb_neighbours(Program& program);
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
/// Repeats calls instead of keeping their results, until the buffers that the program allocates fit `budget` bytes.
void fit_memory(Program& program, int64_t budget);

}  // namespace kinema::compiler
