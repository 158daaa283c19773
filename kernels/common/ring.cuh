// How a Hopper kernel is fed. A block has two warpgroups of workers, with 64 rows each, and one warp that loads for
// them. The loader starts tensor copies into a ring of stages in shared memory; each stage has a barrier that says when
// it has been filled, and one that says when every worker has done with it.
#pragma once

#include "kernels/common/warp.cuh"
#include "kernels/common/wgmma.cuh"

namespace kinema::kernels::cuda {

inline constexpr int kWorkerWarps = 8;
inline constexpr int kWorkerRows = 2 * kGroupRows;
/// Registers change hands by warpgroups, so the loader comes with three idle warps.
inline constexpr int kHopperThreads = (kWorkerWarps + 4) * kWarp;

inline constexpr int kPanelAlignment = 1024;

/// A launch in which `panel_memory` has this many bytes.
inline Grid hopper_grid(int64_t blocks, int bytes) { return {blocks, kHopperThreads, bytes + kPanelAlignment}; }

KINEMA_DEVICE char* panel_memory() { return shared_memory() + -shared_address(shared_memory()) % kPanelAlignment; }

/// Lane 0's value, which the compiler then knows to be the same in all.
template <class T>
KINEMA_DEVICE T uniform(T value) {
  return __shfl_sync(kAllLanes, value, 0);
}

KINEMA_DEVICE int group_index() { return uniform(warp_index() / 4); }

/// True in one lane. The whole warp calls it.
KINEMA_DEVICE bool is_elected() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

KINEMA_DEVICE void synchronise_workers() { asm volatile("bar.sync 1, %0;" ::"n"(kWorkerWarps * kWarp) : "memory"); }

/// Of one of the two warpgroups. A kernel uses either this or that, since they share a barrier.
KINEMA_DEVICE void synchronise_group(int group) { asm volatile("bar.sync %0, 128;" ::"r"(1 + group) : "memory"); }

/// Lets products and tensor copies see what this thread has stored in shared memory.
KINEMA_DEVICE void publish_stores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// The loader's warp runs `load`, and the workers `work`, with most of the registers. Rings must have been made by now.
template <int kWorkerRegisters = 232, class Load, class Work>
KINEMA_DEVICE void specialise(Load load, Work work) {
  constexpr int kStartingRegisters = 168;  // what launch bounds of one block leave each thread
  __syncthreads();
  const int warp = uniform(warp_index());
  if (warp >= kWorkerWarps) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(3 * kStartingRegisters - 2 * kWorkerRegisters));
    if (warp == kWorkerWarps) load();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kWorkerRegisters));
    work();
  }
}

/// A phase ends when all its arrivals have come, and all the bytes that they announced.
struct Mbarrier {
  uint32_t address;

  KINEMA_DEVICE void initialise(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  KINEMA_DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  KINEMA_DEVICE void announce(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  /// For the end of an even phase or an odd one. A new barrier has just ended an odd one.
  KINEMA_DEVICE void wait(uint32_t parity) const {
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; }"
                 :
                 : "r"(address), "r"(parity)
                 : "memory");
  }
};

struct Stage {
  int index;
  uint32_t address;
  Mbarrier filled, emptied;

  template <int kRows>
  KINEMA_DEVICE Panels<kRows> panels(int offset) const {
    return {address + offset};
  }

  /// Starts copying the box of a `box_map` whose corner is `at`.
  template <int kRank>
  KINEMA_DEVICE void load_box(int offset, const CUtensorMap& map, const int (&at)[kRank]) const {
    const auto inner = [&](int i) { return i < kRank ? at[kRank - 1 - i] : 0; };
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(address + offset),
        "l"(&map), "r"(filled.address), "r"(inner(0)), "r"(inner(1)), "r"(inner(2)), "r"(inner(3)), "r"(inner(4))
        : "memory");
  }

  /// The same for a `patch_map`, from the window that starts at `at`, which is (n, d, h, w, channel).
  KINEMA_DEVICE void load_patches(int offset, const CUtensorMap& map, const int (&at)[5],
                                  const uint16_t (&tap)[3]) const {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(address + offset),
        "l"(&map), "r"(filled.address), "r"(at[4]), "r"(at[3]), "r"(at[2]), "r"(at[1]), "r"(at[0]), "h"(tap[2]),
        "h"(tap[1]), "h"(tap[0])
        : "memory");
  }

  /// Each worker's whole warp calls it, once its products have finished.
  KINEMA_DEVICE void release() const {
    __syncwarp();
    if (lane_index() == 0) emptied.arrive();
  }
};

