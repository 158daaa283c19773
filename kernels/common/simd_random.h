// Random bits for draws and for dropout, a vector of Philox blocks at a time. Included once a target, like simd.h.
#if defined(KINEMA_SIMD_RANDOM_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KINEMA_SIMD_RANDOM_H
#undef KINEMA_SIMD_RANDOM_H
#else
#define KINEMA_SIMD_RANDOM_H
#endif

#include "kernels/common/philox.h"
#include "kernels/common/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {

using WideTag = hn::Repartition<uint64_t, FloatTag>;
using Wides = hn::Vec<WideTag>;

/// The low halves of `low` and `high`, side by side in each lane.
HWY_INLINE Wides join_words(Wides low, Wides high) {
  return hn::OrAnd(hn::ShiftLeft<32>(high), low, hn::Set(WideTag(), 0xffffffff));
}

/// Philox::operator() for kLanes blocks at a time.
class PhiloxLanes {
 public:
  /// A block in each 64-bit lane. Only a word's low half counts: the multiplier ignores the rest.
  struct Blocks {
    Wides word[4];
  };

  explicit PhiloxLanes(const Philox& generator) : step_(generator.step) {
    for (uint64_t round = 0; round < Philox::kRounds; ++round) {
      keys_[round][0] = generator.key + round * Philox::kWeyl0;
      keys_[round][1] = (generator.key >> 32) + round * Philox::kWeyl1;
    }
  }

  /// The blocks with these numbers. Two vectors are mixed together so that one's latency hides the other's.
  HWY_INLINE std::pair<Blocks, Blocks> operator()(Wides first_numbers, Wides second_numbers) const {
    Blocks first = start(first_numbers), second = start(second_numbers);
#pragma GCC unroll 10
    for (const auto& key : keys_) {
      const auto round = [&](Blocks& c) KINEMA_INLINE {
        const Wides p0 = hn::MulEven(hn::BitCast(WordTag(), c.word[0]), hn::Set(WordTag(), Philox::kMultiplier0));
        const Wides p1 = hn::MulEven(hn::BitCast(WordTag(), c.word[2]), hn::Set(WordTag(), Philox::kMultiplier1));
        c.word[0] = hn::Xor3(hn::ShiftRight<32>(p1), c.word[1], hn::Set(WideTag(), key[0]));
        c.word[2] = hn::Xor3(hn::ShiftRight<32>(p0), c.word[3], hn::Set(WideTag(), key[1]));
        c.word[1] = p1;
        c.word[3] = p0;
      };
      round(first);
      round(second);
    }
    return {first, second};
  }

  /// Blocks `first` to `first + kLanes - 1`, as they would lie in memory.
  HWY_INLINE void write(void* to, int64_t first) const {
    const WideTag wide;
    const Wides numbers = hn::Add(hn::Iota(wide, 0), hn::Set(wide, first));
    const auto [low, high] = (*this)(numbers, hn::Add(numbers, hn::Set(wide, kLanes / 2)));
    auto* pairs = static_cast<uint64_t*>(to);
    hn::StoreInterleaved2(join_words(low.word[0], low.word[1]), join_words(low.word[2], low.word[3]), wide, pairs);
    hn::StoreInterleaved2(join_words(high.word[0], high.word[1]), join_words(high.word[2], high.word[3]), wide,
                          pairs + kLanes);
  }

 private:
  HWY_INLINE Blocks start(Wides numbers) const {
    return {{numbers, hn::ShiftRight<32>(numbers), hn::Set(WideTag(), step_), hn::Set(WideTag(), step_ >> 32)}};
  }

  uint64_t step_, keys_[Philox::kRounds][2];
};

/// A call's dropout.
class DropoutSource {
 public:
  explicit DropoutSource(const Dropout& dropout)
      : philox_(dropout.active() ? dropout.draw.generator() : Philox{}),
        offset_(dropout.draw.offset),
        threshold_(static_cast<int32_t>(dropout.threshold())),
        scale_(dropout.scale()) {}

  /// factors[j * stride + lane] = scale or 0, for element first + lane * lane_step + j of the call and j below 8.
  /// The draw's offset, `first` and `lane_step` are multiples of 8, so each lane takes one block.
  void draw_columns(float* factors, int64_t stride, int64_t first, int64_t lane_step) const {
    const auto step = static_cast<uint32_t>(lane_step / 8);
    const Wides even = hn::Add(hn::MulEven(hn::Iota(WordTag(), 0), hn::Set(WordTag(), step)),
                               hn::Set(WideTag(), (offset_ + first) / 8));
    const auto [evens, odds] = philox_(even, hn::Add(even, hn::Set(WideTag(), step)));
#pragma GCC unroll 8
    for (int j = 0; j < 8; ++j) {
      const auto word = hn::BitCast(IntTag(), join_words(evens.word[j / 2], odds.word[j / 2]));
      store(factors + j * stride,
            keep(hn::And(j % 2 == 0 ? word : hn::ShiftRight<16>(word), hn::Set(IntTag(), 0xffff)), 1.0F));
    }
  }

 protected:
  HWY_INLINE Floats keep(hn::Vec<IntTag> drawn, Floats x) const {
    return select(hn::RebindMask(FloatTag(), hn::Lt(drawn, hn::Set(IntTag(), threshold_))), 0.0F, x * scale_);
  }

  PhiloxLanes philox_;
  int64_t offset_;

 private:
  int32_t threshold_;
  float scale_;
};

/// Which elements of a short run are kept.
class DropoutRun : DropoutSource {
 public:
  static constexpr int64_t kCapacity = 512;

  using DropoutSource::DropoutSource;

  /// Draws for `count` elements, at most kCapacity, from element `first` of the call.
  void draw(int64_t first, int64_t count) {
    const int64_t element = offset_ + first;
    skip_ = element % 8;
    for (int64_t i = 0; i < skip_ + count; i += 8 * kLanes) philox_.write(halves_ + i, (element + i) / 8);
  }

  /// Element `i` onwards of the run: x * scale where kept, else 0.
  HWY_INLINE Floats apply(int64_t i, Floats x) const {
    return keep(hn::PromoteTo(IntTag(), hn::LoadU(HalfTag(), halves_ + skip_ + i)), x);
  }

 private:
  int64_t skip_ = 0;
  alignas(64) uint16_t halves_[kCapacity + 9 * kLanes];
};

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
