#include "trainers/core/validation.h"

#include "engine/ops/finite.h"
#include "trainers/core/evaluate.h"
#include "trainers/core/job.h"

namespace kinema::trainers {

Validation::Validation(Recipe& recipe, const Checkpoint* start)
    : recipe_(recipe),
      dataset_(recipe.loop.eval_every > 0 ? recipe.dataset(recipe.validation_split()) : nullptr),
      ranking_(recipe, dataset_, start),
      pending_(start != nullptr && start->owes_validation),
      failed_(start != nullptr && start->failed_validation) {}

void Validation::advance_to(int64_t step, bool is_last) {
  const LoopConfig& config = recipe_.loop;
  const auto due = [&](int64_t every) { return every > 0 && (is_last || step % every == 0); };
  ranking_.advance_to(step);
  pending_ =
      dataset_ && (pending_ || due(config.eval_every) || (config.eval_each_epoch && due(config.steps_per_epoch())));
  if (!dataset_) failed_ = false;
}

std::optional<Metrics> Validation::measure(StopRequest& stop) {
  auto figures = evaluate(recipe_, dataset_, Precision::fp32, recipe_.loop.eval_batches, [&] { return stop.agree(); });
  if (!figures || !recipe_.loop.validation_scores) return figures;
  if (is_first_rank() && has_finite_loss(recipe_, *figures)) {
    unless_signalled([&] {
      if (!std::exchange(has_baselines_, true)) recipe_.fit_baselines([&]() -> Recipe& { return recipe_; });
      add_scores(recipe_, recipe_.validation_split(), Precision::fp32, *figures);
    });
  }
  return stop.agree() ? std::nullopt : figures;
}

Metrics Validation::run(int64_t step, const StateDict& averages, StopRequest& stop) {
  const auto figures = measure_live_and_averaged(recipe_, averages, [&] { return measure(stop); });
  if (!figures) return {};
  ranking_.add(step, *figures);
  pending_ = false;
  failed_ = !has_finite_loss(recipe_, *figures);
  return *figures;
}

void Validation::write_to(Checkpoint& checkpoint) const {
  checkpoint.owes_validation = pending_;
  checkpoint.failed_validation = failed_;
  ranking_.write_to(checkpoint);
}

void Validation::require_sound(int64_t step) const {
  require<NotFinite>(!failed_, "the held-out loss after step ", step,
                     " is not finite. Start again with a lower optimizer.lr, or check the held-out data");
}

}  // namespace kinema::trainers
