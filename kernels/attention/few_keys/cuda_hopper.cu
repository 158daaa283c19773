// The first kernel of the backward pass, where many queries meet so few keys that k and v stay in shared memory. A
// warp then sees whole rows of scores, so it finds delta from them and never reads the output. Bound by global memory.
#include "kernels/attention/short/cuda_hopper.cuh"

#include "kernels/attention/cuda_backward.cuh"

namespace kinema::kernels::cuda {
namespace {

constexpr int kMostKeys = 256, kHalfKeys = kMostKeys / 2;
constexpr int kThreads = kWorkerWarps * kWarp;

using KeyRows = PanelMatrix<kMostKeys>;
using QueryRows = PanelMatrix<kGroupRows>;

/// k and v; and for each warpgroup q, dout and the stages of dq.
constexpr int kBytes = 2 * KeyRows::kBytes + 2 * 3 * QueryRows::kBytes;

struct Maps {
  CUtensorMap dq, dout, q, k, v;
};

KINEMA_DEVICE float at_most_one(float x) {
  asm("min.NaN.f32 %0, %0, 0f3f800000;" : "+f"(x));
  return x;
}

/// A block takes `span` queries of a sequence. Its two warpgroups take turns at runs of 64 and never wait for each
/// other, so that one's softmax overlaps the other's products. q and dout are each asked for as soon as their one
/// product has ended, which is nearly a round before the next.
template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    few_keys_dq_kernel(const __grid_constant__ Maps maps, QueryTotals* totals, Divisor<int> splits, int span,
                       const __grid_constant__ HeadProblem p) {
  __shared__ uint64_t barriers[5];
  const int warp = uniform(warp_index()), group = warp / 4, band = warp % 4 * kBandRows;
  const KeyRows k(shared_address(panel_memory())), v(k.end());
  const QueryRows q(v.end() + group * 3 * QueryRows::kBytes), dout(q.end());
  const PanelMatrix<kBandRows> stage(dout.end() + band * 2 * kHeadColumns);
  const auto barrier = [&](int i) { return Mbarrier{shared_address(barriers + i)}; };
  const Mbarrier has_q = barrier(group), has_dout = barrier(2 + group), has_keys = barrier(4);

  int sequence = blockIdx.x;
  const int span_first = splits.peel(sequence) * span;
  const int begin = span_first + group * kGroupRows, end = min(span_first + span, p.queries);
  const Place at = p.place(sequence);
  const auto refill = [&](const QueryRows& rows, const CUtensorMap& from, int first, Mbarrier filled) {
    synchronise_group(group);
    if (first >= end || band != 0 || !is_elected()) return;
    filled.announce(rows.kBytes);
    load_head(rows, from, at, first, filled);
  };

  if (threadIdx.x < 5) barrier(threadIdx.x).initialise(1);
  publish_stores();
  __syncthreads();
  if (warp == kWorkerWarps - 1 && is_elected()) {
    has_keys.announce(k.kBytes + v.kBytes);
    load_head(k, maps.k, at, 0, has_keys);
    load_head(v, maps.v, at, 0, has_keys);
  }
  refill(q, maps.q, begin, has_q);
  refill(dout, maps.dout, begin, has_dout);
  has_keys.wait(0);

  const auto query_of = [&](int first, int half) { return first + band + Accumulator::row(2 * half); };
  float log_sum[] = {p.log_sum_of(sequence, query_of(begin, 0)), p.log_sum_of(sequence, query_of(begin, 1))};
  for (int first = begin, round = 0; first < end; first += kWorkerRows, ++round) {
    // The keys come in two parts, so that one's product overlaps the work on the other.
    SumBand<kHalfKeys> scores[2], dweights[2];
    WordBand<kMostKeys> weights;
    float2 sums[2] = {};
    const auto weight = [&](int part, int n, int half) -> uint32_t& { return weights(part * kHalfKeys / 8 + n, half); };
    // Keys past the end are zero rows of k and v. They add nothing to delta or dq, and need no mask, so long as their
    // weights are finite. Hence the cap, which no real weight reaches.
    const auto weigh = [&](int part) {
      for_each_pair<kHalfKeys>([&](int n, int half) {
        const auto of = [&](float score) {
          return power_of_two(at_most_one(score * (p.scale * kLog2E) - log_sum[half]));
        };
        weight(part, n, half) = narrow_pair<T>(of(scores[part](n, half).x), of(scores[part](n, half).y));
      });
    };
    const auto add_up = [&](int part) {
      for_each_pair<kHalfKeys>([&](int n, int half) {
        const float2 w = widen_pair<T>(weight(part, n, half)), dw = dweights[part](n, half);
        sums[half] = {fmaf(w.x, dw.x, sums[half].x), fmaf(w.y, dw.y, sums[half].y)};
      });
    };

    has_q.wait(round & 1);
    start_head_scores<T>(scores[0], q, k);
    start_head_scores<T>(scores[1], q, k.from_row(kHalfKeys));
    wait_for_products<1>(scores[0].sums);
    weigh(0);
    wait_for_products(scores[1].sums);
    refill(q, maps.q, first + kWorkerRows, has_q);

    has_dout.wait(round & 1);
    start_head_scores<T>(dweights[0], dout, v);
    weigh(1);
    pin(weights.steps);
    start_head_scores<T>(dweights[1], dout, v.from_row(kHalfKeys));
    wait_for_products<1>(dweights[0].sums);
    add_up(0);
    wait_for_products(dweights[1].sums);
    refill(dout, maps.dout, first + kWorkerRows, has_dout);
    add_up(1);

    float delta[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = query_of(first, half);
      delta[half] = warp_reduce(sums[half].x + sums[half].y, Plus(), 4);
      if (lane_index() % 4 == 0 && query < end) totals[p.query_number(sequence, query)] = {log_sum[half], delta[half]};
      log_sum[half] = p.log_sum_of(sequence, query + kWorkerRows);
    }
    // Both factors are negated, or ptxas would keep the weights that it widened for delta, and spill.
    for_each_pair<kMostKeys>([&](int n, int half) { weights(n, half) ^= kSigns; });
    pin(weights.steps);
    for_each_pair<kMostKeys>([&](int n, int half) {
      constexpr int kCount = kHalfKeys / 8;
      const float2 w = widen_pair<T>(weights(n, half)), dw = dweights[n / kCount](n % kCount, half);
      weights(n, half) = narrow_pair<T>(w.x * (delta[half] - dw.x), w.y * (delta[half] - dw.y));
    });

    SumBand<kHeadColumns> dq;
    start_head_mixture<T>(dq, weights, k);
    wait_for_products(dq.sums);
    store_head_band(maps.dq, at, first + band, stage,
                    [&](int n, int half) { return narrow_pair<T>(dq(n, half).x * p.scale, dq(n, half).y * p.scale); });
  }
  drain_stores();
}

}  // namespace

/// As at the shape that was timed, the general kernel would take four steps over the keys, and k and v serve many
/// rounds.
bool has_few_keys(const AttentionBackward& call) {
  const AttentionProblem& problem = call.problem;
  constexpr int64_t kFewestQueries = 512, kFewestKeys = 193;
  return has_plain_heads(problem) && !problem.mask.key_valid && !problem.dropout.active() && !problem.rotary &&
         problem.q.size(3) >= kFewestQueries && problem.k.size(3) >= kFewestKeys && problem.k.size(3) <= kMostKeys &&
         can_map_heads(call.dq);
}

void find_dq_against_few_keys(const Context& context, const AttentionBackward& call, const BackwardInputs& in,
                              QueryTotals* totals) {
  const HeadProblem p(context, call.problem, call.log_sum);
  const Maps maps{map_heads(call.dq, kBandRows), map_heads(in.dout, kGroupRows), map_heads(in.q, kGroupRows),
                  map_heads(in.k, kMostKeys), map_heads(in.v, kMostKeys)};
  // Where there are too few sequences to fill the GPU, several blocks share one, with at least two rounds each.
  constexpr int64_t kFewestRounds = 2;
  const int64_t blocks_each = std::max(gpu_of(context).multiprocessors / p.sequences, 1);
  const int64_t span = std::max(ceil_div(p.queries, blocks_each * kWorkerRows), kFewestRounds) * kWorkerRows;
  const int64_t splits = ceil_div(p.queries, span);
  with_half_type(call.dq.dtype, [&]<class T>() {
    launch(context, few_keys_dq_kernel<T>, {p.sequences * splits, kThreads, kBytes + kPanelAlignment}, maps, totals,
           splits, static_cast<int>(span), p);
  });
}

}  // namespace kinema::kernels::cuda
