// Products and convolutions by oneDNN (2.6 to 3.x), whose API stays behind this header.
//
// Inputs are f32, or bf16 where `has_bf16`. An epilogue's addend, if there is one, must be the output itself.
#pragma once

#include "kernels/backend/backend.h"
#include "kernels/conv/conv.h"

namespace kinema::kernels::onednn {

// What an x86 processor offers, less what the environment variable DNNL_MAX_CPU_ISA hides.
bool has_avx2();
bool has_avx512();
bool has_bf16();
bool has_amx();

inline bool supports(DType dtype) { return dtype == DType::f32 || (dtype == DType::bf16 && has_bf16()); }

void run(const Context& context, const Gemm& call);

// Filters may have any strides. Every window meets the input, and fewer than `stride` positions lie beyond the last.

void run(const Context& context, const ConvForward& call);
/// Has no epilogue.
void run(const Context& context, const ConvDataGradient& call);
/// Never accumulates.
void run(const Context& context, const ConvFilterGradient& call);

}  // namespace kinema::kernels::onednn
