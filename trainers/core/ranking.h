// Which of a run's checkpoints is the best.
#pragma once

#include "trainers/core/recipe.h"

namespace kinema::trainers {

/// Losses compare only within one phase of training, on one set of held-out data, and with the same frozen networks.
class Ranking {
 public:
  /// Takes over the best of `start`, if this run's losses can be compared with it. Without `held_out` there is no best.
  Ranking(const Recipe& recipe, std::shared_ptr<const data::Dataset> held_out, const Checkpoint* start);

  /// After each update.
  void advance_to(int64_t step);
  void add(int64_t step, const Metrics& validation);

  int64_t best_step() const { return best_step_; }
  void write_to(Checkpoint& checkpoint) const;

 private:
  std::string figure() const;
  const std::vector<double>& basis();
  void forget();

  const Recipe& recipe_;
  std::shared_ptr<const data::Dataset> held_out_;
  std::optional<double> best_loss_;
  int64_t best_step_ = 0;
  std::vector<double> basis_;
};

}  // namespace kinema::trainers
