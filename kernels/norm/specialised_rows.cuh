// Layer norm with its width, types and options known. A team of threads holds a row in registers, as it was fetched.
// Plane z of a grid takes the rows of group z.
#pragma once

#include "kernels/jit/chains.cuh"

namespace kinema::kernels::cuda::jit {

/// A block holds kCount teams of kSize threads. Member m has packs m, m + kSize, ... of its team's row.
template <int Width, int Size, int Count>
struct Team {
  static constexpr int kWidth = Width, kSize = Size, kCount = Count, kThreads = Size * Count;
  static constexpr int kPacks = (kWidth / kPack + kSize - 1) / kSize;
  static_assert(kThreads % kWarp == 0 && (kSize % kWarp == 0 || kWarp % kSize == 0));

  static KINEMA_DEVICE int index() { return kCount == 1 ? 0 : threadIdx.x / kSize; }
  static KINEMA_DEVICE int member() { return kCount == 1 ? threadIdx.x : threadIdx.x % kSize; }
  /// Only the last pack can be missing, and for most widths this folds to true.
  static KINEMA_DEVICE bool has(int p) {
    return (p + 1) * kSize * kPack <= kWidth || (member() + p * kSize) * kPack < kWidth;
  }
  /// A missing pack is read from the row's start and ignored, which is cheaper than a branch round the load.
  static KINEMA_DEVICE int64_t element(unsigned row, int p) {
    const int first = static_cast<int>(row) * (kWidth / kPack);
    return int64_t{has(p) ? first + member() + p * kSize : first} * kPack;
  }

