// A planted bug for every check on Hopper's asynchronous work. The fixed twin must pass.
#include <thread>

#include "kernels/common/ring.cuh"
#include "tests/simulator/proof/support.h"

namespace kinema::sim {
namespace {

using namespace kernels::cuda;

constexpr int kTileBytes = 64 * 64 * 2;

/// The arguments of a map of one 64 x 64 tile of halves.
struct MapArguments {
  void* address;
  cuuint64_t sizes[5] = {64, 64, 1, 1, 1}, strides[4] = {128};
  cuuint32_t box[5] = {64, 64, 1, 1, 1}, steps[5] = {1, 1, 1, 1, 1};

  CUtensorMap encode() const {
    void* function = nullptr;
    EXPECT_CUDA(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
    CUtensorMap map;
    reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function)(
        &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 5, address, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
        CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return map;
  }
};

/// What each case has to hand. `stage` has room for two tiles; one arrival fills it, and four empty it.
struct Bench {
  const CUtensorMap& map;
  Stage stage;
  int* tile;
  volatile float* out;
  int t;
  bool fixed;
  Accumulator sums[8];

  __device__ void load(int offset = 0, int announced = kTileBytes, int column = 0) const {
    stage.filled.announce(announced);
    stage.load_box(offset, map, {0, column});
  }
  __device__ void store() const {
    asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%2, %2, %2, %2, %2}], [%1];" ::"l"(&map),
                 "r"(stage.address), "r"(0)
                 : "memory");
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
  }
  __device__ static void wait_for_store() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }
  __device__ static void fence() { asm volatile("fence.proxy.async;" ::: "memory"); }
  __device__ void load_and_wait() const {
    if (t == 0) load();
    stage.filled.wait(0);
  }
  __device__ void multiply() {
    wgmma<BFloat16>(sums, stage.panels<64>(0).columns(0), stage.panels<64>(0).columns(0));
    commit_products();
  }
};

template <class Case>
__global__ void run_kernel(const __grid_constant__ CUtensorMap map, float* out, bool fixed) {
  __shared__ __align__(1024) int tile[2 * kTileBytes / 4];
  __shared__ uint64_t barriers[2];
  const Stage stage{0, shared_address(tile), {shared_address(barriers)}, {shared_address(barriers + 1)}};
  if (threadIdx.x == 0) stage.filled.initialise(1), stage.emptied.initialise(4);
  __syncthreads();
  Case{{map, stage, tile, out + threadIdx.x, static_cast<int>(threadIdx.x), fixed}}();
}

template <class Case>
void run(bool fixed, int threads) {
  const Buffer<uint16_t> tensor(std::vector<uint16_t>(64 * 64, 0x3f80));
  const Buffer<float> out(threads);
  run_kernel<Case><<<1, threads>>>(MapArguments{tensor.get()}.encode(), out.get(), fixed);
}

#define PLANTED(name, report, threads, ...)          \
  struct name : Bench {                              \
    __device__ void operator()() { __VA_ARGS__ }     \
  };                                                 \
  TEST(HopperFaults, name) {                         \
    run<name>(true, threads);                        \
    EXPECT_FAULT(run<name>(false, threads), report); \
  }

// clang-format off
PLANTED(ReadBeforeWait, "is read while a tensor copy may still be writing.*cp.async.bulk.*not waited for.*PTX: ld", 1,
        load(); if (fixed) stage.filled.wait(0); *out = tile[0]; stage.filled.wait(0);)
PLANTED(OnlyAnotherWarpWaits, "is read while a tensor copy may still be writing", 64,
        if (t == 0) load(); __syncthreads(); if (fixed || t < 32) stage.filled.wait(0); *out = tile[t];)
PLANTED(WrongParity, "is read while a tensor copy may still be writing", 1,
        stage.filled.arrive(); load(0, 2 * kTileBytes); if (fixed) stage.load_box(kTileBytes, map, {0, 0});
        stage.filled.wait(fixed); *out = tile[0];)
PLANTED(TooFewBytesAnnounced, "is read while a tensor copy may still be writing", 1,
        load(0, fixed ? 2 * kTileBytes : kTileBytes); stage.load_box(kTileBytes, map, {0, 0});
        stage.filled.wait(0); *out = tile[kTileBytes / 4];)
