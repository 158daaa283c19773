// Launching kernels.
#pragma once

#include <algorithm>
#include <limits>
#include <type_traits>

#include "kernels/backend/cuda.h"
#include "kernels/common/thread.cuh"

namespace kinema::kernels::cuda {

/// Grids have one axis, since only x goes past 65,535.
struct Grid {
  int64_t blocks;
  int threads = kBlock;
  int shared_bytes = 0;  ///< dynamic; see shared_memory()
};

/// A thread for each item.
inline Grid grid_for(int64_t items) { return {ceil_div(items, kBlock)}; }

/// Enqueues `kernel`. Arguments convert to its parameters' types as in a call.
template <class... Parameters>
void launch(const Context& context, void (*kernel)(Parameters...), const Grid& grid,
            std::type_identity_t<Parameters>... arguments) {
  require(grid.blocks <= std::numeric_limits<int32_t>::max(), "a tensor is too large for one CUDA launch: it needs ",
          grid.blocks, " blocks. Use a smaller batch");
  const auto* function = reinterpret_cast<const void*>(kernel);
  if (grid.shared_bytes > 48 << 10) allow_shared_memory(context, function, grid.shared_bytes);
  void* addresses[] = {&arguments...};
  check(cudaLaunchKernel(function, static_cast<unsigned>(grid.blocks), grid.threads, addresses, grid.shared_bytes,
                         stream_of(context)),
        "launch a kernel");
}

}  // namespace kinema::kernels::cuda
