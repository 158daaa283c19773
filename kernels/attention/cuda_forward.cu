// Attention's forward pass. Long sequences are bound by reads of shared memory, and short ones by global memory.
#include "kernels/attention/cuda_bias.cuh"
#include "kernels/attention/cuda_forward.cuh"
#include "kernels/attention/lopsided/cuda.h"
#include "kernels/attention/short/cuda.h"

namespace kinema::kernels::cuda {
namespace {

/// Shared memory holds the block's queries, then each stage's keys and values.
template <class T, int kSize, class AnyBias>
__global__ void __launch_bounds__(kMostThreads, kResidentBlocks<HeadTile<T, kSize>, AnyBias>)
    attention_forward_kernel(Rows out, float* log_sum, Rows q, Rows k, Rows v, Plan plan, AnyBias bias) {
  using Tile = HeadTile<T, kSize>;
  const Share<Side::queries> share(plan);
  T* const shared = shared_memory<T>();
  const Tile queries = copy_own_rows<T, kSize>(shared, share, q);
  const Stages<T, kSize, Side::queries> stages(shared + plan.own_rows * kSize, share, k, v);

  HeldRows<T, kSize> held;
  RunningSoftmax softmax;
  WeightedSum<T, kSize> result;
  const auto hold_queries = [&] { held.hold(queries); };
  const auto use = [&](int stage, int first) {
    const auto added = bias.tile(plan, share, first);
    if (added.hides_all()) return;
    Scores scores[] = {held.scores(stages.left(stage))};
    Scores::for_each([&](int n, int i) { scores[0][n][i] = added.score(scores[0][n][i], plan.scale * kLog2E, n, i); });
    share.hide(scores[0], first);
    softmax.advance(scores, result);
    drop(scores[0], plan, share, first);
    result.add(scores[0], stages.right(stage));
  };
  share.walk<Tile::kStages>(stages, stages.turner(shared), use, Nothing(), hold_queries);

  softmax.finish(result, log_sum, plan, share);
  bias.store_correction(share, softmax.top, softmax.sum, log_sum);
  result.store(share, out, queries);
}

void general_forward(const Context& context, const AttentionForward& call) {
  const AttentionProblem& problem = call.problem;
  const View q = chunked(context, problem.q), k = chunked(context, problem.k), v = chunked(context, problem.v);
  if (attention_forward_on_hopper(context, call, q, k, v)) return;
  with_head_tile(problem, [&]<class T, int kSize>() {
    using Tile = HeadTile<T, kSize>;
    const Plan plan(context, problem, Side::queries, {Tile::kRowBytes, 2 * kTile * Tile::kRowBytes, Tile::kStages});
    with_bias(problem, call.correction, [&]<class AnyBias>(const AnyBias& bias) {
      launch(context, attention_forward_kernel<T, kSize, AnyBias>, plan.grid, plan.rows(call.out),
             call.log_sum.as<float>(), plan.rows(q), plan.rows(k), plan.rows(v), plan, bias);
    });
  });
}

void attention_forward(const Context& context, const AttentionForward& call) {
  const auto unless_short = [](const Context& in, const AttentionForward& same) {
    lopsided_attention_or(general_forward, in, same);
  };
  short_attention_or<AttentionForward>(unless_short, context, call);
}

}  // namespace

void add_attention_forward(KernelTable& table) { table.add(attention_forward); }

}  // namespace kinema::kernels::cuda