  /// Gives every member the team's sums. The whole block calls it. Successive calls must alternate `turn`, which spares
  /// a second barrier.
  template <int kValues>
  static KINEMA_DEVICE void sum(float (&values)[kValues], int turn) {
#pragma unroll
    for (float& value : values) value = warp_reduce(value, Plus(), kSize);
    if constexpr (kSize > kWarp) {
      constexpr int kWarps = kSize / kWarp;
      __shared__ __align__(16) float shared[2][kCount][kValues][kWarps];
      auto& of_warp = shared[turn][index()];
      if (lane_index() == 0) {
#pragma unroll
        for (int k = 0; k < kValues; ++k) of_warp[k][member() / kWarp] = values[k];
      }
      __syncthreads();
#pragma unroll
      for (int k = 0; k < kValues; ++k) {
        values[k] = of_warp[k][0];
#pragma unroll
        for (int warp = 1; warp < kWarps; ++warp) values[k] += of_warp[k][warp];
      }
    }
  }
};

/// What the two directions share.
struct RowNorm {
  float *mean, *rstd;
  const float *gain, *bias;
  PackDraw dropout;
  float inside, outside;  ///< the epsilons
  unsigned rows;          ///< of a group
};

struct RowNormForward : RowNorm {
  void *y, *sum;
  const void *x, *residual, *skip;
};

struct NothingBefore {
  static constexpr bool kIsThere = false;
  using Inputs = Absent;
};

/// The threads of the forward pass that a multiprocessor holds at least. With more registers the compiler would keep
/// rows widened, and fewer of them would be in flight.
template <class T>
inline constexpr int kForwardThreads = T::kPacks == 3 ? 1152 : 1024;

/// A team fetches its row, finishes it and ends. S is the sum's type, or x's if there is no residual. With a chain
/// `before` it, the row is that chain's result.
template <class T, class Drop, bool kRectifies, bool kCentres, class Y, class S, class X, class Residual, class Skip,
          class Before>
__global__ void __launch_bounds__(T::kThreads, Before::kIsThere ? 0 : kForwardThreads<T> / T::kThreads)
    row_norm_kernel(const RowNormForward call, const Before before) {
  constexpr float kShare = 1.0F / T::kWidth;
  // A team past the end redoes the last row without storing it, since shuffles and barriers need every thread.
  const unsigned wanted = blockIdx.x * T::kCount + T::index();
  const unsigned row = blockIdx.z * call.rows + min(wanted, call.rows - 1);
  const bool is_live = T::kCount == 1 || wanted < call.rows;
  const auto element = [&](int p) { return T::element(row, p); };

  Packed<X> x[T::kPacks];
  Packed<Residual> residual[T::kPacks];
  Packed<Skip> skip[T::kPacks];
  typename Before::Inputs inputs[T::kPacks];
#pragma unroll
  for (int p = 0; p < T::kPacks; ++p) {
    x[p] = fetch<X>(call.x, element(p));
    residual[p] = fetch<Residual>(call.residual, element(p));
    skip[p] = fetch<Skip>(call.skip, element(p));
    if constexpr (Before::kIsThere) {  // it may work in place, so only the thread that will write a pack may read it
      if (is_live && T::has(p)) inputs[p] = before.inputs(element(p));
    }
  }
  const Drop drop(call.dropout);
  Packed<S> s[T::kPacks];
  float total[1] = {};
#pragma unroll
  for (int p = 0; p < T::kPacks; ++p) {
    if constexpr (Before::kIsThere) {
      s[p] = rounded<S>(is_live && T::has(p) ? before.apply(element(p), inputs[p]) : 0);
    } else if constexpr (kHas<Residual>) {
      s[p] = rounded<S>(residual[p].values() + drop(element(p), x[p].values()));
      if (is_live && T::has(p)) store(call.sum, element(p), s[p]);
    } else {
      s[p] = x[p];
    }
    const float own = sum_of(s[p].values());
    if (T::has(p)) total[0] += own;
  }
  if constexpr (kCentres) T::sum(total, 0);

  // The second pass also corrects the mean, which makes it exact for a constant row.
  const float estimate = kCentres ? total[0] * kShare : 0;
  float moments[2] = {};
#pragma unroll
  for (int p = 0; p < T::kPacks; ++p) {
    const Pack distance = s[p].values() - estimate;
    const float first = sum_of(distance), second = dot(distance, distance);
    if (T::has(p)) moments[0] += first, moments[1] += second;
  }
  T::sum(moments, 1);
  if (!is_live) return;
  const float shift = kCentres ? moments[0] * kShare : 0, variance = moments[1] * kShare - shift * shift;
  const float spread = (variance < 0 ? 0 : variance) + call.inside;
  const float mean = estimate + shift, rstd = spread == 0 ? 0 : rsqrtf(spread);
  if (T::member() == 0) call.mean[row] = mean, call.rstd[row] = rstd;
#pragma unroll
  for (int p = 0; p < T::kPacks; ++p) {
    const int64_t own = T::element(blockIdx.z, p);
    const Pack value = multiply_add((s[p].values() - mean) * (rstd + call.outside), parameters(call.gain + own),
                                    parameters(call.bias + own));
    const Pack y = (kRectifies ? relu(value) : value) + skip[p].values();
    if (T::has(p)) store<Y>(call.y, element(p), y);
  }
}

struct GainAndBias {
  static constexpr int kSums = 2;
  float *dgain, *dbias;
  int64_t width;

  KINEMA_DEVICE void finish(unsigned group, int column, const float* sums) const {
    dgain[group * width + column] = sums[0];
    dbias[group * width + column] = sums[1];
  }
};

struct RowNormBackward : RowNorm {
  void *ds, *dx;
  const void *dy, *s, *addend;
};

struct NothingAfter : GainAndBias {
  using Inputs = Absent;

