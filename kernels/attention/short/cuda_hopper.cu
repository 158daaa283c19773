// Short sequences on Hopper: wgmma and tensor copies.
#include "kernels/attention/short/cuda_hopper.cuh"

#include "kernels/attention/short/cuda.h"
#include "kernels/attention/short/cuda_passes.cuh"

namespace kinema::kernels::cuda {
namespace {

/// Each warpgroup makes 64 rows of the products, and one lane starts the copies of whole heads.
template <class T, class HeadShape>
class Warpgroups {
 public:
  using Element = T;
  using Shape = HeadShape;
  using Array = CUtensorMap;
  static constexpr int kWarps = (Shape::kQueries + kGroupRows - 1) / kGroupRows * 4, kThreads = kWarps * kWarp;
  static constexpr bool kWarpsLoadApart = false;

  static bool can_move(const View& view) { return can_map_heads(view); }
  static Array array(const View& view, int rows) { return map_heads(view, rows); }
  static Grid grid(int blocks, int bytes) { return {blocks, kThreads, bytes + kPanelAlignment}; }

  KINEMA_DEVICE Warpgroups() : warp_(uniform(warp_index())) {
    if (threadIdx.x == 0) filled(kEarly).initialise(1), filled(kLate).initialise(1);
    publish();
  }

  KINEMA_DEVICE int warp() const { return warp_; }
  KINEMA_DEVICE uint32_t memory() const { return shared_address(panel_memory()); }

  /// A last group that is not whole makes the last 64 rows, so that it reads nothing outside a head. Its first warps
  /// then repeat the bands of others.
  template <int kRows>
  KINEMA_DEVICE Band band() const {
    const int group_first = warp_ / 4 * kGroupRows, product_first = min(group_first, kRows - kGroupRows);
    const int first = product_first + warp_ % 4 * kBandRows;
    return {first, product_first, kRows == Shape::kQueries || group_first < kRows,
            kRows == kWarps * kBandRows || first >= group_first};
  }

  /// Warp 8, where there is one, has no band of its own.
  template <int... kRows>
  KINEMA_DEVICE void load(Lot lot, Place at, const InputHead<Array, kRows>&... heads) const {
    if (warp_ != (kWarps > 8 ? 8 : kWarps - 1) || !is_elected()) return;
    filled(lot).announce((PanelMatrix<kRows>::kBytes + ...));
    (load_head(heads, heads.source, at, 0, filled(lot)), ...);
  }

  KINEMA_DEVICE void wait(Lot lot, int round) const { filled(lot).wait(round & 1); }

  KINEMA_DEVICE void publish() const {
    publish_stores();
    __syncthreads();
  }

  KINEMA_DEVICE void drain() const { drain_stores(); }

  template <class WordOf>
  KINEMA_DEVICE void store(const Array& to, Place at, int first, const PanelMatrix<kBandRows>& stage,
                           WordOf word_of) const {
    store_head_band(to, at, first, stage, word_of);
  }

  /// sums = a b^T.
  template <int kRows, int kColumns>
  KINEMA_DEVICE void start_scores(SumBand<kColumns>& sums, const PanelMatrix<kRows>& a, const Band& band,
                                  const PanelMatrix<kColumns>& b) const {
    start_head_scores<T>(sums, a.from_row(band.product_first), b);
  }

  /// sums = a b.
  template <int kDepth>
  KINEMA_DEVICE void start_mixture(SumBand<kHeadColumns>& sums, WordBand<kDepth>& a,
                                   const PanelMatrix<kDepth>& b) const {
    start_head_mixture<T>(sums, a, b);
  }

  /// sums = a b, or a^T b.
  template <bool kTransposed, class Square, int kDepth>
  KINEMA_DEVICE void start_mixture(SumBand<kHeadColumns>& sums, const Square& a, const Band& band,
                                   const PanelMatrix<kDepth>& b) const {
    const auto step_of_a = [&](int k) {
      if constexpr (kTransposed) {
        return a.rows(band.product_first, k);
      } else {
        return a.columns(band.product_first, k);
      }
    };
    start_product<T, kDepth>(sums, step_of_a, [&](int k) { return b.rows(k); });
  }

  template <int kColumns>
  KINEMA_DEVICE void finish(SumBand<kColumns>& band) const {
    wait_for_products(band.sums);
  }

 private:
  static KINEMA_DEVICE Mbarrier filled(Lot lot) {
    __shared__ uint64_t barriers[2];
    return {shared_address(barriers + lot)};
  }

  uint32_t warp_;
};

template <class Call>
bool try_warpgroups(const Context& context, const Call& call) {
  return may_use_hopper(context, call.problem.q.dtype) &&
         try_shapes<Warpgroups, Rotary144, RotaryDropout128, Dropout128x64>(context, call);
}

}  // namespace

bool short_attention_on_hopper(const Context& context, const AttentionForward& call) {
  return try_warpgroups(context, call);
}

bool short_attention_on_hopper(const Context& context, const AttentionBackward& call) {
  return try_warpgroups(context, call);
}

}  // namespace kinema::kernels::cuda
