// Checking indices on the host, since a GPU's kernels cannot throw. Internal.
#pragma once

#include <optional>

#include "engine/core/tensor.h"

namespace kinema {

class IndexError : public InputError {
 public:
  using InputError::InputError;
};

/// Not in compiled work, where a look would end the plan.
bool may_look_at(const Tensor& x);

struct Bounds {
  int64_t lowest = INT64_MAX, highest = INT64_MIN;
  bool has_ignored = false;

  bool are_within(int64_t first, int64_t end) const { return lowest >= first && highest < end; }
};

/// Of an i64 index, but for the entries that are `ignored`.
Bounds bounds_of(const Tensor& index, std::optional<int64_t> ignored = {});

/// An i64 index into `size` entries, with the negative ones, which count from the end, counted from the front.
Tensor from_front(const Tensor& index, int64_t size);

}  // namespace kinema
