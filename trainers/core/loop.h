// The one training loop.
#pragma once

#include "engine/core/profile.h"
#include "trainers/core/checkpoint_writer.h"
#include "trainers/core/evaluate.h"
#include "trainers/core/log.h"
#include "trainers/core/skips.h"
#include "trainers/core/stepper.h"
#include "trainers/core/validation.h"

namespace kinema::trainers {

double seconds_now();

/// Every rank runs it in step with the others. The first also writes the logs, checkpoints and pictures.
class Loop {
 public:
  /// The recipe has been built and, if there is a `start`, has its weights.
  Loop(Recipe& recipe, std::filesystem::path folder, const Checkpoint* start);

  bool has_work() const { return first_step_ < config_.last_step() || validation_.is_pending(); }
  /// `started` is when the clock of train.minutes began.
  void run(double started);

 private:
  /// Empty if it cannot be loaded, which stops the run.
  data::Batch next_batch();
  void take_step(const data::Batch& batch);
  /// For debug.profile: the step, timed if it is one of those chosen.
  void take_profiled_step(const data::Batch& batch);
  /// Whatever is due after a step: the log line, validation, a checkpoint, pictures. True if the run is over.
  bool after_step();

  void watch_data_wait(double seconds, double waited);

  void stop_if_diverged(const data::Batch& latest);

  void report(const Metrics& test);
  Metrics validate();
  void save();
  void sample(const StateDict& averages);
  void announce(const std::optional<std::filesystem::path>& saved);

  double steps_per_second() const;
  std::string progress(const Metrics& figures) const;

  Recipe& recipe_;
  const LoopConfig& config_;
  dist::Communicator& group_;
  std::filesystem::path folder_;
  std::shared_ptr<const data::Dataset> train_set_;
  Validation validation_;
  Stepper stepper_;
  std::optional<RunLog> log_;
  std::optional<data::Loader> loader_;  ///< after the log, to which its threads may write
  CheckpointWriter checkpoints_;
  Meter meter_;
  SkipTracker skips_;
  StopRequest stop_;

  int64_t first_step_ = 0;
  int64_t saved_step_ = -1;
  std::filesystem::path announced_;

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
