// The choice between our kernels and a vendor's library. See "cuDNN" in docs/gpu.md.
#pragma once

#include <string_view>

namespace kinema::kernels {

/// From now on the process times the routes of each shape, or goes back to the fixed rule. Only a GPU has this kernel.
struct Autotune {
  static constexpr std::string_view kName = "autotune";
  bool is_on;
};

}  // namespace kinema::kernels
