#pragma once

#include "kernels/attention/attention.h"
#include "kernels/common/error.h"

namespace kinema::kernels::cuda {

/// A pass of dense attention, as the autotuner knows it.
template <class Call>
std::string name_of(const Call& call) {
  const AttentionProblem& p = call.problem;
  return concat(Call::kName, ' ', p.q.dtype, " q ", p.q.sizes, " v ", p.v.sizes, " scale ", double{p.scale},
                p.mask.causal ? " causal" : "", p.mask.key_valid ? " padded" : "", p.mask.bias ? " biased" : "",
                p.dropout.active() ? " dropout" : "", p.rotary ? " rotary" : "");
}

}  // namespace kinema::kernels::cuda
