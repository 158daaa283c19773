#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace kinema::optim {

/// A factor on the learning rate: a linear warm-up, then a constant or a decay, and a drop at each milestone.
struct Schedule {
  enum class Shape { constant, cosine, linear };

  Shape shape = Shape::constant;
  int64_t total_steps = 1;
  int64_t warmup_steps = 0;
  /// If positive, the decay takes only the last so many steps, and the factor is 1 until then: warm-up, stable, decay.
  int64_t decay_steps = 0;
  double floor = 0;              ///< where a decay ends
  bool warms_from_zero = false;  ///< the first update then has a learning rate of 0
  /// How far an update moves the warm-up and the decay. Above 1, a cosine rises again past its end, as PyTorch's does.
  int64_t ticks_per_step = 1;

  /// At each the factor is multiplied by `gamma`, as by MultiStepLR.
  std::vector<double> milestones;
  double gamma = 0.1;
  int64_t milestone_unit = 1;  ///< the updates that they count as one, such as an epoch's; 0: time stands still

  /// If given, it takes the place of the warm-up and the shape, as in LambdaLR.
  std::function<double(int64_t done, int64_t total_steps)> custom;

  /// For the update that follows `done` others. A decay starts at 1 and would reach `floor` on the step after the last.
  double operator()(int64_t done) const;
};

/// For Schedule::custom: fairseq's linear rise, hold and decay, with a cosine for the last. The first update has a
/// factor of 1, since such a scheduler first acts after it.
struct TriStage {
  double peak = 1;
  double init_scale = 0.1, final_scale = 1e-6;  ///< as shares of the peak
  std::vector<double> phases{0.02, 0.08, 0.9};  ///< as shares of all steps

  double operator()(int64_t done, int64_t total_steps) const;
};

}  // namespace kinema::optim
