#include "data/genmo/draws.h"

#include <cmath>
#include <numbers>

#include "kernels/common/philox.h"

namespace kinema::genmo {

double DrawStream::uniform() {
  const kernels::RandomBits bits = kernels::make_philox(seed_, 0, 0)(drawn_++);
  return static_cast<double>((uint64_t{bits.word[0]} << 32 | bits.word[1]) >> 11) * 0x1p-53;
}

double DrawStream::normal() {
  const double radius = std::sqrt(-2 * std::log(1 - uniform()));
  return radius * std::cos(2 * std::numbers::pi * uniform());
}

int64_t DrawStream::choose(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(uniform() * static_cast<double>(high - low));
}

}  // namespace kinema::genmo
