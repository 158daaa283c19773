// The second kernel of attention's backward pass: dk and dv.
#include "kernels/attention/cuda_backward.cuh"

namespace kinema::kernels::cuda {
namespace {

/// The registers hold this many columns of both dk and dv. Wider heads take two blocks for each tile of keys.
constexpr int kMostColumns = 128;

/// Shared memory holds two stages' totals, the block's keys and values, then each stage's queries and dout. Scores are
/// transposed. If the queries are split, dk and dv are floats, and each split has its own.
template <class T, int kSize, class AnyBias>
__global__ void __launch_bounds__(kMostThreads, 2)
    attention_dkv_kernel(Rows dk, Rows dv, int64_t split_stride, const QueryTotals* totals, BackwardRows in, Plan plan,
                         AnyBias bias) {
  using Tile = HeadTile<T, kSize>;
  const Share<Side::keys> share(plan);
  QueryTotals* const staged_totals = shared_memory<QueryTotals>();
  T* const shared = reinterpret_cast<T*>(staged_totals + 2 * kTile);
  const Tile keys = copy_own_rows<T, kSize>(shared, share, in.k);
  const Tile values = copy_own_rows<T, kSize>(shared + plan.own_rows * kSize, share, in.v);
  const Stages<T, kSize, Side::keys> stages(shared + 2 * plan.own_rows * kSize, share, in.q, in.dout);
  const auto load = [&](int stage, int first, bool is_later) {
    stages(stage, first, is_later);
    if (const int i = threadIdx.x; i < kTile) {
      copy_async(staged_totals + stage * kTile + i, totals + share.query_number(first + i), share.has_other(first + i));
    }
  };

  const int column = kSize > kMostColumns ? share.part() * kMostColumns : 0;
  WeightedSum<T, (kSize < kMostColumns ? kSize : kMostColumns)> key_sum, value_sum;
  const auto use = [&](int stage, int first) {
    const auto added = bias.tile(plan, share, first);
    if (added.hides_all()) return;
    Scores p = scores_of(keys, stages.left(stage)), dp = scores_of(values, stages.right(stage));
    const auto totals_of = [&](int n, int i) {
      const QueryTotals& of_query = staged_totals[stage * kTile + 8 * n + Accumulator::column(i)];
      return float2{of_query.log_sum, of_query.delta};
    };
    differentiate_softmax(p, dp, plan, share, first, totals_of, added);
    value_sum.add(p, stages.right(stage).from_column(column));
    key_sum.add(dp, stages.left(stage).from_column(column));
  };
  share.walk<Tile::kStages>(load, stages.turner(shared), use);

  key_sum.scale(plan.scale, plan.scale);
  key_sum.turn_back(share, column);
  value_sum.scale(plan.kept_scale, plan.kept_scale);
  if (plan.splits.value() == 1) {
    key_sum.store(share, dk, keys, column);
    value_sum.store(share, dv, values, column);
  } else {
    key_sum.store_partial(share, dk, share.split() * split_stride, column);
    value_sum.store_partial(share, dv, share.split() * split_stride, column);
  }
}

/// Adds the rows of [splits, count] to the first, in order.
__global__ void __launch_bounds__(kBlock) attention_sum_splits_kernel(float4* partials, int splits, int64_t count) {
  const int64_t i = thread_index();
  if (i >= count) return;
  float4 sum = partials[i];
  for (int split = 1; split < splits; ++split) {
    const float4 x = partials[split * count + i];
    sum = {sum.x + x.x, sum.y + x.y, sum.z + x.z, sum.w + x.w};
  }
  partials[i] = sum;
}

}  // namespace

void sum_over_splits(const Context& context, const AttentionBackward& call, const BackwardInputs& inputs, int splits,
                     const std::function<void(const View& dk, const View& dv, int64_t split_stride)>& write) {
  if (splits == 1) return write(call.dk, call.dv, 0);

  const int64_t count = inputs.k.numel() + inputs.v.numel();  // whole chunks
  auto* partials = context.scratch<float>(splits * count);
  const View dk = dense_view(partials, DType::f32, inputs.k.sizes);
  const View dv = dense_view(partials + dk.numel(), DType::f32, inputs.v.sizes);
  write(dk, dv, count);
  launch(context, attention_sum_splits_kernel, grid_for(count / 4), reinterpret_cast<float4*>(partials), splits,
         count / 4);
  copy(context, call.dk, {dk.data, DType::f32, call.dk.sizes, dk.strides});
  copy(context, call.dv, {dv.data, DType::f32, call.dv.sizes, dv.strides});
}

void find_dk_and_dv(const Context& context, const AttentionBackward& call, const BackwardInputs& inputs,
                    const QueryTotals* totals) {
  with_head_tile(call.problem, [&]<class T, int kSize>() {
    using Tile = HeadTile<T, kSize>;
    Plan plan(context, call.problem, Side::keys,
              {2 * Tile::kRowBytes, 2 * kTile * Tile::kRowBytes, Tile::kStages, 2 * kTile * sizeof(QueryTotals)},
              kSize > kMostColumns ? kSize / kMostColumns : 1);
    plan.split_queries(gpu_of(context));
    const auto write = [&](const View& dk, const View& dv, int64_t split_stride) {
      with_bias(call.problem, {}, [&]<class AnyBias>(const AnyBias& bias) {
        launch(context, attention_dkv_kernel<T, kSize, AnyBias>, plan.grid, plan.rows(dk), plan.rows(dv), split_stride,
               totals, inputs.rows(plan), plan, bias);
      });
    };
    sum_over_splits(context, call, inputs, plan.splits.value(), write);
  });
}

}  // namespace kinema::kernels::cuda
