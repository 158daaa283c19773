// Lets a test read the counts while it runs.
#include "tests/simulator/machine/counter.h"
#include "tests/simulator/runtime/device.h"

namespace kinema::sim {

KINEMA_EXPORT void kinema_sim_take_counts(Counts* counts) {
  const auto lock = Device::get();
  *counts = Counter::take();
}

}  // namespace kinema::sim
