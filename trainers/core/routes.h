// The kernels that machine.fast has chosen by timing them. A checkpoint keeps them, since they decide a step's bits.
#pragma once

#include <string>

#include "engine/core/device.h"

namespace kinema::trainers {

/// Those of all ranks, as a table; empty if there are none. Every rank calls it together.
std::string timed_routes(Device device);
/// This rank takes its own again, or else those of the first.
void restore_routes(Device device, const std::string& table);

}  // namespace kinema::trainers
