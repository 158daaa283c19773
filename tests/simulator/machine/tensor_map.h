// What the simulator keeps in the 128 opaque bytes of a CUtensorMap. Axis 0 is the innermost.
#pragma once

#include <cstdint>

namespace kinema::sim {

struct TensorMap {
  static constexpr uint32_t kMagic = 0x70616d6b;
  static constexpr int kMaxRank = 5, kBytes = 128, kAlignment = 64;

  uint32_t magic = kMagic;
  uint8_t rank, element_bytes;
  uint8_t swizzle_span;  // in bytes; 16 for none
  bool is_im2col;
  uint64_t address;
  uint64_t sizes[kMaxRank];
  uint64_t strides[kMaxRank - 1];  // in bytes, from axis 1
  uint16_t box[kMaxRank];          // in elements taken; for im2col, channels and pixels
  uint8_t steps[kMaxRank];
  // For im2col, from axis 1: windows start at `lower`, and at the latest at size - 1 + `upper`.
  int16_t lower[kMaxRank - 2], upper[kMaxRank - 2];
};

static_assert(sizeof(TensorMap) <= TensorMap::kBytes);

}  // namespace kinema::sim
