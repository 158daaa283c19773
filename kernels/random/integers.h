#pragma once

#include "kernels/common/philox.h"
#include "kernels/common/view.h"

namespace kinema::kernels {

/// In [low, low + range).
KINEMA_HOST_DEVICE int64_t random_integer(uint64_t bits, int64_t low, uint64_t range) {
  return static_cast<int64_t>(low + static_cast<uint64_t>(static_cast<unsigned __int128>(bits) * range >> 64));
}

/// Element e of a draw is the `random_integer` of half e % 2 of block e / 2.
struct RandomIntegers {
  static constexpr std::string_view kName = "random_integers";
  View out;  ///< i64 [n]
  int64_t low;
  uint64_t range;
  Draw draw;

  void operands(auto& use) { use.writes(out).reads(draw); }
  int64_t bytes() const { return out.bytes(); }
};

}  // namespace kinema::kernels
