#pragma once

#include <unordered_map>

#include "engine/core/tensor.h"

namespace kinema::videogpt {

/// The baseline that a prior has to beat: how often each code follows each code at the same place of the previous
/// latent frame. Codes of the first frame share a context of their own.
class TransitionCounts {
 public:
  TransitionCounts(int64_t books, int64_t codes) : books_(books), codes_(codes) {}

  /// i64 [batch, t, h, w, books]. Codes that `tune` should come from other videos than the rest.
  void add(const Tensor& grid, bool tune = false);

  /// The loss of `test`, in nats a code, under these counts smoothed toward the codes' overall frequencies:
  /// p = (count + strength * frequency) / (total + strength).
  double loss_on(const TransitionCounts& test, double strength) const;
  /// The one with which the other codes best predict those that tune; 1 if there are not both.
  double tuned_strength() const;

 private:
  using Pairs = std::unordered_map<int64_t, double>;  ///< by (book * (codes + 1) + previous code) * codes + code

  double loss(const Pairs& fitted, const Pairs& scored, double strength) const;

  int64_t books_, codes_;
  Pairs all_, tuning_;
};

}  // namespace kinema::videogpt
