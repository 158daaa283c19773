// What the engine keeps for each device. Internal.
#pragma once

#include <vector>

#include "engine/core/allocator.h"

namespace kinema {

struct DeviceState {
  DeviceState(Device device, kernels::Backend* backend);

  kernels::Runtime& runtime() const { return *backend->runtime; }
  kernels::GpuRuntime& gpu() const { return static_cast<kernels::GpuRuntime&>(runtime()); }

  /// A stream that nothing else uses until it is returned.
  kernels::StreamHandle borrow_stream();
  void return_stream(kernels::StreamHandle stream) noexcept;

  kernels::Backend* backend;  ///< null on the meta device
  kernels::DeviceInfo info;
  kernels::StreamHandle main_stream = nullptr;
  CachingAllocator allocator;

 private:
  std::mutex mutex_;
  std::vector<kernels::StreamHandle> spare_streams_;
};

/// KINEMA_CUDA_LIBRARY if that is set; else lib/ beside the program's folder; else wherever the loader looks.
std::string cuda_library_path();

/// Made on first use, and never destroyed: tensors in static storage may outlive anything else.
DeviceState& device_state(Device device);

/// The same, after making the device the calling thread's current one.
DeviceState& activate(Device device);

/// Later work on `later` waits for what `earlier` has been given so far.
void order_streams(kernels::Runtime& runtime, kernels::StreamHandle earlier, kernels::StreamHandle later);

}  // namespace kinema
