// Attention's walk on Hopper. A block owns 128 rows, and takes the other side in steps of 64. The loader merges the
// lists of the block's four tiles, and tells the workers which pairs of tiles meet in each step. A warpgroup passes
// over a step that neither of its tiles meets, so one kernel serves dense, causal and block-sparse masks.
//
// A sparse walk is so short that its start and its end would be much of its time. So there a block that owns queries
// takes one share after another, and its loader is already on the next while the workers finish the last. Those that
// own keys have no registers to spare for that.
#pragma once

#include <numeric>

#include "kernels/attention/cuda_tiles.cuh"
#include "kernels/common/ring.cuh"

namespace kinema::kernels::cuda {

inline constexpr int kStep = 2 * kTile;

/// 64 rows of a head, padded with zeros to whole panels.
using HeadPanels = Panels<kStep>;

struct AttentionMaps {
  CUtensorMap own[2];    ///< q, and for dq dout; or k and v
  CUtensorMap other[2];  ///< k and v, or q and dout
  CUtensorMap totals;    ///< for dk and dv: the QueryTotals, as [outer, inner, heads, floats]
};

/// A step of the walk, as one warp sees it.
struct Step {
  int first;      ///< of the other side's rows
  bool meets[2];  ///< whether the warp's rows may see each tile
  HeadPanels left, right;
  const char* totals;
};

/// Nearly a block for each multiprocessor. A sequence's shares differ in their work, so the number has no factor in
/// common with theirs, and every block gets all kinds.
inline int count_walkers(const Gpu& gpu, const Plan& plan) {
  int blocks = gpu.multiprocessors;
  while (plan.shares > blocks && std::gcd(blocks, plan.own_tiles.value()) > 1) --blocks;
  return blocks;
}

/// A block's shared memory: kOwnArrays of its own side, and a ring for the other's.
template <class T, int kSize, Side kSide, int kOwnArrays>
class Walk {
  static constexpr int kHeadBytes = kStep * kSize * 2, kTotalsBytes = kSide == Side::keys ? kStep * 16 : 0;
  static constexpr int kStages = 4, kStageBytes = 2 * kHeadBytes + kTotalsBytes, kOwnTiles = kWorkerRows / kTile;
  static constexpr int kOwnStages = 2 / kOwnArrays, kOwnBytes = kOwnArrays * 2 * kHeadBytes;
  static constexpr bool kPersists = kSide == Side::queries;
  using Own = Ring<kOwnStages, kOwnBytes>;
  using Others = Ring<kStages, kStageBytes>;

 public:
  static Plan plan(const Context& context, const AttentionProblem& problem) {
    Plan plan(context, problem, kSide, {.rows = kWorkerRows});
    plan.grid = hopper_grid(plan.grid.blocks, Own::kBytes + Others::kBytes);
    if (kSide == Side::keys) plan.split_queries(gpu_of(context));
    require(plan.grid.blocks < 1 << 30, "attention has too many rows for one CUDA launch. Use a smaller batch");
    plan.shares = static_cast<int>(plan.grid.blocks);
    if (kPersists && plan.list != nullptr)
      plan.grid.blocks = std::min(plan.shares, count_walkers(gpu_of(context), plan));
    return plan;
  }

  KINEMA_DEVICE Walk() : own_(panel_memory()), others_(panel_memory() + Own::kBytes) {}

  /// The workers call `finish(share)` for each of the block's shares, which calls `work` once and stores its results.
  template <int kWorkerRegisters = 232, class Finish>
  KINEMA_DEVICE void run(const AttentionMaps& maps, const Plan& plan, Finish finish) {
    const auto for_each_share = [&](auto body) {
      if constexpr (kPersists) {
#pragma unroll 1
        for (int turn = blockIdx.x; turn < plan.shares; turn += gridDim.x) body(Share<kSide>(plan, turn, plan.shares));
      } else {
        body(Share<kSide>(plan));
      }
    };
    const auto load_all = [&] { for_each_share([&](const Share<kSide>& share) { load(maps, share); }); };
    specialise<kWorkerRegisters>(load_all, [&] {
      for_each_share([&](const Share<kSide>& share) {
        finish(share);
        if constexpr (kPersists) {
          publish_stores();  // the results passed through it
          own_.last_taken().release();
        }
      });
    });
  }

  /// The warpgroup's rows of one of the block's arrays.
  KINEMA_DEVICE HeadPanels own(const Share<kSide>& share, int array) const {
    return {own_.last_taken().address + (2 * array + share.warp_rows() / kGroupRows) * kHeadBytes};
  }

  /// Room for the warp's rows of a result, in the place of that array, once `work` has returned.
  KINEMA_DEVICE HeadTile<T, kSize> staging(const Share<kSide>& share, int array) const {
    T* const arrays = reinterpret_cast<T*>(panel_memory() + own_.last_taken().index * kOwnBytes);
    return {arrays + (array * kWorkerRows + share.warp_rows()) * kSize, kSize};
  }

