// Stands in, for NVRTC, for the headers that bring the host's side of a kernel with them. This is the little of them
// that the embedded headers name.
#pragma once

#include "kernels/common/floats.cuh"

struct alignas(128) CUtensorMap {
  uint64_t opaque[16];
};

namespace kinema::kernels::cuda {

inline constexpr int kPanel = 64;

struct Grid {
  int64_t blocks;
  int threads, shared_bytes;
};

}  // namespace kinema::kernels::cuda
