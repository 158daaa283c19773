#include "engine/ops/bounds.h"

#include <algorithm>

#include "engine/compiler/trace.h"
#include "engine/ops/pointwise.h"

namespace kinema {

bool may_look_at(const Tensor& x) { return x.device() != Device::meta() && compiler::Trace::on(x.device()) == nullptr; }

Bounds bounds_of(const Tensor& index, std::optional<int64_t> ignored) {
  const Tensor host = index.to(Device::cpu()).contiguous();
  Bounds bounds;
  for (const int64_t value : std::span(host.data<int64_t>(), host.numel())) {
    if (value == ignored) {
      bounds.has_ignored = true;
    } else {
      bounds.lowest = std::min(bounds.lowest, value);
      bounds.highest = std::max(bounds.highest, value);
    }
  }
  return bounds;
}

Tensor from_front(const Tensor& index, int64_t size) {
  if (index.numel() == 0) return index;
  require(index.dtype() == DType::i64, "expected an i64 index, got ", index);
  if (may_look_at(index)) {
    const Bounds bounds = bounds_of(index);
    require<IndexError>(bounds.are_within(-size, size), "the index ",
                        bounds.lowest < -size ? bounds.lowest : bounds.highest, " is outside an axis of size ", size);
    if (bounds.lowest >= 0) return index;
  }
  return where(index < 0, index + size, index);
}

}  // namespace kinema
