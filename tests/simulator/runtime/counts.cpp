// Lets a test read the counts while it runs.
#include "tests/simulator/machine/counter.h"
#include "tests/simulator/runtime/device.h"

namespace kinema::sim {

KINEMA_EXPORT void kinema_sim_take_counts(Counts* counts) {
  const auto lock = Device::get();
  *counts = Counter::take();
}

/// So far, of the kernels with `text` in their mangled names.
KINEMA_EXPORT uint64_t kinema_sim_launches(const char* text) {
  const auto device = Device::get();
  uint64_t launches = 0;
  for (const Kernel& kernel : device->registry.kernels()) {
    if (kernel.name.find(text) != std::string::npos) launches += kernel.launches;
  }
  return launches;
}

}  // namespace kinema::sim
