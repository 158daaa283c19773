// One step of a recurrent layer, after its products. `driven` is the input's and `recalled` the hidden state's, each
// [..., gates * width] with the gates in PyTorch's order.
#pragma once

#include "engine/core/tensor.h"

namespace kinema {

struct LstmState {
  Tensor hidden, cell;
};

LstmState lstm_cell(const Tensor& driven, const Tensor& recalled, const Tensor& cell);
Tensor gru_cell(const Tensor& driven, const Tensor& recalled, const Tensor& hidden);

}  // namespace kinema
