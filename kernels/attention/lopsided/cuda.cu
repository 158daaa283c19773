// The short side stays on the multiprocessor as fragments, and the long side streams past it without touching shared
// memory: the order of a product's columns is free, so it is the one in which a lane's are whole chunks.
#include "kernels/attention/lopsided/cuda.h"

#include "kernels/attention/cuda_name.h"
#include "kernels/attention/cuda_softmax.cuh"
#include "kernels/common/bands.cuh"
#include "kernels/jit/packed.cuh"
#include "kernels/route/cuda_tuner.h"

namespace kinema::kernels::cuda {
namespace {

constexpr int kSize = 64, kWarps = 4, kFewestLong = 256;
constexpr int kMostKeys = 32, kMostQueries = kBandRows;
constexpr int kWarpQueries = 4 * kBandRows, kBlockQueries = kWarps * kWarpQueries;

/// A lane's words of a band: chunks `lane % 4` and four more, of rows `lane / 4` and eight more.
struct Words {
  static constexpr int kCount = kSize / 8;
  uint32_t rows[2][kCount];

  /// For a product that sums down the rows. The whole warp calls it.
  KINEMA_DEVICE Words transposed() const {
    Words flipped;
#pragma unroll
    for (int i = 0; i < 2 * kCount; ++i) flipped.rows[i % 2][i / 2] = transpose_block(rows[i % 2][i / 2]);
    return flipped;
  }
};

/// own other^T, in two accumulators.
template <class T>
KINEMA_DEVICE void add_scores(Accumulator* sums, const Words& own, const Words& other) {
#pragma unroll
  for (int k = 0; k < Words::kCount; k += 2) {
    const FragmentA left{{own.rows[0][k], own.rows[1][k], own.rows[0][k + 1], own.rows[1][k + 1]}};
#pragma unroll
    for (int n = 0; n < 2; ++n) mma<T>(sums[n], left, {{other.rows[n][k], other.rows[n][k + 1]}});
  }
}

/// Its accumulators are in the order of Words.
template <class T>
struct Mixture {
  Accumulator sums[Words::kCount];

  KINEMA_DEVICE void add(const FragmentA& weights, const Words& transposed) {
#pragma unroll
    for (int n = 0; n < Words::kCount; ++n) mma<T>(sums[n], weights, {{transposed.rows[0][n], transposed.rows[1][n]}});
  }

  KINEMA_DEVICE Words scaled(float upper, float lower) const {
    Words words;
#pragma unroll
    for (int n = 0; n < Words::kCount; ++n) {
      words.rows[0][n] = narrow_pair<T>(sums[n][0] * upper, sums[n][1] * upper);
      words.rows[1][n] = narrow_pair<T>(sums[n][2] * lower, sums[n][3] * lower);
    }
    return words;
  }
};

/// One head's rows in global memory, from this lane's first chunk. Those past the end repeat the last.
template <class T>
struct Head {
  T* data;
  int stride, length;

  KINEMA_DEVICE Words fetch(int top) const {
    Words band;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = min(top + Accumulator::row(i), length - 1);
      const jit::Packed<T> chunk = jit::fetch<T>(data + row * stride, i % 2 * kSize / 2);
#pragma unroll
      for (int k = 0; k < 4; ++k) band.rows[i / 2][i % 2 * 4 + k] = chunk.word[k];
    }
    return band;
  }

  KINEMA_DEVICE void store(int top, const Words& band) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = top + Accumulator::row(i);
      const uint32_t* w = band.rows[i / 2] + i % 2 * 4;
      if (row < length) jit::store(data + row * stride, i % 2 * kSize / 2, jit::Packed<T>{{w[0], w[1], w[2], w[3]}});
    }
  }
};

/// A chunked [outer, inner, heads, length, kSize].
struct Heads {
  void* data;
  int64_t strides[3];
  int stride, length;
  Divisor<int> heads, inner;

  Heads(const View& x)
      : data(x.data),
        strides{x.stride(0), x.stride(1), x.stride(2)},
        stride(static_cast<int>(x.stride(3))),
        length(static_cast<int>(x.size(3))),
        heads(x.size(2)),
        inner(x.size(1)) {}

  template <class T>
  KINEMA_DEVICE Head<T> at(int sequence) const {
    const int head = heads.peel(sequence), within = inner.peel(sequence);
    const int64_t first = sequence * strides[0] + within * strides[1] + head * strides[2];
    return {static_cast<T*>(data) + first + lane_index() % 4 * kPack, stride, length};
  }
};

/// Turns a band's scores into weights, and gives each of a thread's two rows its top score and its sum.
KINEMA_DEVICE void soften(Accumulator (&scores)[kMostKeys / 8], int keys, float scale, float2 (&rows)[2]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto score = [&](int e) -> float& { return scores[e / 2][2 * half + e % 2]; };
    float top = kNoScore, sum = 0;
#pragma unroll
    for (int e = 0; e < kMostKeys / 4; ++e) {
      score(e) = e / 2 * 8 + Accumulator::column(e) < keys ? score(e) * scale : -kInfinity;
      top = fmaxf(top, score(e));
    }
    top = warp_reduce(top, Larger(), 4);
#pragma unroll
    for (int e = 0; e < kMostKeys / 4; ++e) sum += score(e) = power_of_two(score(e) - top);
    rows[half] = {top, warp_reduce(sum, Plus(), 4)};
  }
}

