// The choice between our kernels and a vendor's library. See "cuDNN" in docs/gpu.md.
#pragma once

#include <map>
#include <string>

namespace kinema::kernels {

/// From now on the process times the routes of each shape, or goes back to the fixed rule. Only a GPU has this kernel.
struct Autotune {
  static constexpr std::string_view kName = "autotune";
  bool is_on;
};

/// Adds `choices` to the autotuner's, in place of any that it has or would find, and then fills it with them all. Each
/// is for one task, GPU and version of cuDNN.
struct TimedRoutes {
  static constexpr std::string_view kName = "timed_routes";
  using Choices = std::map<std::string, int>;
  Choices* choices;
};

}  // namespace kinema::kernels