  KINEMA_DEVICE Absent constants(unsigned, int) const { return {}; }
  KINEMA_DEVICE Absent inputs(int64_t) const { return {}; }
  KINEMA_DEVICE void apply(int64_t, Absent, Absent, const Pack&, const Pack&, Pack*) const {}
};

/// The threads of the backward pass that a multiprocessor holds, with the 128 registers that each may then have.
inline constexpr int kBackwardThreads = 512;

/// A team walks up the rows, kAhead at a time, from the last, which the cache is likeliest to hold. A thread has one
/// pack, and its sums for the gain and bias. `after` finishes those, and may run a chain on the results.
template <class T, class Drop, bool kRectifies, bool kCentres, int kAhead, class Ds, class Dx, class Dy, class S,
          class Addend, class After>
__global__ void __launch_bounds__(T::kThreads, kBackwardThreads / T::kThreads)
    row_norm_backward_kernel(const RowNormBackward call, const After after, float* parts) {
  static_assert(T::kPacks == 1);
  constexpr float kShare = 1.0F / T::kWidth;
  constexpr int kTile = kAhead * T::kCount;
  const int64_t own = T::element(blockIdx.z, 0);
  const unsigned end = (blockIdx.z + 1) * call.rows;
  const Pack gain = parameters(call.gain + own), bias = kRectifies ? parameters(call.bias + own) : 0;
  const Drop drop(call.dropout);
  const auto constants = after.constants(blockIdx.z, static_cast<int>(T::element(0, 0)));
  const auto element = [](unsigned row) { return T::element(row, 0); };

  struct Row {
    float mean, rstd;
    Packed<Dy> dy;
    Packed<S> s;
    Packed<Addend> addend;
    typename After::Inputs later;
  };
  /// The gradient in front of the activation, by forward's formula, so that it sees the same signs.
  const auto upstream_of = [&](const Row& in, const Pack& centred) {
    const Pack dy = in.dy.values();
    return kRectifies ? relu_backward(dy, multiply_add(centred * (in.rstd + call.outside), gain, bias)) : dy;
  };

  Pack sums[After::kSums] = {};
  int turn = 0;
#pragma unroll 1
  for (int tile = (call.rows - 1) / kTile - blockIdx.y; tile >= 0; tile -= gridDim.y, turn ^= 1) {
    const unsigned top = end - call.rows + tile * kTile;
    const auto row_at = [&](int r) { return top + r * T::kCount + T::index(); };
    const auto is_live = [&](int r) { return row_at(r) < end && T::has(0); };
    Row rows[kAhead];
#pragma unroll
    for (int r = 0; r < kAhead; ++r) {
      const unsigned row = min(row_at(r), end - 1);
      rows[r] = {call.mean[row], call.rstd[row], fetch<Dy>(call.dy, element(row)), fetch<S>(call.s, element(row))};
      // The addend may be ds, so only the thread that will write a pack may read it.
      if (is_live(r)) rows[r].addend = fetch<Addend>(call.addend, element(row));
      if (is_live(r)) rows[r].later = after.inputs(element(row));
    }

    float moments[2 * kAhead];
#pragma unroll
    for (int r = 0; r < kAhead; ++r) {
      const Pack centred = rows[r].s.values() - rows[r].mean, g = upstream_of(rows[r], centred) * gain;
      moments[2 * r] = T::has(0) ? sum_of(g) : 0;
      moments[2 * r + 1] = T::has(0) ? dot(g, centred) : 0;
    }
    T::sum(moments, turn);

#pragma unroll
    for (int r = 0; r < kAhead; ++r) {
      if (!is_live(r)) continue;
      const Row& in = rows[r];
      const float factor = in.rstd + call.outside, slope = moments[2 * r + 1] * kShare * in.rstd * in.rstd * in.rstd;
      const float intercept = kCentres ? moments[2 * r] * kShare * factor : 0;
      const Pack centred = in.s.values() - in.mean, upstream = upstream_of(in, centred), scaled = upstream * factor;
      sums[0] = multiply_add(scaled, centred, sums[0]);
      sums[1] += upstream;
      const Pack ds = multiply_add(scaled, gain, multiply_add(centred, -slope, -intercept)) + in.addend.values();
      const int64_t i = element(row_at(r));
      const Packed<Ds> stream = rounded<Ds>(ds);
      Packed<Dx> branch;
      store(call.ds, i, stream);
      if constexpr (kHas<Dx>) store(call.dx, i, branch = rounded<Dx>(drop(i, ds)));
      after.apply(i, constants, in.later, stream.values(), branch.values(), sums);
    }
  }
  leave_sums<T::kWidth, T::kSize, T::kCount>(after, parts, blockIdx.z, 0, sums);
}

}  // namespace kinema::kernels::cuda::jit
