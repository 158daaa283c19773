#include "engine/nn/tokenwise.h"

#include "engine/core/policy.h"

namespace kinema::nn {

Tensor tokenwise(const std::function<Tensor(const Tensor&)>& function, const Tensor& x, int64_t most) {
  const int64_t count = x.numel() / x.size(-1), parts = ceil_div(count, most);
  if (parts <= 1 || !has_cpu_policy(x.device())) return function(x);
  const Tensor tokens = x.flatten(0, -2), y = empty(tokens.shape(), x.dtype(), x.device());
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t first = count * part / parts, length = count * (part + 1) / parts - first;
    y.narrow(0, first, length).copy_(function(tokens.narrow(0, first, length)));
  }
  return y.reshape(x.shape());
}

}  // namespace kinema::nn
