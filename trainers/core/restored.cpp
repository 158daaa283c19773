#include "trainers/core/restored.h"

#include "trainers/core/adaptation.h"
#include "trainers/core/job.h"
#include "trainers/core/log.h"

namespace kinema::trainers {

Restored::Restored(Recipe& recipe, const Invocation& invocation, Choice choice)
    : checkpoint_(recipe.open_checkpoint(invocation.source, Prefer::best)) {
  merge_adapters(checkpoint_);
  recipe.settings.apply(checkpoint_.settings);
  recipe.loop.precision = LoopConfig::PrecisionChoice::fp32;
  recipe.settings.apply(invocation.settings);
  recipe.recall_split(&checkpoint_, /*trains=*/false);
  recipe.build({open_device(recipe.loop), &checkpoint_, false, scratch_.path()});

  const StateDict averages = choice == kPreferred && recipe.loop.use_ema ? checkpoint_.averages() : StateDict();
  StateDict weights = checkpoint_.part("model");
  weights.merge(averages);
  recipe.model().load(weights, checkpoint_.source.string());
  precision_ = recipe.loop.precision_on(recipe.model().device());
  note(
      concat("loaded ", checkpoint_.source, " (step ", checkpoint_.step, averages.empty() ? ")" : ", moving average)"));
}

}  // namespace kinema::trainers
