// The products that the CPU's vector kernels leave to others.
#pragma once

#include "kernels/backend/backend.h"
#include "kernels/gemm/library.h"

namespace kinema::kernels::cpu {

void gemm_f64(const Context& context, const Gemm& call);

/// `call` with a copy of `b` in the type of `a`.
Gemm with_rounded_right(const Context& context, const Gemm& call);

void library_gemm(const Context& context, const LibraryGemm& call);

}  // namespace kinema::kernels::cpu
