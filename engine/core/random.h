// Named random draws. A draw is a pure function of (seed, step, name, element), so nothing has a generator state:
// a resumed or recomputed step draws what it drew before, on any device.
#pragma once

#include <string>
#include <unordered_map>

#include "engine/core/scoped.h"
#include "engine/core/state_dict.h"
#include "kernels/common/philox.h"

namespace kinema {

/// What the draws of one step depend on.
struct RandomState {
  Tensor clock;  ///< i64 {seed, step}, on the device that draws
  /// Where this process's samples start in the global batch. A sample then draws the same however the batch is split.
  int64_t first_sample = 0;
  /// Values to use in place of the generator's, by draw name.
  StateDict supplied;
  /// How often each name has been drawn; the second use of a name is another draw.
  std::unordered_map<std::string, int> uses;
};

class RandomScope {
 public:
  explicit RandomScope(RandomState state);
  RandomScope(int64_t seed, int64_t step, Device device);

 private:
  Scoped<RandomState> state_;
};

const RandomState& random_state();

/// Whether a draw's first axis counts samples, or it is one draw for the whole batch.
enum class Per { sample, batch };

/// f32 in [0, 1), on the clock's device.
Tensor random_uniform(const std::string& name, const Dims& shape, Per per = Per::sample);
Tensor random_normal(const std::string& name, const Dims& shape, Per per = Per::sample);

/// The same draws, in [-bound, bound) and with this deviation, in one pass.
Tensor random_uniform_within(double bound, const std::string& name, const Dims& shape);
Tensor random_normal_with(double deviation, const std::string& name, const Dims& shape);

/// i64 [groups, count]: for each group, the first `count` entries of a permutation of [0, population).
Tensor random_rows(const std::string& name, int64_t groups, int64_t count, int64_t population);

/// A dropout mask, by name. Backward makes it again from this, so no mask is stored.
class DropoutMask {
 public:
  DropoutMask() = default;
  DropoutMask(const std::string& name, double probability, int64_t elements_per_sample, Device device);

  operator kernels::Dropout() const;
  bool active() const { return dropout_.active(); }

 private:
  kernels::Dropout dropout_;
  Tensor clock_;
};

}  // namespace kinema
