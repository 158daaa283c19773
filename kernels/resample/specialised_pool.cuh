// Pooling of images with its type, window and stride known. A thread takes one pack of channels at one position of the
// tensor that it writes, and fetches all that it meets at once.
#pragma once

#include "kernels/jit/chains.cuh"

namespace kinema::kernels::cuda::jit {

struct PoolCall {
  void* own;  ///< which it writes
  const void* other;
  uint8_t* winners;
  Divisor<int> packs, width, height;         ///< of `own`
  int other_width, other_height, left, top;  ///< the last two are the padding

  struct Place {
    int channel, x, y, image;
  };

  KINEMA_DEVICE Place place_of(unsigned pack) const {
    int rest = static_cast<int>(pack);
    const int channel = packs.peel(rest), x = width.peel(rest), y = height.peel(rest);
    return {channel, x, y, rest};
  }
  KINEMA_DEVICE bool has_other(unsigned y, unsigned x) const { return y < other_height && x < other_width; }
  /// Of the nearest position that there is.
  KINEMA_DEVICE int64_t in_other(const Place& at, int y, int x) const {
    const int line = at.image * other_height + min(max(y, 0), other_height - 1);
    return int64_t{(line * other_width + min(max(x, 0), other_width - 1)) * packs.value() + at.channel} * kPack;
  }
};

template <class T, int kRows, int kColumns, int kDown, int kAcross>
struct MaxPool : PoolCall {
  KINEMA_DEVICE void operator()(unsigned pack) const {
    constexpr int kTaps = kRows * kColumns;
    const Place at = place_of(pack);
    const int y = at.y * kDown - top, x = at.x * kAcross - left;
    Packed<T> met[kTaps];
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap)
      met[tap] = fetch<T>(other, in_other(at, y + tap / kColumns, x + tap % kColumns));

    // The first tap's nearest position is the first that the window meets.
    Pack best = met[0].values();
    uint32_t winner[kPack];
#pragma unroll
    for (uint32_t& tap : winner) tap = max(-y, 0) * kColumns + max(-x, 0);
#pragma unroll
    for (int tap = 1; tap < kTaps; ++tap) {
      if (!has_other(y + tap / kColumns, x + tap % kColumns)) continue;
      const Pack value = met[tap].values();
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        if (best[i] == best[i] && !(value[i] <= best[i])) best[i] = value[i], winner[i] = tap;
      }
    }
    store<T>(own, int64_t{pack} * kPack, best);
    const auto word = [&](int i) { return winner[i] | winner[i + 1] << 8 | winner[i + 2] << 16 | winner[i + 3] << 24; };
    if (winners != nullptr) reinterpret_cast<uint2*>(winners)[pack] = {word(0), word(4)};
  }
};

template <class T, int kRows, int kColumns, int kDown, int kAcross>
struct MaxPoolGradient : PoolCall {
  KINEMA_DEVICE void operator()(unsigned pack) const {
    constexpr int kWide = (kColumns + kAcross - 1) / kAcross, kWindows = (kRows + kDown - 1) / kDown * kWide;
    const Place at = place_of(pack);
    const int y = at.y + top, x = at.x + left;
    Packed<T> upstream[kWindows];
    uint2 won[kWindows];
#pragma unroll
    for (int k = 0; k < kWindows; ++k) {
      const int64_t offset = in_other(at, y / kDown - k / kWide, x / kAcross - k % kWide);
      upstream[k] = fetch<T>(other, offset);
      won[k] = *reinterpret_cast<const uint2*>(winners + offset);
    }
    Pack sum = 0;
#pragma unroll
    for (int k = 0; k < kWindows; ++k) {
      const int row = y % kDown + k / kWide * kDown, column = x % kAcross + k % kWide * kAcross;
      const bool meets = row < kRows && column < kColumns && has_other(y / kDown - k / kWide, x / kAcross - k % kWide);
      const uint32_t tap = meets ? row * kColumns + column : ~0U;
      const Pack grad = upstream[k].values();
      sum += make_pack([&](int i) { return ((i < 4 ? won[k].x : won[k].y) >> i % 4 * 8 & 0xff) == tap ? grad[i] : 0; });
    }
    store<T>(own, int64_t{pack} * kPack, sum);
  }
};

}  // namespace kinema::kernels::cuda::jit
