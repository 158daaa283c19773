// The CPU's routes for a product.
#pragma once

#include "kernels/backend/backend.h"
#include "kernels/gemm/library.h"

namespace kinema::kernels::cpu {

/// Always by our own kernel, for which the rows of an operand may overlap.
void gemm_in_blocks(const Context& context, const Gemm& call);

void gemm_f64(const Context& context, const Gemm& call);

/// `call` with a copy of `b` in the type of `a`.
Gemm with_rounded_right(const Context& context, const Gemm& call);

void library_gemm(const Context& context, const LibraryGemm& call);

}  // namespace kinema::kernels::cpu
