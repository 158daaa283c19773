// The products that the CPU's vector kernels leave to others.
#pragma once

#include <vector>

#include "kernels/backend/backend.h"
#include "kernels/gemm/gemm.h"

namespace kinema::kernels::cpu {

void gemm_f64(const Context& context, const Gemm& call);

/// `call` with a copy of `b` in the type of `a`.
Gemm with_rounded_right(const Context& context, const Gemm& call);

/// In bf16 by oneDNN, which can use Intel's AMX.
void gemm_on_matrix_units(const Context& context, const Gemm& call);

}  // namespace kinema::kernels::cpu
