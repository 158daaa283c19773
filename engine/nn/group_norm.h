#pragma once

#include "engine/nn/scope.h"
#include "engine/ops/group_norm.h"

namespace kinema::nn {

struct GroupNorm {
  GroupNorm(const Scope& s, int64_t groups, int64_t channels, double epsilon = 1e-5)
      : weight(s.parameter("weight", {channels}, constant(1))),
        bias(s.parameter("bias", {channels}, constant(0))),
        groups(groups),
        epsilon(epsilon) {
    require(groups > 0 && channels % groups == 0, s.name(), ": ", channels, " channels do not make ", groups,
            " equal groups");
  }

  Tensor operator()(const Tensor& x) const { return group_norm(x, weight, bias, {groups, epsilon}); }

  Tensor weight, bias;
  int64_t groups;
  double epsilon;
};

}  // namespace kinema::nn
