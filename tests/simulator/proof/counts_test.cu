// Kernels whose counts can be worked out by hand.
#include "tests/simulator/counts.h"
#include "tests/simulator/proof/support.h"

namespace kinema::sim {
namespace {

template <class Launch>
Counts counts_of(Launch launch) {
  const Setting counting("KINEMA_SIM_COUNT", "1");
  take_counts();
  launch();
  return take_counts();
}

__global__ void gather(float* out, const float* in, int stride, int period) {
  out[blockIdx.x * 32 + threadIdx.x] = in[blockIdx.x % period * 32 + threadIdx.x * stride];
}

__global__ void halve_width(float2* out, const float4* in) {
  const float4 x = in[threadIdx.x];
  out[threadIdx.x] = {x.x + x.y, x.z + x.w};
}

TEST(Counts, GlobalMemory) {
  const Buffer<float> in(small_integers<float>(1024, 1)), out(2048);
  const auto run = [&](int blocks, int stride, int period) {
    const Counts c = counts_of([&] { gather<<<blocks, 32>>>(out.get(), in.get(), stride, period); });
    return std::vector{c.bytes_read, c.bytes_written, c.sectors, c.bytes_moved};
  };
  using Numbers = std::vector<uint64_t>;
  EXPECT_EQ(run(1, 1, 1), (Numbers{128, 128, 4 + 4, 256}));
  EXPECT_EQ(run(1, 8, 1), (Numbers{128, 128, 32 + 4, 1024 + 128}));
  EXPECT_EQ(run(1, 0, 1), (Numbers{4, 128, 1 + 4, 32 + 128}));
  EXPECT_EQ(run(40, 1, 16), (Numbers{5120, 5120, 320, 16 * 128 + 5120})) << "every 16th block reads the same";
  EXPECT_EQ(run(40, 1, 17), (Numbers{5120, 5120, 320, 5120 + 5120})) << "every 17th block reads the same";
}

TEST(Counts, NarrowAccesses) {
  const Buffer<float4> in(std::vector(32, float4{}));
  const Buffer<float2> out(32);
  EXPECT_EQ(counts_of([&] { halve_width<<<1, 32>>>(out.get(), in.get()); }).narrow_bytes, 32 * 8);
}

/// Stores with a stride before, between and after two products.
template <class T>
__global__ void scatter(int stride) {
  __shared__ T tile[1024];
  float sums[4] = {};
#pragma unroll 1
  for (int i = 0; i < 3; ++i) {
    if constexpr (sizeof(T) == 4) {
      asm volatile("st.shared.b32 [%0], 0;" ::"l"(__cvta_generic_to_shared(tile + threadIdx.x * stride)));
    } else {
      asm volatile("st.shared.v4.b32 [%0], {0, 0, 0, 0};" ::"l"(__cvta_generic_to_shared(tile + threadIdx.x * stride)));
    }
    if (i == 2) break;
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, {%0, %1, %2, "
        "%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(0));
  }
}

template <class T>
uint64_t conflicts_at(int stride) {
  const Counts counts = counts_of([&] { scatter<T><<<1, 32>>>(stride); });
  EXPECT_EQ(counts.bank_conflicts, 3 * counts.main_loop_conflicts);
  EXPECT_EQ(counts.mma_flops, 2 * 2 * 16 * 8 * 16);
  return counts.main_loop_conflicts;
}

TEST(Counts, SharedMemoryAndProducts) {
  EXPECT_EQ(conflicts_at<float>(0), 0);
  EXPECT_EQ(conflicts_at<float>(1), 0);
  EXPECT_EQ(conflicts_at<float>(2), 1);
  EXPECT_EQ(conflicts_at<float>(32), 31);
  EXPECT_EQ(conflicts_at<float4>(1), 0);
  EXPECT_EQ(conflicts_at<float4>(9), 0);
  EXPECT_EQ(conflicts_at<float4>(8), 4 * 7);
}

}  // namespace
}  // namespace kinema::sim
