// The CPU and a GPU trade time for memory differently: in what they keep, round or take in parts. Internal.
#pragma once

#include "engine/core/device.h"
#include "engine/core/scoped.h"

namespace kinema {

/// Whether work on `device` makes the CPU's choices.
bool has_cpu_policy(Device device);

/// The meta device makes a GPU's choices, unless it counts for the CPU in one of these scopes.
class CountingForCpu {
 public:
  explicit CountingForCpu(bool for_cpu);

 private:
  Scoped<bool> for_cpu_;
};

}  // namespace kinema
