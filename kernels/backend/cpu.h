// What the CPU kernel families ask of each other.
#pragma once

#include "kernels/backend/backend.h"

namespace kinema::kernels::cpu {

void add_attention(KernelTable& table);
void add_attention_decode(KernelTable& table);
void add_batch_norm(KernelTable& table);
void add_conv(KernelTable& table);
void add_gemm(KernelTable& table);
void add_index(KernelTable& table);
void add_layer_norm(KernelTable& table);
void add_loss(KernelTable& table);
void add_optimizer(KernelTable& table);
void add_pointwise(KernelTable& table);
void add_random(KernelTable& table);
void add_reduce(KernelTable& table);
void add_resample(KernelTable& table);
void add_vq(KernelTable& table);

/// Copies between floating views of the same sizes and any strides, converting the type. `accumulate` adds instead.
void copy(const View& to, const View& from, bool accumulate = false);

/// ReLU in place, on a dense view. It follows oneDNN, whose own turns a NaN into 0.
void rectify(const View& view);

/// The values of `view`, dense, in scratch memory.
View dense_copy(const Context& context, const View& view);

/// The values of `view` as f32, in scratch memory unless they already are. Axes keep their order in memory.
View widen(const Context& context, const View& view);

/// The address of element `offset`.
inline void* address(const View& view, int64_t offset) { return view.as<char>() + offset * size_of(view.dtype); }

}  // namespace kinema::kernels::cpu
