// Attention's walk on Hopper. A block owns 128 rows, and takes the other side in steps of 64. The loader merges the
// lists of the block's four tiles, and tells the workers which pairs of tiles meet in each step. A warpgroup passes
// over a step that neither of its tiles meets, so one kernel serves dense, causal and block-sparse masks.
#pragma once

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

/// A block's shared memory: kOwnArrays of its own side, and a ring for the other's.
template <class T, int kSize, Side kSide, int kOwnArrays>
class Walk {
  static constexpr int kHeadBytes = kStep * kSize * 2, kTotalsBytes = kSide == Side::keys ? kStep * 16 : 0;
  static constexpr int kStages = 4, kStageBytes = 2 * kHeadBytes + kTotalsBytes, kOwnTiles = kWorkerRows / kTile;
  using Own = Ring<1, kOwnArrays * 2 * kHeadBytes>;
  using Others = Ring<kStages, kStageBytes>;

 public:
  static Plan plan(const Context& context, const AttentionProblem& problem) {
    Plan plan(context, problem, kSide, {.rows = kWorkerRows});
    plan.grid = hopper_grid(plan.grid.blocks, Own::kBytes + Others::kBytes);
    return plan;
  }

  KINEMA_DEVICE explicit Walk(const Share<kSide>& share)
      : share_(share), own_(panel_memory()), others_(panel_memory() + Own::kBytes) {}

  /// The warpgroup's rows of one of the block's arrays.
  KINEMA_DEVICE HeadPanels own(int array) const {
    return {shared_address(panel_memory()) + (2 * array + share_.warp_rows() / kGroupRows) * kHeadBytes};
  }

  /// Room for the warp's rows of a result, in the place of that array, once `work` has returned.
  KINEMA_DEVICE HeadTile<T, kSize> staging(int array) const {
    return {reinterpret_cast<T*>(panel_memory()) + (array * kWorkerRows + share_.warp_rows()) * kSize, kSize};
  }

  /// The loader's part. Lane t follows the list of the block's tile t.
  KINEMA_DEVICE void load(const AttentionMaps& maps) {
    own_.fill([&](const Stage& stage) {
#pragma unroll
      for (int i = 0; i < 2 * kOwnArrays; ++i) {
        load_rows(stage, i * kHeadBytes, maps.own[i / 2], share_.own_first() + i % 2 * kGroupRows);
      }
    });

    constexpr int kNone = std::numeric_limits<int>::max();
    const int own_first = share_.own_first() + lane_index() * kTile;
    TileRange left{};
    if (lane_index() < kOwnTiles && share_.has_own(own_first)) left = share_.tiles_met(own_first, kTile);
    const auto next_tile = [&] { return left.begin < left.end ? share_.tile_at(left.begin++) : kNone; };
    int tile = next_tile();
#pragma unroll 1
    for (int lowest; (lowest = __reduce_min_sync(kAllLanes, tile)) != kNone;) {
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
        for (int i = 0; i < 2; ++i) load_rows(stage, i * kHeadBytes, maps.other[i], header.first);
        if constexpr (kTotalsBytes > 0) {
          stage.load_box(2 * kHeadBytes, maps.totals,
                         {share_.bundle(0), share_.bundle(1), share_.bundle(2), 4 * header.first});
        }
      });
    }
    others_.fill([&](const Stage& stage) { header_of(stage) = {}; }, 0);
  }

  /// The workers' part: calls `use(step)`, which waits for its products, for each step that the warpgroup meets.
  template <class Use>
  KINEMA_DEVICE void work(Use use) {
    constexpr uint32_t kOfFirstGroup = 3 | 3 << kOwnTiles;
    const int own_tile = share_.warp_rows() / kTile;
    own_.take();
#pragma unroll 1
    for (;;) {
      const Stage stage = others_.take();
      const Header header = header_of(stage);
      const uint32_t meetings = uniform(header.meetings);
      if (meetings == 0) break;
      if ((meetings & kOfFirstGroup << own_tile / 2 * 2) != 0) {
        use(Step{uniform(header.first),
                 {(meetings >> own_tile & 1) != 0, (meetings >> (kOwnTiles + own_tile) & 1) != 0},
                 stage.panels<kStep>(0),
                 stage.panels<kStep>(kHeadBytes),
                 panel_memory() + Own::kBytes + stage.index * kStageBytes + 2 * kHeadBytes});
      }
      stage.release();
    }
    synchronise_workers();
  }

 private:
  /// Bit 4 h + t says that the step's tile h meets the block's tile t. The walk ends with a header that has none.
  struct alignas(8) Header {
    int first;
    uint32_t meetings;
  };

  static KINEMA_DEVICE Header& header_of(const Stage& stage) {
    __shared__ Header headers[kStages];
    return headers[stage.index];
  }

  KINEMA_DEVICE void load_rows(const Stage& stage, int offset, const CUtensorMap& map, int first) const {
#pragma unroll
    for (int i = 0; i < kSize / kPanel; ++i) {
      stage.load_box(offset + i * HeadPanels::kPanelBytes, map,
                     {share_.bundle(0), share_.bundle(1), share_.bundle(2), first, i * kPanel});
    }
  }

  const Share<kSide>& share_;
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
