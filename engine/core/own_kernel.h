// The way to a kernel that is not one of Kinema's.
#pragma once

#include <functional>

#include "engine/core/device.h"

namespace kinema {

/// One call of a kernel, for each kind of device that it has been written for.
struct OwnKernel {
  std::function<void()> cpu;
  /// Enqueues the work on this cudaStream_t, and does not wait for it. The stream's GPU is the current one.
  std::function<void(void* stream)> cuda;
};

/// Runs the kernel for `device`, in order with Kinema's own; an error if there is none. The meta device runs nothing.
void run_kernel(std::string_view op, Device device, const OwnKernel& kernel);

}  // namespace kinema
