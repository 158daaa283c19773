#include "engine/ops/recurrent.h"

#include "engine/ops/pointwise.h"

namespace kinema {
namespace {

/// [gates, ..., width]
Tensor by_gate(const char* op, const Tensor& product, int64_t gates, const Tensor& state) {
  require(product.size(-1) == gates * state.size(-1), op, ": ", product, " is not ", gates, " gates for ", state);
  return product.unflatten(-1, {gates, state.size(-1)}).movedim(-2, 0);
}

}  // namespace

LstmState lstm_cell(const Tensor& driven, const Tensor& recalled, const Tensor& cell) {
  enum { kWrite, kKeep, kCandidate, kShow };
  const Tensor gates = by_gate("lstm_cell", driven + recalled, 4, cell);
  const Tensor next = sigmoid(gates[kKeep]) * cell + sigmoid(gates[kWrite]) * tanh(gates[kCandidate]);
  return {sigmoid(gates[kShow]) * tanh(next), next};
}

Tensor gru_cell(const Tensor& driven, const Tensor& recalled, const Tensor& hidden) {
  enum { kReset, kKeep, kCandidate };
  const Tensor fresh = by_gate("gru_cell", driven, 3, hidden), old = by_gate("gru_cell", recalled, 3, hidden);
  const Tensor candidate = tanh(fresh[kCandidate] + sigmoid(fresh[kReset] + old[kReset]) * old[kCandidate]);
  return lerp(candidate, hidden, sigmoid(fresh[kKeep] + old[kKeep]));
}

}  // namespace kinema
