// The seam between the pointwise kernel's tiling (cpu_tiling.h) and its vector arithmetic (cpu_vector.cpp).
#pragma once

#include "kernels/backend/backend.h"
#include "kernels/pointwise/chain.h"

namespace kinema::kernels::cpu {

/// Rows whose elements are adjacent.
struct Rows {
  void* data = nullptr;
  DType dtype = DType::f32;
  int64_t stride = 0;
};

/// Applies one function to `rows` x `columns` elements of {out, inputs...}.
using TileFunction = void (*)(const Rows* operands, int64_t rows, int64_t columns);

/// Entry `function` of fn::Functions, computed in f32 on rows of f32, bf16 or f16.
TileFunction vector_function(int function);

/// to[j][i] = from[i][j] for `rows` x `columns` elements of `from`, in f32, bf16 or f16.
void transpose_tile(const Rows& to, const Rows& from, int64_t rows, int64_t columns);

/// Drops out {out, input}, whose rows are whole ones of the draw or parts of a single one, from its element `first`.
void drop_tile(const Dropout& dropout, int64_t first, const Rows* operands, int64_t rows, int64_t columns);

void run_chain(const Context& context, const PointwiseChain& chain);
void gated_backward(const Context& context, const GatedBackward& call);

}  // namespace kinema::kernels::cpu