PLANTED(TooManyBytesAnnounced, "deadlock.*mbarrier.try_wait", 1, load(0, kTileBytes + !fixed * 16); stage.filled.wait(0);)
PLANTED(TooManyArrivals, "more arrivals than its count", 1,
        stage.filled.announce(16); if (!fixed) stage.filled.arrive();)
PLANTED(UninitialisedBarrier, "bad mbarrier: it is not initialised", 1,
        const Mbarrier own{stage.address}; if (fixed) own.initialise(1); own.arrive();)
PLANTED(BarrierUsedBeforeItsInitialisationIsSeen, "race between threads", 64,
        const Mbarrier own{stage.address}; if (t == 32) own.initialise(1); if (fixed) __syncthreads(); if (t == 0) own.arrive();)
PLANTED(EndsWithCopyInFlight, "gives up its shared memory while a tensor copy", 1, load(); if (fixed) stage.filled.wait(0);)
PLANTED(MisalignedDestination, "not a multiple of 128", 1, load(fixed ? 128 : 64); stage.filled.wait(0);)
PLANTED(MisalignedBox, "starts 8 bytes into a row", 1, load(0, kTileBytes, fixed ? 8 : 4); stage.filled.wait(0);)
PLANTED(BoxOverrunsSharedMemory, "out of bounds", 1, load(kTileBytes + !fixed * 128); stage.filled.wait(0);)
PLANTED(RefillWhileThreadsRead, "race between threads", 160,
        load_and_wait();
        if (t < 128) { if (!fixed) stage.release(); *out = tile[t]; if (fixed) stage.release(); }
        if (t == 128) { stage.emptied.wait(0); load(); stage.filled.wait(1); })
PLANTED(RefillWhileMultiplying, "is written while wgmma may still be reading", 160,
        load_and_wait();
        if (t < 128) { begin_products(sums); multiply(); if (!fixed) stage.release(); wait_for_products(sums); if (fixed) stage.release(); }
        if (t == 128) { stage.emptied.wait(0); load(); stage.filled.wait(1); })
PLANTED(StoreWhileMultiplying, "is written while wgmma may still be reading", 128,
        load_and_wait(); begin_products(sums); multiply(); if (fixed) wait_for_products(); if (t == 0) tile[0] = 1; wait_for_products(sums);)
PLANTED(MultiplyBeforeWait, "is read while a tensor copy may still be writing.*wgmma", 128,
        if (t == 0) load(); __syncthreads(); if (fixed) stage.filled.wait(0); begin_products(sums); multiply(); wait_for_products(sums);)
PLANTED(AccumulatorBeforeWait, "its register is used before wgmma.wait_group", 128,
        load_and_wait(); begin_products(sums); multiply(); if (fixed) wait_for_products(); else wait_for_products<1>();
        pin(sums); *out = sums[0][0]; wait_for_products();)
PLANTED(MissingWgmmaFence, "no wgmma.fence", 128,
        load_and_wait(); begin_products(sums); multiply(); wait_for_products(sums);
        sums[0][0] *= t; if (fixed) begin_products(sums); multiply(); wait_for_products(sums);)
PLANTED(FragmentUsedBeforeWait, "its register is used before wgmma.wait_group", 128,
        load_and_wait(); FragmentA a[1] = {{{uint32_t(t), 2u * t, 3u * t, 4u * t}}}; begin_products(sums, a);
        wgmma<BFloat16>(sums, a[0], stage.panels<64>(0).columns(0)); commit_products(); if (fixed) wait_for_products();
        asm volatile("add.u32 %0, %0, 1;" : "+r"(a[0].word[0])); *out = a[0].word[0]; wait_for_products(sums);)
PLANTED(DescriptorDiffersBetweenWarps, "differs from warp to warp", 128,
        load_and_wait(); begin_products(sums);
        wgmma<BFloat16>(sums, stage.panels<64>(0).columns(fixed ? 0 : t / 32 * 16), stage.panels<64>(0).columns(0));
        commit_products(); wait_for_products(sums);)
PLANTED(PartialWarpgroup, "deadlock.*wgmma.wait_group", 128,
        load_and_wait(); if (fixed || t < 96) { begin_products(sums); multiply(); wait_for_products(sums); })
