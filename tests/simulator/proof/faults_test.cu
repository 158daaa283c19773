// A planted bug for every check on kernels and launches. Where a fix exists, the fixed twin must pass.
#undef NDEBUG
#include <cuda_pipeline.h>

#include <cassert>

#include "tests/simulator/proof/support.h"

namespace kinema::sim {
namespace {

template <class F>
__global__ void run_kernel(F f, int* p, bool fixed) {
  __shared__ __align__(16) int tile[64];
  f(p, tile, static_cast<int>(threadIdx.x), fixed);
}

/// Runs `f(p, tile, thread, fixed)`, where p holds 256 numbers.
template <class F>
void run(F f, bool fixed, int blocks, int threads) {
  const Buffer<int> buffer(small_integers<int>(256, 1));
  run_kernel<<<blocks, threads>>>(f, buffer.get(), fixed);
}

// Each case is a kernel's body, run once with `fixed` and once without.
#define PLANTED(name, report, blocks, threads, ...)                                        \
  struct name {                                                                            \
    __device__ void operator()(int* p, int* tile, int t, bool fixed) const { __VA_ARGS__ } \
  };                                                                                       \
  TEST(KernelFaults, name) {                                                               \
    run(name(), true, blocks, threads);                                                    \
    EXPECT_FAULT(run(name(), false, blocks, threads), report);                             \
  }

// clang-format off
PLANTED(OutOfBounds, "4 bytes at offset 1024 of an allocation of 1024 bytes.*run_kernel.*thread .63, 0, 0. of block .3, 0, 0..*faults_test.cu:[0-9]+",
        4, 64, p[blockIdx.x * 64 + t + !fixed] = 1;)
PLANTED(BeforeTheStart, "out of bounds: 4 bytes at offset -4 ", 1, 32, p[t - !fixed] = 1;)
PLANTED(Misaligned, "misaligned address: 16 bytes", 1, 1, *reinterpret_cast<int4*>(p + (fixed ? 4 : 2)) = {1, 2, 3, 4};)
PLANTED(SharedOverrun, "out of bounds.*offset 256 of a shared array of 256", 1, 64,
        tile[t + !fixed] = t; __syncthreads(); p[t] = tile[63 - t];)
PLANTED(LocalOverrun, "out of bounds.*local memory", 1, 1,
        int own[8]; for (int i = 0; i < 8; ++i) own[i] = p[i]; p[0] = own[(p[9] & 7) + (fixed ? 0 : 8)];)
PLANTED(UnwrittenShared, "unwritten memory.*shared array", 1, 64,
        if (fixed || t > 0) tile[t] = t; __syncthreads(); p[t] = tile[63 - t];)
PLANTED(ReadBeforeBarrier, "race between threads.*reads.*no __syncthreads", 1, 64,
        tile[t] = t; if (fixed) __syncthreads(); if (t >= 32) p[t] = tile[t - 32];)
PLANTED(OverwriteBeforeBarrier, "race between threads.*writes.*read, with no __syncthreads", 1, 64,
        tile[t] = t; __syncthreads(); if (t >= 32) p[t] = tile[t - 32]; if (fixed) __syncthreads(); tile[t] = -1;)
PLANTED(MissingSyncwarp, "no __syncwarp", 1, 32, tile[t] = t; if (fixed) __syncwarp(); p[t] = tile[t ^ 1];)
PLANTED(HalvesOfOneWord, "race between threads", 1, 64, reinterpret_cast<short*>(p)[fixed ? t : t / 2] += t + 1;)
PLANTED(RaceBetweenBlocks, "race between blocks", 2, 1, if (fixed) atomicAdd(p, 1); else ++*p;)
PLANTED(MissingFence, "race between blocks", 2, 1,
        p[1 + blockIdx.x] = 7; if (fixed) __threadfence(); if (atomicExch(p, 99) == 99) p[3] = p[1];)
PLANTED(ShuffleFromAbsentLane, "shuffle from an absent lane: lane 16", 1, 32,
        if (t < 16) p[t] = __shfl_xor_sync(0xffff, t, fixed ? 8 : 16);)
PLANTED(WrongMask, "wrong member mask", 1, 32, p[t] = __ballot_sync(fixed ? ~0u : 0xffff, t & 1);)
PLANTED(DivergentWarp, "divergent warp", 1, 32,
        if (t < 16) p[t] = __shfl_sync(fixed ? 0xffff : ~0u, t, 0); __syncthreads();)
PLANTED(DivergentBarrier, "divergent barrier", 1, 64, if (fixed || t < 32) __syncthreads(); p[t] = t; __syncthreads();)
PLANTED(Deadlock, "deadlock", 1, 64, asm volatile("bar.sync 1, %0;" ::"r"(fixed ? 64 : 96));)
PLANTED(WaitForLaterBlock, "endless loop", 2, 1,
        volatile int* flag = p; if (blockIdx.x == !fixed) *flag = 99; else while (*flag != 99) {})
PLANTED(MissingCopyWait, "asynchronous copy in flight", 1, 32,
        for (int i : {t, t + 32}) { __pipeline_memcpy_async(tile + i, p + i, 4); __pipeline_commit(); }
        __pipeline_wait_prior(1); if (fixed) __pipeline_wait_prior(0); p[t] = tile[t + 32];)
PLANTED(PartialWarpOnTensorCore, "partial warp", 1, 32,
        if (!fixed && t == 5) return; asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(p[t]) : "r"(t));)
PLANTED(Trap, "trap", 1, 1, if (!fixed) __trap();)
PLANTED(Assertion, "assertion failed: fixed", 1, 1, assert(fixed);)
// clang-format on

__global__ void increment(int* p) { ++*p; }

TEST(KernelFaults, BadPointers) {
  int on_host = 0, *freed = Buffer<int>(1).get();
  const Buffer<int> unwritten(1);
  EXPECT_FAULT((increment<<<1, 1>>>(&on_host)), "host pointer");
  EXPECT_FAULT((increment<<<1, 1>>>(nullptr)), "null pointer");
  EXPECT_FAULT((increment<<<1, 1>>>(freed)), "use after free");
  EXPECT_FAULT((increment<<<1, 1>>>(unwritten.get())), "unwritten memory");
#if defined(__x86_64__)
  EXPECT_FAULT(*static_cast<volatile int*>(unwritten.get()) = 1, "device pointer on the host");
#endif
}

template <class Index>
__global__ void clear(char* p, int stride) {
  p[static_cast<Index>(blockIdx.x) * stride + static_cast<Index>(threadIdx.x)] = 0;
}

TEST(KernelFaults, IndexOverflowAtProductionSize) {
  const Setting ends_only("KINEMA_SIM_ENDS_ONLY", "1");
  const Buffer<char> huge(size_t{3} << 30);
  clear<int64_t><<<3 << 22, 256>>>(huge.get(), 256);
  EXPECT_FAULT((clear<int><<<3 << 22, 256>>>(huge.get(), 256)), "out of bounds");
}

__global__ void unknown_instruction() { asm volatile("pmevent 1;"); }
__global__ void unknown_modifier(int* p) { asm("prmt.b32.f4e %0, %1, %1, %1;" : "=r"(*p) : "r"(*p)); }

TEST(KernelFaults, UnknownPtx) {
  EXPECT_FAULT((unknown_instruction<<<1, 1>>>()), "unknown instruction pmevent.*faults_test.cu");
  EXPECT_FAULT((unknown_modifier<<<1, 1>>>(nullptr)), "unknown modifier .f4e");
}

__global__ void idle() {}
__global__ void __launch_bounds__(64) bounded() {}

__global__ void hungry(volatile int* p) {
  int held[100];
#pragma unroll
  for (int i = 0; i < 100; ++i) held[i] = p[i];
#pragma unroll
  for (int i = 0; i < 100; ++i) p[i] = held[99 - i];
}

TEST(LaunchFaults, Shapes) {
  EXPECT_FAULT((idle<<<0, 1>>>()), "empty");
  EXPECT_FAULT((idle<<<1, dim3(64, 17)>>>()), "block is too large");
  EXPECT_FAULT((idle<<<dim3(1, 65536), 1>>>()), "grid is too large");
  EXPECT_FAULT((bounded<<<1, 65>>>()), "launch bounds allow 64");
  EXPECT_FAULT((hungry<<<1, 1024>>>(nullptr)), "too many registers: at 1[0-9][0-9] a thread");
}

TEST(LaunchFaults, SharedMemoryNeedsOptIn) {
  cudaDeviceProp gpu;
  EXPECT_CUDA(cudaGetDeviceProperties(&gpu, 0));
  const int most = (gpu.major == 9 ? 227 : gpu.minor == 6 ? 99 : 163) << 10;
  EXPECT_FAULT((idle<<<1, 1, (48 << 10) + 1>>>()), "dynamic shared memory");
  EXPECT_EQ(cudaFuncSetAttribute(idle, cudaFuncAttributeMaxDynamicSharedMemorySize, most + 1), cudaErrorInvalidValue);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidValue);
  EXPECT_CUDA(cudaFuncSetAttribute(idle, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
  EXPECT_FAULT(cudaFuncSetAttribute(idle, cudaFuncAttributeMaxDynamicSharedMemorySize, most - 1), "lowered limit");
  idle<<<1, 1, most>>>();
  int blocks = 0;
  EXPECT_CUDA(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, idle, 128, most / 3));
  EXPECT_EQ(blocks, 2);
}

class Streams : public testing::Test {
 protected:
  Streams() {
    for (cudaStream_t* stream : {&a, &b}) EXPECT_CUDA(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
    EXPECT_CUDA(cudaEventCreate(&event));
    EXPECT_CUDA(cudaMallocHost(&pinned, sizeof(int)));
    EXPECT_CUDA(cudaMemsetAsync(x.get(), 0, sizeof(int), a));
  }

  cudaStream_t a, b;
  cudaEvent_t event;
  int* pinned;
  Buffer<int> x{1}, y{1};
};

TEST_F(Streams, NeedAnEventBetweenThem) {
  EXPECT_CUDA(cudaEventRecord(event, a));
  EXPECT_FAULT((increment<<<1, 1, 0, b>>>(x.get())), "race between streams.*cudaMemsetAsync wrote");
  EXPECT_CUDA(cudaStreamWaitEvent(b, event));
  EXPECT_CUDA(cudaMemcpyAsync(y.get(), x.get(), sizeof(int), cudaMemcpyDeviceToDevice, b));
  EXPECT_FAULT((increment<<<1, 1, 0, a>>>(x.get())), "race between streams.*cudaMemcpyAsync read");
  EXPECT_FAULT(cudaFreeAsync(x.get(), a), "race between streams");
  EXPECT_FAULT(y.read(), "race between streams");
  EXPECT_CUDA(cudaStreamSynchronize(b));
  EXPECT_EQ(y.read()[0], 0);
}

TEST_F(Streams, BlockingCopyOrdersOnlyTheDefaultStream) {
  const Buffer<int> uploaded(std::vector<int>{4});
  EXPECT_FAULT((increment<<<1, 1, 0, a>>>(uploaded.get())), "race between streams.*cudaMemcpy wrote");
  increment<<<1, 1, 0, cudaStreamPerThread>>>(uploaded.get());
  EXPECT_EQ(uploaded.read()[0], 5);
}

TEST_F(Streams, PinnedCopiesLastUntilTheHostWaits) {
  *pinned = 7;
  EXPECT_CUDA(cudaMemcpyAsync(x.get(), pinned, sizeof(int), cudaMemcpyHostToDevice, a));
  EXPECT_FAULT((*pinned = 9, cudaStreamSynchronize(a)), "pinned memory in use");
  increment<<<1, 1, 0, a>>>(x.get());
  EXPECT_CUDA(cudaMemcpyAsync(pinned, x.get(), sizeof(int), cudaMemcpyDeviceToHost, a));
  EXPECT_CUDA(cudaEventRecord(event, a));
  EXPECT_EQ(cudaEventQuery(event), cudaErrorNotReady);
  EXPECT_EQ(*pinned, -1);
  EXPECT_CUDA(cudaEventQuery(event));
  EXPECT_EQ(*pinned, 8);
}

TEST_F(Streams, BadCalls) {
  int pageable[2] = {};
  EXPECT_FAULT(cudaMemcpyAsync(x.get(), pageable, 4, cudaMemcpyHostToDevice, a), "pageable memory");
  EXPECT_FAULT(cudaMemcpy(y.get(), pageable, 4, cudaMemcpyDeviceToHost), "wrong direction");
  EXPECT_FAULT(cudaMemcpy(y.get(), pageable, 8, cudaMemcpyHostToDevice), "out of bounds");
  EXPECT_FAULT((cudaFree(y.get()), cudaFree(y.get())), "bad free");
  EXPECT_FAULT((cudaStreamDestroy(b), idle<<<1, 1, 0, b>>>()), "bad stream");
  EXPECT_FAULT((cudaEventDestroy(event), cudaEventRecord(event, a)), "bad event");
}

TEST_F(Streams, CopiesKeepMemoryUnwritten) {
  EXPECT_CUDA(cudaMemcpyAsync(x.get(), y.get(), sizeof(int), cudaMemcpyDeviceToDevice, a));
  EXPECT_FAULT((increment<<<1, 1, 0, a>>>(x.get())), "unwritten memory");
  EXPECT_TRUE(std::isnan(Buffer<float>(1).read()[0]));
}

TEST_F(Streams, ElapsedTimeIsPositive) {
  cudaEvent_t end;
  float milliseconds = 0;
  EXPECT_CUDA(cudaEventCreate(&end));
  for (cudaEvent_t e : {event, end}) EXPECT_CUDA(cudaEventRecord(e, a));
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, event, end), cudaErrorNotReady);
  EXPECT_CUDA(cudaEventSynchronize(end));
  EXPECT_CUDA(cudaEventElapsedTime(&milliseconds, event, end));
  EXPECT_GT(milliseconds, 0);
}

TEST(Memory, RunsOutAtTheLimit) {
  size_t free = 0, total = 0;
  void* pointer = nullptr;
  const Buffer<char> some(1000);
  EXPECT_CUDA(cudaMemGetInfo(&free, &total));
  EXPECT_EQ(total, size_t{4} << 30);  // KINEMA_SIM_MEMORY
  EXPECT_LE(free, total - 1000);
  EXPECT_EQ(cudaMalloc(&pointer, free + 1), cudaErrorMemoryAllocation);
  EXPECT_STREQ(cudaGetErrorString(cudaGetLastError()), "out of memory");
}

}  // namespace
}  // namespace kinema::sim