  /// The workers' part: calls `use(step)`, which waits for its products, for each step that the warpgroup meets.
  template <class Use>
  KINEMA_DEVICE void work(const Share<kSide>& share, Use use) {
    constexpr uint32_t kOfFirstGroup = 3 | 3 << kOwnTiles;
    const int own_tile = share.warp_rows() / kTile;
    own_.take();
#pragma unroll 1
    for (;;) {
      const Stage stage = others_.take();
      const Header header = header_of(stage);
      const uint32_t meetings = uniform(header.meetings);
      if (meetings == 0) {
        stage.release();
        break;
      }
      if ((meetings & kOfFirstGroup << own_tile / 2 * 2) != 0) {
        use(Step{uniform(header.first),
                 {(meetings >> own_tile & 1) != 0, (meetings >> (kOwnTiles + own_tile) & 1) != 0},
                 stage.panels<kStep>(0),
                 stage.panels<kStep>(kHeadBytes),
                 panel_memory() + Own::kBytes + stage.index * kStageBytes + 2 * kHeadBytes});
      }
      stage.release();
    }
    synchronise_group(share.warp_rows() / kGroupRows);
  }

 private:
  /// Bit 4 h + t says that the step's tile h meets the block's tile t. The walk ends with a header that has none.
  struct alignas(8) Header {
    int first;
    uint32_t meetings;
  };

  /// A single stage of its own rows is the last to fall free, so it must not hold up the first steps.
  static constexpr int kStepsBeforeOwn = kPersists && kOwnStages == 1 ? 1 : 0;

  /// The loader's part. Lane t follows the list of the block's tile t.
  KINEMA_DEVICE void load(const AttentionMaps& maps, const Share<kSide>& share) {
    const auto load_own = [&](const Stage& stage) {
#pragma unroll
      for (int i = 0; i < 2 * kOwnArrays; ++i) {
        load_rows(stage, i * kHeadBytes, maps.own[i / 2], share, share.own_first() + i % 2 * kGroupRows);
      }
    };
    constexpr int kNone = std::numeric_limits<int>::max();
    const int own_first = share.own_first() + lane_index() * kTile;
    TileRange left{};
    if (lane_index() < kOwnTiles && share.has_own(own_first)) left = share.tiles_met(own_first, kTile);
    const auto next_tile = [&] { return left.begin < left.end ? share.tile_at(left.begin++) : kNone; };
    int tile = next_tile();
#pragma unroll 1
    for (int step = 0;; ++step) {
      const int lowest = __reduce_min_sync(kAllLanes, tile);
      if (lowest == kNone ? step <= kStepsBeforeOwn : step == kStepsBeforeOwn) own_.fill(load_own);
      if (lowest == kNone) break;
      Header header{lowest / 2 * kStep, 0};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const bool meets = tile == lowest / 2 * 2 + half;
        header.meetings |= __ballot_sync(kAllLanes, meets) << half * kOwnTiles;
        if (meets) tile = next_tile();
      }
      others_.fill([&](const Stage& stage) {
        header_of(stage) = header;
#pragma unroll
        for (int i = 0; i < 2; ++i) load_rows(stage, i * kHeadBytes, maps.other[i], share, header.first);
        if constexpr (kTotalsBytes > 0) {
          stage.load_box(2 * kHeadBytes, maps.totals,
                         {share.bundle(0), share.bundle(1), share.bundle(2), 4 * header.first});
        }
      });
    }
    others_.fill([&](const Stage& stage) { header_of(stage) = {}; }, 0);
  }

  static KINEMA_DEVICE Header& header_of(const Stage& stage) {
    __shared__ Header headers[kStages];
    return headers[stage.index];
  }

  KINEMA_DEVICE void load_rows(const Stage& stage, int offset, const CUtensorMap& map, const Share<kSide>& share,
                               int first) const {
#pragma unroll
    for (int i = 0; i < kSize / kPanel; ++i) {
      stage.load_box(offset + i * HeadPanels::kPanelBytes, map,
                     {share.bundle(0), share.bundle(1), share.bundle(2), first, i * kPanel});
    }
  }

  Own own_;
  Others others_;
};

/// A warpgroup's rows against a step.
template <class T, int kSize>
struct StepScores {
  Accumulator sums[kStep / 8];

  /// Starts own other^T.
  KINEMA_DEVICE void multiply(HeadPanels own, HeadPanels other) {
#pragma unroll
    for (int k = 0; k < kSize; k += kWgmmaDepth) wgmma<T>(sums, own.columns(k), other.columns(k));
  }

  KINEMA_DEVICE Scores tile(int half) const {
    Scores scores;
#pragma unroll
    for (int n = 0; n < Scores::kCount; ++n) scores[n] = sums[half * Scores::kCount + n];
    return scores;
  }
};

/// A weight for each pair of a step, rounded to T.
template <class T>
struct StepWeights {
  FragmentA fragments[kStep / kWgmmaDepth] = {};

  KINEMA_DEVICE void set(int half, const Scores& weights) {
    fragments[2 * half] = as_fragment<T>(weights[0], weights[1]);
    fragments[2 * half + 1] = as_fragment<T>(weights[2], weights[3]);
  }

  /// Starts sums += weights rows.
  template <int kCount>
  KINEMA_DEVICE void add_to(Accumulator (&sums)[kCount], HeadPanels rows) const {
#pragma unroll
    for (int k = 0; k < kStep; k += kWgmmaDepth) wgmma<T>(sums, fragments[k / kWgmmaDepth], rows.rows(k));
  }
};

}  // namespace kinema::kernels::cuda
