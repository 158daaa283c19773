// The one training loop.
#pragma once

#include "engine/core/profile.h"
#include "trainers/core/evaluate.h"
#include "trainers/core/log.h"
#include "trainers/core/ranking.h"
#include "trainers/core/skips.h"
#include "trainers/core/stepper.h"

namespace kinema::trainers {

double seconds_now();

/// Every rank runs it in step with the others. The first also writes the logs, checkpoints and pictures.
class Loop {
 public:
  /// The recipe has been built and, if there is a `start`, has its weights.
  Loop(Recipe& recipe, std::filesystem::path folder, const Checkpoint* start);

  bool has_work() const { return first_step_ < config_.last_step() || owes_validation_; }
  /// `started` is when the clock of train.minutes began.
  void run(double started);

 private:
  /// If it cannot be loaded, that stops the run as a signal would, and `load_error_` says why.
  data::Batch next_batch();
  void take_step(const data::Batch& batch);
  /// For debug.profile: the step, timed if it is one of those chosen.
  void take_profiled_step(const data::Batch& batch);
  /// Whatever is due after a step: the log line, validation, a checkpoint, pictures. True if the run is over.
  bool after_step();
  /// Tells every rank of a signal that any has had, so that all stop at the same step.
  void watch_data_wait(double seconds, double waited);
  void agree_on_signal();
  void stop_if_diverged(const data::Batch& latest);
  void require_sound_validation() const;

  void report(const Metrics& test);
  std::optional<Metrics> validate();
  void save(bool owes_validation);
  void sample(const StateDict& averages);
  void announce(const std::optional<std::filesystem::path>& saved);

  double steps_per_second() const;
  std::string progress(const Metrics& figures) const;

  Recipe& recipe_;
  const LoopConfig& config_;
  dist::Communicator& group_;
  std::filesystem::path folder_;
  std::shared_ptr<const data::Dataset> train_set_, validation_set_;
  Stepper stepper_;
  std::optional<RunLog> log_;
  std::optional<data::Loader> loader_;  ///< after the log, to which its threads may write
  CheckpointWriter checkpoints_;
  Meter meter_;
  SkipTracker skips_;
  Ranking ranking_;

  int64_t first_step_ = 0;
  bool owes_validation_ = false, failed_validation_ = false, has_baselines_ = false;
  int64_t saved_step_ = -1;
  std::filesystem::path announced_;
  std::exception_ptr load_error_;
  int signal_ = 0;
  bool out_of_time_ = false;

  double started_ = 0, last_status_ = 0;
  /// Since the last log line.
  struct Stretch {
    int64_t steps = 0;
    double seconds = 0, waited = 0;
  } stretch_, attempt_;
  bool has_named_wait_ = false;
  Metrics latest_loss_;
  std::vector<Span> profile_;
};

}  // namespace kinema::trainers
