// Attention's backward pass. With p the probabilities and delta each query's dout . out:
//
//   dscores = p (dout v^T - delta),   dq = scale dscores k,   dk = scale dscores^T q,   dv = p^T dout.
//
// One kernel sums dq over the keys, and a second sums dk and dv over the queries. Each recomputes p and dscores: seven
// products where atomic sums would need five, for the same bits on every run.
#pragma once

#include "kernels/attention/cuda_bias.cuh"
#include "kernels/attention/cuda_tiles.cuh"

namespace kinema::kernels::cuda {

/// What the first kernel tells the second of a query. It fills a chunk, to be copied as one.
struct alignas(16) QueryTotals {
  float log_sum, delta;
  float unused[2];
};

struct BackwardRows {
  Rows q, k, v, dout;
};

/// What both kernels read, chunked.
struct BackwardInputs {
  View q, k, v, dout;

  BackwardRows rows(const Plan& plan) const { return {plan.rows(q), plan.rows(k), plan.rows(v), plan.rows(dout)}; }
};

/// Runs the second kernel.
void find_dk_and_dv(const Context& context, const AttentionBackward& call, const BackwardInputs& inputs,
                    const QueryTotals* totals);

/// Has `write` make dk and dv: in place or, with several splits of the queries, as partial sums that are then added.
void sum_over_splits(const Context& context, const AttentionBackward& call, const BackwardInputs& inputs, int splits,
                     const std::function<void(const View& dk, const View& dv, int64_t split_stride)>& write);

/// Runs both kernels; or does nothing, and says so, unless the GPU and the shapes suit. `out` is chunked.
bool attention_backward_on_hopper(const Context& context, const AttentionBackward& call, const BackwardInputs& inputs,
                                  const View& out, QueryTotals* totals);

/// On Hopper, where the first is true, the second can take the first kernel's place. The inputs must be mappable.
bool has_few_keys(const AttentionBackward& call);
void find_dq_against_few_keys(const Context& context, const AttentionBackward& call, const BackwardInputs& inputs,
                              QueryTotals* totals);

/// The log_sum and delta of a thread's two queries, which it also stores in `totals`. The whole warp calls it.
template <class T>
KINEMA_DEVICE void find_totals(float2 (&own)[2], QueryTotals* totals, const Share<Side::queries>& share,
                               const Rows& out, const Rows& dout, const float* log_sum) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = share.own_row(half), width = share.has_own(row) ? out.width : 0;
    const T *x = share.at<T>(out, row), *dx = share.at<T>(dout, row);
    float delta = 0;
#pragma unroll 4
    for (int column = lane_index() % 4 * kChunk<T>; column < width; column += 4 * kChunk<T>) {
      delta = dot_chunks(x + column, dx + column, delta);
    }
    own[half] = {width > 0 ? log_sum[share.query_number(row)] : 0, warp_reduce(delta, Plus(), 4)};
    if (width > 0 && lane_index() % 4 == 0) totals[share.query_number(row)] = {own[half].x, own[half].y};
  }
}

/// Turns q k^T into p, and dout v^T into dscores. Dropout's zeros are then in p, but not its scale. `totals_of(n, i)`
/// gives an element's log_sum and delta.
template <Side kSide, class TotalsOf, class Added = NoBias::Tile>
KINEMA_DEVICE void differentiate_softmax(Scores& p, Scores& dp, const Plan& plan, const Share<kSide>& share, int first,
                                         TotalsOf totals_of, const Added& added = {}) {
  Scores::for_each(
      [&](int n, int i) { p[n][i] = added.score_less(p[n][i], plan.scale * kLog2E, totals_of(n, i).x, n, i); });
  share.hide(p, first);
  Scores::for_each([&](int n, int i) { p[n][i] = power_of_two(p[n][i]); });
  if (plan.dropout.active()) {
    const PairBits is_kept = share.kept(first);
    Scores::for_each([&](int n, int i) {
      dp[n][i] = p[n][i] * ((is_kept(n, i) ? dp[n][i] * plan.kept_scale : 0) - totals_of(n, i).y);
      p[n][i] = is_kept(n, i) ? p[n][i] : 0;
    });
  } else {
    Scores::for_each([&](int n, int i) { dp[n][i] = p[n][i] * (dp[n][i] - totals_of(n, i).y); });
  }
}

}  // namespace kinema::kernels::cuda
