// Short sequences on any GPU: mma.sync and cp.async.
#include "kernels/attention/cuda_name.h"
#include "kernels/attention/short/cuda.h"
#include "kernels/attention/short/cuda_passes.cuh"
#include "kernels/route/cuda_tuner.h"

namespace kinema::kernels::cuda {
namespace {

/// A chunked [outer, inner, heads, length, size] of 16-bit numbers.
struct StridedHeads {
  uint16_t* data;
  int64_t strides[4];
  int length, size;

  /// Calls `f(chunk in the matrix, chunk in this array, whether that exists)` for this lane's part of a head's band
  /// from row `first`, which is the matrix's from row `band`.
  template <class Matrix, class F>
  KINEMA_DEVICE void for_each_chunk(Place at, int first, const Matrix& matrix, int band, F f) const {
    const int lane = thread_index_now() % kWarp, own_row = lane / 16, index = lane % 16;
    const int rows = 8 * index < size ? length - first - own_row : 0;
    uint16_t* chunk = data + at.outer * strides[0] + at.inner * strides[1] + at.head * strides[2] +
                      (first + own_row) * strides[3] + 8 * index;
#pragma unroll
    for (int row = 0; row < kBandRows; row += 2, chunk += 2 * strides[3]) {
      f(matrix.chunk(band + row / 8 * 8, own_row + row % 8, index / 2, index % 2), chunk, row < rows);
    }
  }
};

/// Each warp makes the products of its own band, and copies those rows, so that it can turn them with no barrier.
template <class T, class HeadShape>
class Warps {
 public:
  using Element = T;
  using Shape = HeadShape;
  using Array = StridedHeads;
  static constexpr int kWarps = Shape::kQueries / kBandRows, kThreads = kWarps * kWarp;
  /// So other warps see a lot only after a barrier that follows `wait`.
  static constexpr bool kWarpsLoadApart = true;

  static bool can_move(const View& view) { return is_chunked(view); }
  static Array array(const View& x, int /*rows*/) {
    return {static_cast<uint16_t*>(x.data),
            {x.stride(0), x.stride(1), x.stride(2), x.stride(3)},
            static_cast<int>(x.size(3)),
            static_cast<int>(x.size(4))};
  }
  static Grid grid(int blocks, int bytes) { return {blocks, kThreads, bytes}; }

  KINEMA_DEVICE Warps() : warp_(kWarps > 1 ? uniform(warp_index()) : 0) {}

  KINEMA_DEVICE int warp() const { return warp_; }
  KINEMA_DEVICE uint32_t memory() const { return shared_address(shared_memory()); }

  template <int kRows>
  KINEMA_DEVICE Band band() const {
    const int first = warp_ * kBandRows;
    const bool exists = kRows == Shape::kQueries || first < kRows;
    return {first, first, exists, exists};
  }

  template <int... kRows>
  KINEMA_DEVICE void load(Lot, Place at, const InputHead<Array, kRows>&... heads) const {
    (copy(at, heads), ...);
    commit_copies();
  }

  /// Only the first round has both lots on their way at once.
  KINEMA_DEVICE void wait(Lot lot, int round) const {
    lot == kEarly&& round == 0 ? wait_for_copies<1>() : wait_for_copies();
    __syncwarp();
  }

  KINEMA_DEVICE void publish() const { __syncthreads(); }
  KINEMA_DEVICE void drain() const {}

  template <class WordOf>
  KINEMA_DEVICE void store(const Array& to, Place at, int first, const PanelMatrix<kBandRows>& stage,
                           WordOf word_of) const {
    __syncwarp();
    store_band(stage, 0, word_of);
    __syncwarp();
    to.for_each_chunk(at, first, stage, 0, [](uint32_t staged, uint16_t* chunk, bool exists) {
      const uint4 words = load_chunk(staged);
      if (exists) __stwb(reinterpret_cast<uint4*>(chunk), words);  // a plain assignment would be split
    });
  }

  /// sums = a b^T.
  template <int kRows, int kColumns>
  KINEMA_DEVICE void start_scores(SumBand<kColumns>& sums, const PanelMatrix<kRows>& a, const Band& band,
                                  const PanelMatrix<kColumns>& b) const {
#pragma unroll
    for (int k = 0; k < kHeadColumns / 16; ++k) {
      add_step(sums, load_step(a, band.first, k), [&](int n) { return load_step<true>(b, 16 * n, k); });
    }
  }

