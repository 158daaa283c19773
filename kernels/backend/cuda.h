// What the CUDA kernel families ask of the runtime and of each other. Device code's vocabulary is in common/*.cuh.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/backend/backend.h"

namespace kinema::kernels::cuda {

void add_attention_backward(KernelTable& table);
void add_attention_decode(KernelTable& table);
void add_attention_forward(KernelTable& table);
void add_batch_norm(KernelTable& table);
void add_conv(KernelTable& table);
void add_gemm(KernelTable& table);
void add_index(KernelTable& table);
void add_layer_norm(KernelTable& table);
void add_loss(KernelTable& table);
void add_optimizer(KernelTable& table);
void add_pointwise(KernelTable& table);
void add_random(KernelTable& table);
void add_reduce(KernelTable& table);
void add_resample(KernelTable& table);
void add_vq(KernelTable& table);

/// Throws an Error unless `status` is success. `action` completes "CUDA failed to ...".
void check(cudaError_t status, const char* action);

inline cudaStream_t stream_of(const Context& context) { return static_cast<cudaStream_t>(context.stream); }

struct Gpu {
  int multiprocessors;
  int shared_bytes;  ///< the most that one block may have
};

const Gpu& gpu_of(const Context& context);

/// Lets `kernel` be launched with that much dynamic shared memory. All threads share its limit, so that only rises.
void allow_shared_memory(const Context& context, const void* kernel, int bytes);

inline bool is_aligned(const void* address, int64_t bytes) { return reinterpret_cast<intptr_t>(address) % bytes == 0; }

inline void clear(const Context& context, void* memory, int64_t bytes) {
  check(cudaMemsetAsync(memory, 0, bytes, stream_of(context)), "clear memory");
}

/// Copies between f32, bf16 and f16 views of the same sizes and any strides, converting the type. `accumulate` adds.
void copy(const Context& context, const View& to, const View& from, bool accumulate = false);

/// ReLU in place, on a dense view. It follows cuBLASLt and cuDNN, whose own are not sure to let a NaN through.
void rectify(const Context& context, const View& view);

/// Sums `parts`, [groups, count, the rest of out], over `count` in a fixed order.
void sum_parts(const Context& context, const View& out, float* parts, int64_t groups, int64_t count, bool accumulate);

/// Whether `view` can be read 16 bytes at a time: every run of its last axis is a whole number of aligned chunks.
bool is_chunked(const View& view);

/// `view` if it is chunked, and otherwise a dense copy in scratch memory whose last axis is padded with zeros until it
/// is.
View chunked(const Context& context, const View& view);

}  // namespace kinema::kernels::cuda
