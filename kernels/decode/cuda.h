// Launching a kernel of decode/specialised.cuh's kind.
#pragma once

#include "kernels/backend/cuda.h"
#include "kernels/decode/decode.h"
#include "kernels/decode/specialised.cuh"

namespace kinema::kernels::cuda {

inline Release release_of(const Overlap& overlap) {
  return overlap.releases_late ? Release::after_wait : Release::at_start;
}

/// The kernel has one parameter, and `argument` points to it.
void launch_overlapping(const Context& context, const Overlap& overlap, const void* kernel, dim3 grid, int threads,
                        const void* argument, int shared_bytes = 0);

}  // namespace kinema::kernels::cuda
