// The first kernel of attention's backward pass: dq, each query's totals, and the gradient of a bias.
#include "kernels/attention/cuda_backward.cuh"
#include "kernels/attention/lopsided/cuda.h"
#include "kernels/attention/short/cuda.h"

namespace kinema::kernels::cuda {
namespace {

/// Shared memory holds the block's queries and their dout, then each stage's keys and values.
template <class T, int kSize, class AnyBias>
__global__ void __launch_bounds__(kMostThreads, kResidentBlocks<HeadTile<T, kSize>, AnyBias>)
    attention_dq_kernel(Rows dq, QueryTotals* totals, Rows out, const float* log_sum, BackwardRows in, Plan plan,
                        AnyBias bias) {
  using Tile = HeadTile<T, kSize>;
  const Share<Side::queries> share(plan);
  T* const shared = shared_memory<T>();
  const Tile queries = copy_own_rows<T, kSize>(shared, share, in.q);
  const Tile douts = copy_own_rows<T, kSize>(shared + plan.own_rows * kSize, share, in.dout);
  const Stages<T, kSize, Side::queries> stages(shared + 2 * plan.own_rows * kSize, share, in.k, in.v);

  float2 own_totals[2];
  const auto while_waiting = [&] { find_totals<T>(own_totals, totals, share, out, in.dout, log_sum); };

  WeightedSum<T, kSize> result;
  const auto use = [&](int stage, int first) {
    const auto added = bias.tile(plan, share, first);
    if (added.hides_all()) return;
    Scores p = scores_of(queries, stages.left(stage)), dp = scores_of(douts, stages.right(stage));
    differentiate_softmax(
        p, dp, plan, share, first, [&](int, int i) { return own_totals[i / 2]; }, added);
    bias.store_gradient(plan, share, first, dp);
    result.add(dp, stages.left(stage));
  };
  share.walk<Tile::kStages>(stages, stages.turner(shared), use, while_waiting);

  result.scale(plan.scale, plan.scale);
  result.turn_back(share);
  result.store(share, dq, queries);
}

void general_backward(const Context& context, const AttentionBackward& call) {
  const AttentionProblem& problem = call.problem;
  const BackwardInputs inputs{chunked(context, problem.q), chunked(context, problem.k), chunked(context, problem.v),
                              chunked(context, call.dout)};
  const View out = chunked(context, call.out);
  auto* totals = context.scratch<QueryTotals>(call.log_sum.numel());
  if (attention_backward_on_hopper(context, call, inputs, out, totals)) return;
  if (call.dbias) clear(context, call.dbias.data, call.dbias.bytes());  // for the tiles that are passed over
  with_head_tile(problem, [&]<class T, int kSize>() {
    using Tile = HeadTile<T, kSize>;
    const Plan plan(context, problem, Side::queries, {2 * Tile::kRowBytes, 2 * kTile * Tile::kRowBytes, Tile::kStages});
    with_bias(problem, call.dbias, [&]<class AnyBias>(const AnyBias& bias) {
      launch(context, attention_dq_kernel<T, kSize, AnyBias>, plan.grid, plan.rows(call.dq), totals, plan.rows(out),
             call.log_sum.as<float>(), inputs.rows(plan), plan, bias);
    });
  });
  find_dk_and_dv(context, call, inputs, totals);
}

void attention_backward(const Context& context, const AttentionBackward& call) {
  const auto unless_short = [](const Context& in, const AttentionBackward& same) {
    lopsided_attention_or(general_backward, in, same);
  };
  short_attention_or<AttentionBackward>(unless_short, context, call);
}

}  // namespace

void add_attention_backward(KernelTable& table) { table.add(attention_backward); }

}  // namespace kinema::kernels::cuda
