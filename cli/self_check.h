#pragma once

#include "engine/core/device.h"

namespace kinema::cli {

/// Runs the heavy ops on the device, forward and backward in fp32 and bf16, against compositions of simple ops in f64
/// on the CPU; and then the optimiser. Prints a line for each, and returns whether all were right.
bool self_check(Device device);

}  // namespace kinema::cli
