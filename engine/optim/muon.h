#pragma once

#include "engine/core/tensor.h"

namespace kinema::optim {

/// Muon's step for each of `momenta` [count, rows, columns], in the current precision: nearly the closest orthogonal
/// matrix (Jordan et al., 2024), scaled to the size of AdamW's steps (Liu et al., arXiv:2502.16982).
Tensor muon_steps(const Tensor& momenta);

}  // namespace kinema::optim
