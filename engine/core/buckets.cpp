#include "engine/core/buckets.h"

#include "engine/core/policy.h"

namespace kinema {

int64_t bucket_width(Device device, int64_t widest) { return has_cpu_policy(device) ? 1 : widest; }

int64_t bucket_of(const Tensor& size, int64_t least, int64_t most, int64_t count) {
  if (count == 0) count = has_cpu_policy(size.device()) ? 8 : 1;
  if (count == 1 || size.device() == Device::meta()) return most;  // counting takes the largest
  const int64_t width = ceil_div(most - least + 1, count);
  return most - (most - static_cast<int64_t>(size.item())) / width * width;
}

}  // namespace kinema
