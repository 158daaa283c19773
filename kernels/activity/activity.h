// The GPU's own record of the kernels that each call launches, through CUPTI.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace kinema::kernels {

/// Or a copy, or a fill.
struct GpuKernel {
  std::string name;
  double seconds = 0;
};

class ActivityLog {
 public:
  virtual ~ActivityLog() = default;

  /// What this thread launches between these belongs to that call.
  virtual void enter(uint64_t call) noexcept = 0;
  virtual void leave() noexcept = 0;

  /// By call and in order, those that have finished.
  virtual std::map<uint64_t, std::vector<GpuKernel>> kernels() = 0;
};

/// Only a GPU has this kernel. It leaves `log` null if another is open or, with a note, if CUPTI is not usable.
struct OpenActivityLog {
  static constexpr std::string_view kName = "open_activity_log";
  std::unique_ptr<ActivityLog>* log;
};

}  // namespace kinema::kernels
