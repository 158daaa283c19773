// What decides which kernels a GPU runs, and so a step's bits: the autotuner's choices, and the libraries at hand. A
// checkpoint keeps both. Every rank calls these together.
#pragma once

#include <string>

#include "engine/core/device.h"

namespace kinema::trainers {

/// Those of all ranks; empty on the CPU.
std::string routes_table(Device device);
/// Each rank takes its own choices again, or else those of the first. What cannot be restored gets a warning.
void restore_routes(Device device, const std::string& table);
/// Each rank takes the first's choices. The step at which that happens must not depend on where a run was resumed.
void agree_on_routes(Device device);

}  // namespace kinema::trainers
