// Draws. Element i of a call is element `draw.offset + i` of the named draw, on every back end.
#pragma once

#include <cmath>

#include "kernels/common/philox.h"
#include "kernels/common/view.h"

namespace kinema::kernels {

enum class Distribution { uniform, normal };

/// Element e of a draw is `variate(distribution, block e / 4, e % 4)`. Normals come in Box-Muller pairs.
KINEMA_HOST_DEVICE float variate(Distribution distribution, const RandomBits& bits, int word) {
  const float first = unit_float(word < 2 ? bits.word[0] : bits.word[2]);
  const float second = unit_float(word < 2 ? bits.word[1] : bits.word[3]);
  if (distribution == Distribution::uniform) return word % 2 == 0 ? first : second;
  const float radius = sqrtf(-2 * logf(1 - first)), angle = 6.2831853F * second;
  return radius * (word % 2 == 0 ? cosf(angle) : sinf(angle));
}

/// out = shift + scale * variate.
struct RandomFill {
  static constexpr std::string_view kName = "random_fill";
  View out;  ///< f32 [n]
  Distribution distribution;
  Draw draw;
  float scale = 1, shift = 0;

  void operands(auto& use) { use.writes(out).reads(draw); }
  int64_t bytes() const { return out.bytes(); }
};

/// The permutation of group g is keyed by `generator` with g added to its key.
KINEMA_HOST_DEVICE int64_t random_row(Philox generator, int64_t group, int64_t i, int64_t population) {
  generator.key += group;
  return permuted(generator, i, population);
}

/// out[g, i] = random_row(draw.generator(), g, i, population): distinct rows for each group.
struct RandomRows {
  static constexpr std::string_view kName = "random_rows";
  View out;  ///< i64 [groups, count], count <= population
  int64_t population;
  Draw draw;

  void operands(auto& use) { use.writes(out).reads(draw); }
  int64_t bytes() const { return out.bytes(); }
};

/// out = addend + (kept ? x * scale : 0). With the upstream gradient as x, it is its own backward.
struct ApplyDropout {
  static constexpr std::string_view kName = "dropout";
  View out;     ///< [n]; the three views are each f32, bf16 or f16
  View x;       ///< [n]
  View addend;  ///< [n], optional; may be `out`
  Dropout dropout;

  void operands(auto& use) { use.writes(out).reads(x, addend, dropout); }
  int64_t bytes() const { return bytes_in(out, x, addend); }
};

/// With p = softmax(logits / temperature), the smallest k with p[0] + ... + p[k] > u, or the last if there is none.
/// Where p is NaN it is -1, which no later op takes for a class.
///
/// First p is cut to the `top_k` likeliest classes, if that is positive, and then to the fewest likeliest that have
/// `top_p` of what is left. Classes that tie with one that stays, stay.
struct SampleCategorical {
  static constexpr std::string_view kName = "sample_categorical";
  View out;      ///< i64 [rows]
  View logits;   ///< f32 [rows, classes]
  View uniform;  ///< f32 [rows]
  float temperature;
  int top_k = 0;
  float top_p = 1;

  bool truncates() const { return (top_k > 0 && top_k < logits.size(1)) || top_p < 1; }
  void operands(auto& use) { use.writes(out).reads(logits, uniform); }
  int64_t bytes() const { return bytes_in(out, logits, uniform); }
};

}  // namespace kinema::kernels
