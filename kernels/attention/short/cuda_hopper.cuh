// Whole heads on Hopper: their tensor copies, and the products that they are factors of.
#pragma once

#include "kernels/attention/short/cuda_shapes.cuh"

namespace kinema::kernels::cuda {

inline bool can_map_heads(const View& view) { return is_chunked(view) && is_mappable(view); }

/// For copies of `rows` rows at a time.
inline CUtensorMap map_heads(const View& view, int rows) { return box_map(view, {rows, kPanel}); }

/// Starts copying a head's rows from `first`. One lane calls it.
template <int kRows>
KINEMA_DEVICE void load_head(const PanelMatrix<kRows>& to, const CUtensorMap& from, Place at, int first,
                             Mbarrier filled) {
  const Stage stage{0, to.address, filled};
#pragma unroll
  for (int i = 0; i < 2; ++i)
    stage.load_box(i * to.kPanelBytes, from, {at.outer, at.inner, at.head, first, i * kPanel});
}

/// Waits until this warp's tensor stores have read their stage. The whole warp calls it.
KINEMA_DEVICE void drain_stores() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
  __syncwarp();
}

/// Starts writing `word_of(n, half)` to a head's band from row `first`, through a stage of the warp's own. The whole
/// warp calls it, and later `drain_stores`.
template <class WordOf>
KINEMA_DEVICE void store_head_band(const CUtensorMap& to, Place at, int first, const PanelMatrix<kBandRows>& stage,
                                   WordOf word_of) {
  drain_stores();
  store_band(stage, 0, word_of);
  publish_stores();
  __syncwarp();
  if (!is_elected()) return;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5, %6}], [%0];"
                 :
                 : "r"(stage.address + i * stage.kPanelBytes), "l"(&to), "r"(i * kPanel), "r"(first), "r"(at.head),
                   "r"(at.inner), "r"(at.outer)
                 : "memory");
  }
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/// Starts band = a b^T, as one commit. `a(k)` and `b(k)` give the factors at each depth.
template <class T, int kDepth, int kColumns, class Left, class Right>
KINEMA_DEVICE void start_product(SumBand<kColumns>& band, Left a, Right b) {
  begin_products(band.sums);
  wgmma<T, false>(band.sums, a(0), b(0));
#pragma unroll
  for (int k = kWgmmaDepth; k < kDepth; k += kWgmmaDepth) wgmma<T>(band.sums, a(k), b(k));
  commit_products();
}

/// Starts band = a b^T, over the columns of two heads.
template <class T, int kColumns, int kRowsOfA, int kRowsOfB>
KINEMA_DEVICE void start_head_scores(SumBand<kColumns>& band, Panels<kRowsOfA> a, Panels<kRowsOfB> b) {
  start_product<T, kHeadColumns>(
      band, [&](int k) { return a.columns(k); }, [&](int k) { return b.columns(k); });
}

/// Starts band = weights head.
template <class T, int kDepth>
KINEMA_DEVICE void start_head_mixture(SumBand<kHeadColumns>& band, WordBand<kDepth>& weights, Panels<kDepth> head) {
  pin(weights.steps);
  start_product<T, kDepth>(
      band, [&](int k) { return weights.steps[k / 16]; }, [&](int k) { return head.rows(k); });
}

}  // namespace kinema::kernels::cuda
