// A block of threads takes each system, with the front in shared memory: a warp for a row, and a lane for a column.
#include "kernels/common/warp.cuh"
#include "kernels/frontal/frontal.h"

namespace kinema::kernels::cuda {
namespace {

__global__ void __launch_bounds__(kBlock)
    frontal_kernel(float* x, float* fronts, const float* damping, int64_t blocks, int width, int stride) {
  const int pitch = width + 1, size = width * pitch, warps = blockDim.x / kWarp;
  float *front = shared_memory<float>(), *known = front + size;
  const float added = damping[blockIdx.x];
  x += blockIdx.x * ((blocks - 1) * stride + width);
  fronts += blockIdx.x * blocks * size;

  const auto pivots_of = [&](int64_t t) { return t + 1 < blocks ? stride : width; };
  const auto inverse_pivot = [&](int k) {
    const float pivot = front[k * pitch + k] + added;
    return pivot > 0 ? 1 / pivot : NAN;
  };
  const auto copy = [&](float* to, const float* from, int count) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) to[i] = from[i];
  };
  // Of the upper triangle and the right side.
  const auto for_each_entry = [&](int first_row, const auto& body) {
    for (int i = first_row + warp_index(); i < width; i += warps) {
      for (int j = i + lane_index(); j < pitch; j += kWarp) body(i, j);
    }
  };

  for (int64_t t = 0; t < blocks; ++t) {
    float* stored = fronts + t * size;
    copy(front, stored, size);
    __syncthreads();
    for (int k = 0; k < pivots_of(t); ++k) {
      const float *above = front + k * pitch, scale = inverse_pivot(k);
      for_each_entry(k + 1, [&](int i, int j) { front[i * pitch + j] -= above[i] * scale * above[j]; });
      __syncthreads();
    }
    copy(stored, front, pivots_of(t) * pitch);
    for_each_entry(pivots_of(t), [&](int i, int j) {
      stored[size + (i - stride) * pitch + (j < width ? j - stride : j)] += front[i * pitch + j];
    });
    __syncthreads();
  }

  for (int64_t t = blocks - 1; t >= 0; --t) {
    const int pivots = pivots_of(t);
    copy(front, fronts + t * size, pivots * pitch);
    copy(known + pivots, x + t * stride + pivots, width - pivots);
    __syncthreads();
    for (int k = pivots - 1; k >= 0 && warp_index() == 0; --k) {
      float sum = 0;
      for (int j = k + 1 + lane_index(); j < width; j += kWarp) sum += front[k * pitch + j] * known[j];
      sum = warp_reduce(sum);
      if (lane_index() == 0) x[t * stride + k] = known[k] = (front[k * pitch + width] - sum) * inverse_pivot(k);
      __syncwarp();
    }
    __syncthreads();
  }
}

}  // namespace

void add_frontal(KernelTable& table) {
  table.add<FrontalSolve>([](const Context& context, const FrontalSolve& call) {
    const auto width = static_cast<int>(call.fronts.size(2));
    const Grid grid{call.x.size(0), std::min(kBlock, width * kWarp), width * (width + 2) * int{sizeof(float)}};
    launch(context, frontal_kernel, grid, call.x.as<float>(), call.fronts.as<float>(), call.damping.as<float>(),
           call.fronts.size(1), width, call.stride);
  });
}

}  // namespace kinema::kernels::cuda
