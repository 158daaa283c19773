// Attention's three kernels on Hopper. While one warpgroup works on its softmax, the other has the tensor cores.
#include "kernels/attention/cuda_hopper.cuh"
#include "kernels/attention/cuda_name.h"
#include "kernels/route/cuda_tuner.h"

#include "kernels/attention/cuda_backward.cuh"
#include "kernels/attention/cuda_forward.cuh"

namespace kinema::kernels::cuda {
namespace {

template <class T, int kSize>
__global__ void __launch_bounds__(kHopperThreads, 1)
    hopper_attention_forward_kernel(const __grid_constant__ AttentionMaps maps, Rows out, float* log_sum, Plan plan) {
  Walk<T, kSize, Side::queries, 1> walk;
  walk.run(maps, plan, [&](const Share<Side::queries>& share) {
    RunningSoftmax softmax;
    WeightedSum<T, kSize> result;
    walk.work(share, [&](const Step& step) {
      StepScores<T, kSize> products;
      begin_products(products.sums);
      products.multiply(walk.own(share, 0), step.left);
      commit_products();
      wait_for_products(products.sums);

      Scores scores[2] = {products.tile(0), products.tile(1)};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Scores::for_each([&](int n, int i) { scores[half][n][i] *= plan.scale * kLog2E; });
        if (step.meets[half]) {
          share.hide(scores[half], step.first + half * kTile);
        } else {
          Scores::for_each([&](int n, int i) { scores[half][n][i] = -kInfinity; });
        }
      }
      softmax.advance(scores, result);
      StepWeights<T> weights;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if (step.meets[half]) drop(scores[half], plan, share, step.first + half * kTile);
        weights.set(half, scores[half]);
      }

      begin_products(result.sums(), weights.fragments);
      weights.add_to(result.sums(), step.right);
      commit_products();
      wait_for_products(result.sums());
    });
    softmax.finish(result, log_sum, plan, share);
    result.store(share, out, walk.staging(share, 0));
  });
}

/// The probabilities of a step and the gradients of its scores. `totals_of(half, n, i)` is as for
/// `differentiate_softmax`.
template <class T, int kSize, Side kSide, class TotalsOf>
KINEMA_DEVICE void differentiate_step(StepWeights<T>& probabilities, StepWeights<T>& dscores,
                                      const Walk<T, kSize, kSide, 2>& walk, const Step& step, const Plan& plan,
                                      const Share<kSide>& share, TotalsOf totals_of) {
  StepScores<T, kSize> scores, dweights;
  begin_products(scores.sums, dweights.sums);
  scores.multiply(walk.own(share, 0), step.left);
  dweights.multiply(walk.own(share, 1), step.right);
  commit_products();
  wait_for_products(scores.sums, dweights.sums);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (!step.meets[half]) continue;
    Scores p = scores.tile(half), dp = dweights.tile(half);
    differentiate_softmax(p, dp, plan, share, step.first + half * kTile,
                          [&](int n, int i) { return totals_of(half, n, i); });
    probabilities.set(half, p);
    dscores.set(half, dp);
  }
}

template <class T, int kSize>
__global__ void __launch_bounds__(kHopperThreads, 1)
    hopper_attention_dq_kernel(const __grid_constant__ AttentionMaps maps, Rows dq, QueryTotals* totals, Rows out,
                               Rows dout, const float* log_sum, Plan plan) {
  Walk<T, kSize, Side::queries, 2> walk;
  walk.run(maps, plan, [&](const Share<Side::queries>& share) {
    float2 own_totals[2];
    find_totals<T>(own_totals, totals, share, out, dout, log_sum);
    WeightedSum<T, kSize> result;
    walk.work(share, [&](const Step& step) {
      StepWeights<T> p, dscores;
      differentiate_step(p, dscores, walk, step, plan, share, [&](int, int, int i) { return own_totals[i / 2]; });
      begin_products(result.sums(), dscores.fragments);
      dscores.add_to(result.sums(), step.left);
      commit_products();
      wait_for_products(result.sums());
    });
    result.scale(plan.scale, plan.scale);
    result.store(share, dq, walk.staging(share, 0));
  });
}