/// Each thread has its own copy, with its own place in the ring. A kernel has at most one ring of each type.
template <int kStages, int kStageBytes>
class Ring {
 public:
  static constexpr int kBytes = kStages * kStageBytes;
  static_assert(kStageBytes % kPanelAlignment == 0);

  KINEMA_DEVICE explicit Ring(const char* memory) : memory_(shared_address(memory)) {
    if (threadIdx.x != 0) return;
#pragma unroll
    for (int i = 0; i < kStages; ++i) {
      stage(i).filled.initialise(1);
      stage(i).emptied.initialise(kWorkerWarps);
    }
    publish_stores();
  }

  /// Waits for the next stage to be free. One lane then calls `load(stage)`, which starts copies of `bytes` in all, and
  /// may also store to shared memory. The loader's whole warp calls it.
  template <class Load>
  KINEMA_DEVICE void fill(Load load, int bytes = kStageBytes) {
    const Stage next = stage(index_);
    next.emptied.wait(parity_ ^ 1);
    __syncwarp();  // or a slow lane could sleep through a whole phase
    if (is_elected()) {
      load(next);
      next.filled.announce(bytes);
    }
    advance();
  }

  /// Waits for the next stage to be filled.
  KINEMA_DEVICE Stage take() {
    const Stage next = stage(index_);
    next.filled.wait(parity_);
    advance();
    return next;
  }

  KINEMA_DEVICE Stage last_taken() const { return stage(kStages == 1 || index_ == 0 ? kStages - 1 : index_ - 1); }

 private:
  KINEMA_DEVICE Stage stage(int i) const {
    __shared__ uint64_t barriers[2 * kStages];
    const uint32_t own = shared_address(barriers) + 16 * i;
    return {i, memory_ + i * kStageBytes, {own}, {own + 8}};
  }

  KINEMA_DEVICE void advance() {
    if (++index_ == kStages) index_ = 0, parity_ ^= 1;
  }

  uint32_t memory_;
  int index_ = 0;
  uint32_t parity_ = 0;
};

/// The main loop of a matrix product with a tile of 128 x kColumns. A stage holds a slice, 64 deep, of each factor: a's
/// and then b's. A slice is one panel with a row for each line or, if transposed, a panel for each 64 lines.
template <class T, int kColumns, bool kTransposed>
struct SliceRing : Ring<kColumns == 128 ? 6 : 4, (kWorkerRows + kColumns) * 2 * kPanel> {
  static constexpr int kPanelBytes = Panels<kPanel>::kPanelBytes;  ///< of 64 lines
  static constexpr int kOffsetOfB = 2 * kPanelBytes, kPanelsOfB = kColumns / kPanel;

  KINEMA_DEVICE SliceRing() : SliceRing::Ring(panel_memory()) {}

  /// Adds the products of the next slices, of which there is at least one. Each is under way before the last has ended.
  KINEMA_DEVICE void multiply(Accumulator (&sums)[kColumns / 8], int slices) {
    const int own = group_index() * kPanelBytes;
    Stage last{};
    pin(sums);
#pragma unroll 1
    for (int i = 0; i < slices; ++i) {
      const Stage stage = this->take();
      begin_products();
#pragma unroll
      for (int k = 0; k < kPanel; k += kWgmmaDepth) {
        if constexpr (kTransposed) {
          wgmma<T>(sums, stage.panels<kPanel>(own).rows(k), stage.panels<kPanel>(kOffsetOfB).rows(k));
        } else {
          wgmma<T>(sums, stage.panels<kGroupRows>(own).columns(k), stage.panels<kColumns>(kOffsetOfB).columns(k));
        }
      }
      commit_products();
      wait_for_products<1>();
      if (i > 0) last.release();
      last = stage;
    }
    wait_for_products(sums);
    last.release();
  }
};

}  // namespace kinema::kernels::cuda