/// Each warp has all of k and v in its registers, and a few bands of the queries.
template <class T>
__global__ void __launch_bounds__(kWarps* kWarp, 4)
    few_keys_forward_kernel(Heads out, float* log_sum, Heads q, Heads k, Heads v, Divisor<int> blocks_each,
                            float scale) {
  const auto [sequence, part] = blocks_each.divide(static_cast<int>(blockIdx.x));
  const Head<T> queries = q.at<T>(sequence), results = out.at<T>(sequence);
  const int first = part * kBlockQueries + warp_index() * kWarpQueries;
  const Words keys[] = {k.at<T>(sequence).fetch(0), k.at<T>(sequence).fetch(kBandRows)};
  const Words values[] = {v.at<T>(sequence).fetch(0).transposed(), v.at<T>(sequence).fetch(kBandRows).transposed()};
#pragma unroll 1
  for (int top = first; top < min(first + kWarpQueries, q.length); top += kBandRows) {
    const Words band = queries.fetch(top);
    Accumulator scores[kMostKeys / 8];
    add_scores<T>(scores, band, keys[0]);
    add_scores<T>(scores + 2, band, keys[1]);
    float2 rows[2];
    soften(scores, k.length, scale * kLog2E, rows);
    Mixture<T> mixture;
    mixture.add(as_fragment<T>(scores[0], scores[1]), values[0]);
    mixture.add(as_fragment<T>(scores[2], scores[3]), values[1]);
    results.store(top, mixture.scaled(normaliser(rows[0].y), normaliser(rows[1].y)));
    const float2 own = lane_index() % 2 == 0 ? rows[0] : rows[1];
    if (const int row = top + Accumulator::row(lane_index() % 2 * 2); lane_index() % 4 < 2 && row < q.length)
      log_sum[int64_t{sequence} * q.length + row] = own.y == 0 ? 0 : own.x + __log2f(own.y);
  }
}

/// Words in shared memory, for every warp.
struct SharedWords {
  uint4 chunks[4][kWarp];

  KINEMA_DEVICE void set(const Words& band) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t* w = band.rows[i / 2] + i % 2 * 4;
      chunks[i][lane_index()] = {w[0], w[1], w[2], w[3]};
    }
  }

  KINEMA_DEVICE Words get() const {
    Words band;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint4 chunk = load_chunk(shared_address(&chunks[i][lane_index()]));
      uint32_t* w = band.rows[i / 2] + i % 2 * 4;
      w[0] = chunk.x, w[1] = chunk.y, w[2] = chunk.z, w[3] = chunk.w;
    }
    return band;
  }
};

struct Gradients {
  Heads dq, dk, dv, dout, out, q, k, v;
  const float* log_sum;
  float scale;
};

/// What a block keeps of its queries.
struct Queries {
  SharedWords q, dout, q_transposed, dout_transposed;
  float2 totals[kMostQueries];  ///< log_sum, and dout . out

  /// The whole of one warp calls it. A query past the end gets no weight.
  template <class T>
  KINEMA_DEVICE void load(const Gradients& all, int sequence) {
    const Words own = all.q.at<T>(sequence).fetch(0), grads = all.dout.at<T>(sequence).fetch(0);
    const Words results = all.out.at<T>(sequence).fetch(0);
    q.set(own), q_transposed.set(own.transposed());
    dout.set(grads), dout_transposed.set(grads.transposed());
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float delta = 0;
#pragma unroll
      for (int i = 0; i < Words::kCount; ++i) {
        const float2 a = widen_pair<T>(grads.rows[half][i]), b = widen_pair<T>(results.rows[half][i]);
        delta = fmaf(a.x, b.x, fmaf(a.y, b.y, delta));
      }
      delta = warp_reduce(delta, Plus(), 4);
      const int row = Accumulator::row(2 * half), count = all.q.length;
      if (lane_index() % 4 == 0)
        totals[row] = {row < count ? all.log_sum[int64_t{sequence} * count + row] : kInfinity, delta};
    }
  }
};

