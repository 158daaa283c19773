#pragma once

#include <cstdint>

namespace kinema::genmo {

/// The random numbers of one clip, drawn one after another on the host.
class DrawStream {
 public:
  explicit DrawStream(uint64_t seed) : seed_(seed) {}
  virtual ~DrawStream() = default;

  virtual double uniform();
  /// In [-1, 1).
  double signed_uniform() { return 2 * uniform() - 1; }
  virtual double normal();
  /// In [low, high). Nothing is drawn unless there is a choice.
  int64_t integer(int64_t low, int64_t high) { return high - low <= 1 ? low : choose(low, high); }

 private:
  virtual int64_t choose(int64_t low, int64_t high);

  uint64_t seed_;
  int64_t drawn_ = 0;
};

}  // namespace kinema::genmo