/// Scores are transposed. If the queries are split, dk and dv are floats, and each split has its own.
template <class T, int kSize>
__global__ void __launch_bounds__(kHopperThreads, 1)
    hopper_attention_dkv_kernel(const __grid_constant__ AttentionMaps maps, Rows dk, Rows dv, int64_t split_stride,
                                Plan plan) {
  Walk<T, kSize, Side::keys, 2> walk;
  walk.template run<240>(maps, plan, [&](const Share<Side::keys>& share) {
    WeightedSum<T, kSize> key_sum, value_sum;
    walk.work(share, [&](const Step& step) {
      StepWeights<T> p, dscores;
      differentiate_step(p, dscores, walk, step, plan, share, [&](int half, int n, int i) {
        const auto& totals =
            reinterpret_cast<const QueryTotals*>(step.totals)[half * kTile + 8 * n + Accumulator::column(i)];
        return float2{totals.log_sum, totals.delta};
      });
      begin_products(key_sum.sums(), value_sum.sums(), p.fragments, dscores.fragments);
      p.add_to(value_sum.sums(), step.right);
      dscores.add_to(key_sum.sums(), step.left);
      commit_products();
      wait_for_products(key_sum.sums(), value_sum.sums());
    });
    key_sum.scale(plan.scale, plan.scale);
    value_sum.scale(plan.kept_scale, plan.kept_scale);
    if (plan.splits.value() == 1) {
      key_sum.store(share, dk, walk.staging(share, 0));
      value_sum.store(share, dv, walk.staging(share, 1));
    } else {
      key_sum.store_partial(share, dk, share.split() * split_stride, 0);
      value_sum.store_partial(share, dv, share.split() * split_stride, 0);
    }
  });
}

/// The rule. Shorter sequences are bound by memory, which the portable kernels serve with more blocks at a time; they
/// also turn rows by a rotary table on the way in, which a tensor copy cannot, and have the registers for a bias.
bool suits_hopper(const Context& context, const AttentionProblem& problem, std::initializer_list<View> inputs) {
  constexpr int64_t kShortest = 192, kWidest = 128;
  const auto fits = [](const View& x) { return x.size(3) >= kShortest && x.size(4) <= kWidest && is_mappable(x); };
  return may_use_hopper(context, problem.q.dtype) && !problem.rotary && !problem.mask.bias &&
         std::all_of(inputs.begin(), inputs.end(), fits);
}

CUtensorMap head_map(const View& view) { return box_map(view, {kStep, kPanel}); }

/// Calls `f.operator()<T, kSize>()` with the problem's element type and padded head size.
template <class F>
void with_head_panels(const AttentionProblem& problem, F f) {
  with_half_type(problem.q.dtype, [&]<class T>() {
    if (std::max(problem.q.size(4), problem.v.size(4)) <= kPanel) return f.template operator()<T, kPanel>();
    f.template operator()<T, 2 * kPanel>();
  });
}

}  // namespace

bool attention_forward_on_hopper(const Context& context, const AttentionForward& call, const View& q, const View& k,
                                 const View& v) {
  if (!suits_hopper(context, call.problem, {q, k, v})) return false;
  const AttentionMaps maps{{head_map(q)}, {head_map(k), head_map(v)}};
  with_head_panels(call.problem, [&]<class T, int kSize>() {
    const Plan plan = Walk<T, kSize, Side::queries, 1>::plan(context, call.problem);
    launch(context, hopper_attention_forward_kernel<T, kSize>, plan.grid, maps, plan.rows(call.out),
           call.log_sum.as<float>(), plan);
  });
  return true;
}

bool attention_backward_on_hopper(const Context& context, const AttentionBackward& call, const BackwardInputs& in,
                                  const View& out, QueryTotals* totals) {
  if (!suits_hopper(context, call.problem, {in.q, in.k, in.v, in.dout})) return false;
  const CUtensorMap q = head_map(in.q), k = head_map(in.k), v = head_map(in.v), dout = head_map(in.dout);
  constexpr int kFloats = sizeof(QueryTotals) / sizeof(float);
  const View floats = dense_view(totals, DType::f32, in.q.sizes.slice(0, 4).with(3, in.q.size(3) * kFloats));
  const AttentionMaps by_query{{q, dout}, {k, v}}, by_key{{k, v}, {q, dout}, box_map(floats, {kStep * kFloats})};
  with_head_panels(call.problem, [&]<class T, int kSize>() {
    const auto find_dq = [&](const Context& on) {
      const Plan queries = Walk<T, kSize, Side::queries, 2>::plan(on, call.problem);
      launch(on, hopper_attention_dq_kernel<T, kSize>, queries.grid, by_query, queries.rows(call.dq), totals,
             queries.rows(out), queries.rows(in.dout), call.log_sum.as<float>(), queries);
    };
    if (has_few_keys(call)) {
      run_faster(context, {[&] { return name_of(call) + " few keys"; },
                           call.flops(),
                           {},
                           find_dq,
                           [&](const Context& on) { find_dq_against_few_keys(on, call, in, totals); }});
    } else {
      find_dq(context);
    }

    const Plan keys = Walk<T, kSize, Side::keys, 2>::plan(context, call.problem);
    sum_over_splits(context, call, in, keys.splits.value(), [&](const View& dk, const View& dv, int64_t split_stride) {
      launch(context, hopper_attention_dkv_kernel<T, kSize>, keys.grid, by_key, keys.rows(dk), keys.rows(dv),
             split_stride, keys);
    });
  });
  return true;
}

}  // namespace kinema::kernels::cuda