/// A block takes a head, and its warps take turns at bands of the keys. Scores are transposed. It is one pass of five
/// products, and only dq is summed across the warps.
template <class T>
__global__ void __launch_bounds__(kWarps* kWarp, 4) few_queries_backward_kernel(const __grid_constant__ Gradients all) {
  __shared__ Queries queries;
  __shared__ float parts[kWarps - 1][4 * Words::kCount][kWarp];
  const int sequence = blockIdx.x;
  if (warp_index() == 0) queries.load<T>(all, sequence);
  __syncthreads();

  const Head<T> k = all.k.at<T>(sequence), v = all.v.at<T>(sequence);
  const Head<T> dk = all.dk.at<T>(sequence), dv = all.dv.at<T>(sequence);
  Mixture<T> dq;
#pragma unroll 1
  for (int top = warp_index() * kBandRows; top < k.length; top += kWarps * kBandRows) {
    const Words keys = k.fetch(top), values = v.fetch(top);
    __syncwarp();  // or ptxas would save registers by delaying the fetches
    Accumulator p[2], dscores[2];
    add_scores<T>(p, keys, queries.q.get());
    add_scores<T>(dscores, values, queries.dout.get());
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const int n = e / 4, i = e % 4;
      const float2 totals = queries.totals[8 * n + Accumulator::column(i)];
      p[n][i] = top + Accumulator::row(i) < k.length ? power_of_two(fmaf(p[n][i], all.scale * kLog2E, -totals.x)) : 0;
      dscores[n][i] = p[n][i] * (dscores[n][i] - totals.y);
    }
    const FragmentA by_key = as_fragment<T>(dscores[0], dscores[1]);
    const auto flipped = [&](int i) { return transpose_block(by_key.word[i]); };
    dq.add({{flipped(0), flipped(2), flipped(1), flipped(3)}}, keys.transposed());
    const auto store = [&](const Head<T>& to, const FragmentA& weights, const SharedWords& rows, float scale) {
      Mixture<T> mixture;
      mixture.add(weights, rows.get());
      to.store(top, mixture.scaled(scale, scale));
    };
    store(dv, as_fragment<T>(p[0], p[1]), queries.dout_transposed, 1);
    store(dk, by_key, queries.q_transposed, all.scale);
  }

#pragma unroll
  for (int e = 0; e < 4 * Words::kCount; ++e) {
    if (warp_index() > 0) parts[warp_index() - 1][e][lane_index()] = dq.sums[e / 4][e % 4];
  }
  __syncthreads();
  if (warp_index() > 0) return;
#pragma unroll
  for (int e = 0; e < 4 * Words::kCount; ++e) {
#pragma unroll
    for (const auto& part : parts) dq.sums[e / 4][e % 4] += part[e][lane_index()];
  }
  all.dq.at<T>(sequence).store(0, dq.scaled(all.scale, all.scale));
}

int64_t count_sequences(const AttentionProblem& problem) { return problem.q.sizes.slice(0, 3).product(); }

bool is_plain(const AttentionProblem& problem, std::initializer_list<View> others) {
  constexpr int64_t kMost = int64_t{1} << 30;
  const auto suits = [](const View& x) {
    return x.size(4) == kSize && is_chunked(x) && x.size(3) < kMost && x.size(3) * x.stride(3) < kMost;
  };
  return is_half(problem.q.dtype) && !problem.mask.causal && problem.mask.sparsity.block == 0 &&
         !problem.mask.key_valid && !problem.mask.bias && !problem.dropout.active() && !problem.rotary &&
         count_sequences(problem) < kMost && suits(problem.q) && suits(problem.k) && suits(problem.v) &&
         std::all_of(others.begin(), others.end(), suits);
}

bool is_lopsided(const AttentionForward& call) {
  const AttentionProblem& problem = call.problem;
  return problem.k.size(3) <= kMostKeys && problem.q.size(3) >= kFewestLong && is_plain(problem, {call.out});
}

bool is_lopsided(const AttentionBackward& call) {
  const AttentionProblem& problem = call.problem;
  return problem.q.size(3) <= kMostQueries && problem.k.size(3) >= kFewestLong &&
         is_plain(problem, {call.dq, call.dk, call.dv, call.dout, call.out});
}

void run(const Context& context, const AttentionForward& call) {
  const AttentionProblem& problem = call.problem;
  const int64_t blocks_each = ceil_div(problem.q.size(3), kBlockQueries);
  with_half_type(problem.q.dtype, [&]<class T>() {
    launch(context, few_keys_forward_kernel<T>, {count_sequences(problem) * blocks_each, kWarps * kWarp}, call.out,
           call.log_sum.as<float>(), problem.q, problem.k, problem.v, blocks_each, problem.scale);
  });
}

void run(const Context& context, const AttentionBackward& call) {
  const AttentionProblem& problem = call.problem;
  const Gradients all{
      call.dq,      call.dk, call.dv, call.dout, call.out, problem.q, problem.k, problem.v, call.log_sum.as<float>(),
      problem.scale};
  with_half_type(problem.q.dtype, [&]<class T>() {
    launch(context, few_queries_backward_kernel<T>, {count_sequences(problem), kWarps * kWarp}, all);
  });
}

}  // namespace

template <class Call>
void lopsided_attention_or(KernelTable::Kernel<Call> general, const Context& context, const Call& call) {
  if (!is_lopsided(call)) return general(context, call);
  run_faster(context, {[&] { return name_of(call) + " lopsided"; },
                       call.flops(),
                       {},
                       [&](const Context& in) { general(in, call); },
                       [&](const Context& in) { run(in, call); }});
}

template void lopsided_attention_or(KernelTable::Kernel<AttentionForward>, const Context&, const AttentionForward&);
template void lopsided_attention_or(KernelTable::Kernel<AttentionBackward>, const Context&, const AttentionBackward&);

}  // namespace kinema::kernels::cuda
