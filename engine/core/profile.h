// Where the time goes: each kernel's share of it, and named ranges around them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/core/device.h"
#include "kernels/activity/activity.h"
#include "kernels/estimate/estimate.h"

namespace kinema {

namespace compiler {
class Trace;
}

/// A kernel's launch, or a range of them.
struct Span {
  std::string name;
  bool is_kernel = false;
  double flops = 0;               ///< of products, convolutions and attention
  double bytes = 0;               ///< the least that it must move: each operand once
  double start = 0, seconds = 0;  ///< by the device's clock; 0 on the meta device
  kernels::Estimate on_h100;
  std::vector<kernels::GpuKernel> launched;  ///< if the GPU says; `seconds` is then their sum
};

/// While it lives, it times what the calling thread launches on one device. Graphs are not used meanwhile.
class Profiler {
 public:
  explicit Profiler(Device device);
  ~Profiler();

  /// Waits for the device. They are in the order in which they began, and those still open are left out.
  std::vector<Span> spans() const;

  struct State;

 private:
  std::unique_ptr<State> state_;
};

bool is_profiling();

/// Names the work that is launched while it lives: for a Profiler and, as an NVTX range, for NVIDIA's tools.
class [[nodiscard]] TraceRange {
 public:
  TraceRange(Device device, std::string name) : TraceRange(device, Span{std::move(name)}) {}
  TraceRange(Device device, Span span);
  ~TraceRange();
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;

 private:
  Device device_;
  compiler::Trace* trace_;  ///< if there is one, it opens the range when the work is run
  int64_t position_ = -1;
};

}  // namespace kinema
