// The host's side of the Hopper kernels: when they may run, and the tensor maps through which they read memory.
#pragma once

#include <cuda.h>

#include <array>

#include "kernels/backend/cuda.h"

namespace kinema::kernels::cuda {

/// Tiles reach shared memory in panels of this many 16-bit columns, which are 128 bytes.
inline constexpr int kPanel = 64;

/// Whether the type has 16 bits, the GPU has compute capability 9.0, and KINEMA_CUDA_HOPPER is not `off`. If so, this
/// thread may make maps.
bool may_use_hopper(const Context& context, DType dtype);

/// Whether a chunked view can have a tensor map.
bool is_mappable(const View& view);

/// For copies of boxes of this shape, which are zero outside the view. A 16-bit box is one panel wide.
CUtensorMap box_map(const View& view, const Dims& box);

/// Windows along one axis: there are `count`, and number q starts at `first + q * stride`.
struct Windows {
  int64_t count, first, stride, taps;
};

/// Whether `patch_map` can describe these windows of an input [n, d, h, w, channels].
bool has_patch_map(const View& input, const std::array<Windows, 3>& windows);

/// For copies of a panel of channels, at one tap of each of `rows` successive windows. Padding is zero.
CUtensorMap patch_map(const View& input, const std::array<Windows, 3>& windows, int rows);

}  // namespace kinema::kernels::cuda