PLANTED(MissingProxyFence, "missing fence.proxy.async", 128,
        for (int i = t; i < kTileBytes / 4; i += 128) tile[i] = 0;
        if (fixed) fence(); __syncthreads(); begin_products(sums); multiply(); wait_for_products(sums);)
PLANTED(OverwriteBeforeStoreIsRead, "is written while a tensor copy may still be reading", 1,
        load_and_wait(); store(); if (fixed) wait_for_store(); tile[0] = 1; wait_for_store();)
// clang-format on

template <int kWanted>
__global__ void __launch_bounds__(kHopperThreads, 1) take_registers() {
  if (warp_index() < kWorkerWarps) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kWanted));
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
  }
}

TEST(HopperFaults, TooManyRegisters) {
  take_registers<232><<<1, kHopperThreads>>>();
  EXPECT_FAULT((take_registers<240><<<1, kHopperThreads>>>()), "deadlock.*setmaxnreg");
}

enum class Order { wait_and_release, release_and_wait, read_and_wait, never_wait };

/// *to = *from + 1
__global__ void pass_on(int* to, const int* from, Order order) {
  int value = order == Order::read_and_wait ? *from : 0;
  if (order == Order::release_and_wait) asm volatile("griddepcontrol.launch_dependents;");
  if (order == Order::never_wait) return;
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
  *to = (order == Order::read_and_wait ? value : *from) + 1;
}

TEST(HopperFaults, MissingWaitForAnEarlierKernel) {
  const Buffer<int> numbers(std::vector<int>(4));
  const auto launch_early = [&](int to, int from, Order order) {
    cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{1, 1, 0, nullptr, &early, 1};
    EXPECT_CUDA(cudaLaunchKernelEx(&config, pass_on, numbers.get() + to, numbers.get() + from, order));
  };
  const auto chain = [&](Order second, int source, Order third) {
    launch_early(1, 0, Order::wait_and_release);
    launch_early(2, 0, second);
    launch_early(3, source, third);
  };
  chain(Order::release_and_wait, 2, Order::release_and_wait);
  chain(Order::wait_and_release, 1, Order::read_and_wait);
  EXPECT_EQ(numbers.read(), (std::vector{0, 1, 1, 2}));
  EXPECT_FAULT(chain(Order::wait_and_release, 2, Order::read_and_wait), "missing griddepcontrol.wait.*pass_on.* wrote");
  EXPECT_FAULT(chain(Order::release_and_wait, 1, Order::read_and_wait), "missing griddepcontrol.wait.*pass_on.* wrote");
  EXPECT_FAULT(launch_early(1, 0, Order::never_wait), "missing griddepcontrol.wait.*may end before");
}

TEST(HopperFaults, BadTensorMaps) {
  const Buffer<char> tensor(kTileBytes);
  EXPECT_FAULT(MapArguments{tensor.get() + 8}.encode(), "address .* is not a multiple of 16");
  EXPECT_FAULT((MapArguments{.address = tensor.get(), .strides = {136}}.encode()), "a stride is 136 bytes");
  EXPECT_FAULT((MapArguments{.address = tensor.get(), .sizes = {64, 0, 1, 1, 1}}.encode()), "a size is 0");
  EXPECT_FAULT((MapArguments{.address = tensor.get(), .box = {64, 257, 1, 1, 1}}.encode()), "side of the box is 257");
  EXPECT_FAULT((MapArguments{.address = tensor.get(), .box = {72, 1, 1, 1, 1}}.encode()), "more than the swizzle's");
  EXPECT_FAULT((MapArguments{.address = tensor.get(), .steps = {1, 9, 1, 1, 1}}.encode()), "element stride is 9");
  EXPECT_FAULT(std::thread([&] { MapArguments{tensor.get()}.encode(); }).join(), "this thread has no context");
}

TEST(HopperFaults, MapLargerThanItsTensor) {
  const Buffer<uint16_t> tensor(std::vector<uint16_t>(64 * 63));
  const CUtensorMap map = MapArguments{tensor.get()}.encode();
  EXPECT_FAULT((run_kernel<EndsWithCopyInFlight><<<1, 1>>>(map, nullptr, true)), "out of bounds: 16 bytes");
}

}  // namespace
}  // namespace kinema::sim
