#pragma once

#include "trainers/core/ranking.h"
#include "trainers/core/stop_request.h"

namespace kinema::trainers {

/// A run's measurements on held-out data, which rank its checkpoints. One that is interrupted stays pending, so that
/// the resumed run logs what an unbroken one would.
class Validation {
 public:
  /// The training split is open.
  Validation(Recipe& recipe, const Checkpoint* start);

  /// Null if the run does not validate.
  const data::Dataset* dataset() const { return dataset_.get(); }
  bool is_pending() const { return pending_; }
  bool is_best(int64_t step) const { return ranking_.best_step() == step; }

  /// After each step: makes one pending, if one is due.
  void advance_to(int64_t step, bool is_last);
  /// The figures of the pending one, or none if it was interrupted. Every rank calls it together.
  Metrics run(int64_t step, const StateDict& averages, StopRequest& stop);

  void write_to(Checkpoint& checkpoint) const;
  /// An error if the latest held-out loss was not finite.
  void require_sound(int64_t step) const;

 private:
  std::optional<Metrics> measure(StopRequest& stop);

  Recipe& recipe_;
  std::shared_ptr<const data::Dataset> dataset_;
  Ranking ranking_;
  bool pending_, failed_, has_baselines_ = false;
};

}  // namespace kinema::trainers
