#include "snake_kernel.h"

// A thread for each element.
__global__ void snake_kernel(SnakeCall call) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < call.count) call.run(i);
}

void snake_on_cuda(const SnakeCall& call, void* stream) {
  constexpr int kThreads = 256;
  snake_kernel<<<kinema::ceil_div(call.count, kThreads), kThreads, 0, static_cast<cudaStream_t>(stream)>>>(call);
  const cudaError_t status = cudaGetLastError();
  kinema::require<kinema::Error>(status == cudaSuccess, "snake: ", cudaGetErrorString(status));
}