  /// sums = a b.
  template <int kDepth>
  KINEMA_DEVICE void start_mixture(SumBand<kHeadColumns>& sums, const WordBand<kDepth>& a,
                                   const PanelMatrix<kDepth>& b) const {
    mix(
        sums, [&](int k) { return a.steps[k]; }, b);
  }

  /// sums = a b, or a^T b.
  template <bool kTransposed, class Square, int kDepth>
  KINEMA_DEVICE void start_mixture(SumBand<kHeadColumns>& sums, const Square& a, const Band& band,
                                   const PanelMatrix<kDepth>& b) const {
    const auto step_of_a = [&](int k) {
      return kTransposed ? load_step<true, true>(a, 16 * k, band.first / 16) : load_step(a, band.first, k);
    };
    mix(sums, step_of_a, b);
  }

  template <int kColumns>
  KINEMA_DEVICE void finish(SumBand<kColumns>&) const {}

 private:
  template <int kRows>
  KINEMA_DEVICE void copy(Place at, const InputHead<Array, kRows>& head) const {
    const Band own = band<kRows>();
    if (!own.is_own) return;
    head.source.for_each_chunk(at, own.first, head, own.first,
                               [](uint32_t to, const uint16_t* from, bool exists) { copy_async(to, from, exists); });
  }

  /// `right(n)` gives the two right factors of step n of the sums.
  template <int kColumns, class Right>
  static KINEMA_DEVICE void add_step(SumBand<kColumns>& band, const FragmentA& left, Right right) {
#pragma unroll
    for (int n = 0; n < kColumns / 16; ++n) {
      const FragmentA both = right(n);
      mma<T>(band.sums[2 * n], left, {both.word[0], both.word[1]});
      mma<T>(band.sums[2 * n + 1], left, {both.word[2], both.word[3]});
    }
  }

  template <class Left, int kDepth>
  static KINEMA_DEVICE void mix(SumBand<kHeadColumns>& sums, Left left, const PanelMatrix<kDepth>& b) {
#pragma unroll
    for (int k = 0; k < kDepth / 16; ++k) {
      add_step(sums, left(k), [&](int n) { return load_step<false, true>(b, 16 * k, n); });
    }
  }

  int warp_;
};

// On the plain shapes the general kernel is already at the speed of memory. Against 64 keys it was beaten with two
// blocks to a multiprocessor, for which an A100 has no room.
bool short_attention(const Context& context, const AttentionForward& call) {
  return short_attention_on_hopper(context, call) || try_shapes<Warps, Rotary144, RotaryDropout128>(context, call);
}

// An A100 has no room for the backward pass of 128 keys.
bool short_attention(const Context& context, const AttentionBackward& call) {
  return short_attention_on_hopper(context, call) || try_shapes<Warps, Dropout128x64, Plain32, Plain16>(context, call);
}

bool may_be_short(const AttentionForward& call) {
  return Rotary144::takes(call.problem) || RotaryDropout128::takes(call.problem) || Dropout128x64::takes(call.problem);
}

bool may_be_short(const AttentionBackward& call) {
  return may_be_short(AttentionForward{.problem = call.problem}) || Plain32::takes(call.problem) ||
         Plain16::takes(call.problem);
}

}  // namespace

template <class Call>
void short_attention_or(KernelTable::Kernel<Call> general, const Context& context, const Call& call) {
  if (!may_be_short(call)) return general(context, call);
  const auto special = [&](const Context& in) {
    if (!short_attention(in, call)) general(in, call);
  };
  run_faster(context, {[&] { return name_of(call) + " short"; },
                       call.flops(),
                       {},
                       [&](const Context& in) { general(in, call); },
                       special});
}

template void short_attention_or(KernelTable::Kernel<AttentionForward>, const Context&, const AttentionForward&);
template void short_attention_or(KernelTable::Kernel<AttentionBackward>, const Context&, const AttentionBackward&);

}  // namespace kinema::kernels::cuda
