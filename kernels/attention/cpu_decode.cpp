// One query against a cache, a tile of keys at a time, with an online softmax. Memory sets the pace, so
// the values of a tile are fetched while its keys are read, and the next keys while its values are.
#include <utility>

#include "kernels/attention/cpu.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/cpu_decode.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd_tile.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

static_assert(kTile == BlockSparsity::kTile);

template <bool kPairs>
class Decoder {
 public:
  Decoder(const AttentionDecode& call, const Sequence& sequence, const BlockSparsity& sparsity, int64_t keys)
      : call_(call), sequence_(sequence), sparsity_(sparsity), keys_(keys) {
    const TileSource q = tile_of(call.q, 0);
    for (int i = 0; i < q.width; i += kStep) store(query_ + i / Tiles<kPairs>::kPerWord, q.words<kPairs>(0, i));
    std::fill_n(mixed_, round_up(call.v.size(4), kLanes), 0.0F);
  }

  void run() {
    int64_t current = -1;
    for_each_key_tile(sparsity_, keys_ - 1, keys_, [&](int64_t next) HWY_ATTR {
      if (current >= 0) attend(current, next);
      current = next;
    });
    if (current >= 0) attend(current, current);

    const float sum = sum_of_lanes(sums_), inverse = sum == 0 ? 0 : 1 / sum;
    const Span out = Span(call_.out) + sequence_.offset(call_.out);
    for_each_vector(call_.v.size(4),
                    [&](int64_t i, int count) KINEMA_INLINE { out.store(i, load(mixed_ + i) * inverse, count); });
  }

 private:
  static constexpr int kStep = kLanes * Tiles<kPairs>::kPerWord;

  HWY_INLINE TileSource tile_of(const View& view, int64_t first) const {
    return {Span(view.data, kPairs ? DType::bf16 : view.dtype) + sequence_.offset(view, first), view.stride(3),
            rows_in_tile(std::min(keys_, view.size(3)), first), static_cast<int>(view.size(4))};
  }

  HWY_INLINE static void fetch_row(const TileSource& tile, int row) {
    const auto* start = static_cast<const char*>((tile.data + row * tile.stride).data());
    const auto* end = static_cast<const char*>((tile.data + (row * tile.stride + tile.width)).data());
    for (; start < end; start += 64) __builtin_prefetch(start, 0, 2);
  }

  void attend(int64_t first, int64_t next) {
    const TileSource k = tile_of(call_.k, first), v = tile_of(call_.v, first), next_k = tile_of(call_.k, next);
    alignas(64) float weights[kTile];
    for (int group = 0; group < kTile; group += kLanes) {
      Floats dots[kLanes];
      for (int j = 0; j < kLanes; ++j) {
        fetch_row(v, group + j);
        Floats sum = 0.0F;
        for (int i = 0; i < k.width; i += kStep)
          sum = dot<kPairs>(load(query_ + i / Tiles<kPairs>::kPerWord), k.words<kPairs>(group + j, i), sum);
        dots[j] = sum;
      }
      store(weights + group, sums_of_lanes(dots) * call_.scale);
    }
    std::fill(weights + k.rows, weights + kTile, -kInfinity);
    for (int j = 0; splits_tiles(sparsity_) && j < k.rows; ++j) {
      if (!allows(sparsity_, keys_ - 1, first + j)) weights[j] = -kInfinity;
    }

    Floats tops = top_;
    for (int j = 0; j < kTile; j += kLanes) tops = max(tops, load(weights + j));
    const float previous_top = std::exchange(top_, max_of_lanes(tops));
    const Floats fade = bounded_exp(previous_top - top_);
    sums_ = sums_ * fade;
    for (int j = 0; j < kTile; j += kLanes) {
      store(weights + j, bounded_exp(load(weights + j) - top_));
      sums_ += load(weights + j);
    }

    int fetched = 0;
    const auto rows_a_vector = static_cast<int>(ceil_div(kTile, ceil_div(v.width, kLanes)));
    for_each_vector(v.width, [&](int64_t i, int count) KINEMA_INLINE {
      for (const int end = std::min(kTile, fetched + rows_a_vector); fetched < end;) fetch_row(next_k, fetched++);
      Floats even = load(mixed_ + i) * fade, odd = 0.0F;
      for (int j = 0; j < v.rows; j += 2) {
        even = multiply_add(weights[j], v.data.load(j * v.stride + i, count), even);
        if (j + 1 < v.rows) odd = multiply_add(weights[j + 1], v.data.load((j + 1) * v.stride + i, count), odd);
      }
      store(mixed_ + i, even + odd);
    });
  }

  Floats sums_ = 0.0F;
  alignas(64) float query_[kMaxHeadSize], mixed_[kMaxHeadSize];
  const AttentionDecode& call_;
  Sequence sequence_;
  const BlockSparsity& sparsity_;
  int64_t keys_;
  float top_ = std::numeric_limits<float>::lowest();
};

void attention_decode(const Context&, const AttentionDecode& call) {
  const int64_t capacity = call.k.size(3), position = call.position ? *call.position.as<int64_t>() : capacity - 1;
  require(position >= 0 && position < capacity, "attention: position ", position, " is outside the cache of ", capacity,
          " keys");
  const BlockSparsity none, &sparsity = call.position ? call.sparsity : none;
  const int64_t work = (position + 1) * (call.k.size(4) + call.v.size(4));
  parallel_for(call.q.sizes.slice(0, 3).product(), work, [&](int64_t begin, int64_t end) {
    with_packing(call.q.dtype, [&]<bool kPairs>(std::bool_constant<kPairs>) HWY_ATTR {
      for (int64_t i = begin; i < end; ++i) Decoder<kPairs>(call, Sequence(call.q, i), sparsity, position + 1).run();
    });
  });
}

}  // namespace

void add_attention_decode_kernels(KernelTable& table) { table.add(attention_decode); }

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(attention_decode)
#endif
