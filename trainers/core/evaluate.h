#pragma once

#include "trainers/core/recipe.h"

namespace kinema::trainers {

/// Weighted means of the results that have no axes, or are named "mean/NAME". The sums stay on the device until they
/// are asked for.
class Meter {
 public:
  /// Of a step that is marked "skipped", only the mark counts.
  void add(const StateDict& results, double weight = 1);
  /// Adds in the other ranks' sums.
  void pool();
  /// Those named "mean/NAME", by NAME.
  StateDict tensor_means() const;
  /// The other means, and "skipped" as a count. It then starts again.
  Metrics take();

  /// What a checkpoint keeps, so that a resumed run logs what an unbroken one would.
  StateDict sums;
};

/// What the parts of a batch get from Task::counts_of, given this rank's share, of which the first `real` samples
/// count. A batch that is never split needs nothing. Every rank calls it together.
StateDict whole_batch_counts(const Task& task, const StateDict& batch, int64_t real);

/// The means of the task's results over a data set, or over its first `max_batches` in one fixed, shuffled order. The
/// ranks of the current group share the work, and each sample counts once. It gives up, and returns nothing, once
/// `stop` says so; that is asked before each batch.
std::optional<Metrics> evaluate(const Task& task, const std::shared_ptr<const data::Dataset>& dataset,
                                Precision precision, int64_t max_batches = 0, const std::function<bool()>& stop = {});

/// Whether the loss and the ranking figure are finite, for the average too.
bool has_finite_loss(const Task& task, const Metrics& metrics);

/// Appends the figures of Recipe::score.
void add_scores(Recipe& recipe, data::Split split, Precision precision, Metrics& metrics);

/// Runs `work` with `values` in place of the model's own weights of those names.
void with_weights(const Task& task, const StateDict& values, const std::function<void()>& work);

/// What `measure` gives for the model as it is and then, if there are `averages`, for those, named "ema/...".
std::optional<Metrics> measure_live_and_averaged(const Task& task, const StateDict& averages,
                                                 const std::function<std::optional<Metrics>()>& measure);

/// NaN if it is not there.
double metric(const Metrics& metrics, std::string_view name);

/// One JSON object, in which what is not finite is null.
std::string to_json(const Metrics& metrics);

}  // namespace kinema::trainers
