#include "trainers/core/restored.h"

#include "engine/core/policy.h"
#include "trainers/core/adaptation.h"
#include "trainers/core/job.h"
#include "trainers/core/log.h"

namespace kinema::trainers {

Restored::Restored(Recipe& recipe, const Invocation& invocation, Choice choice)
    : checkpoint_(recipe.open_checkpoint(invocation.source, Prefer::best)) {
  merge_adapters(checkpoint_);
  using Chosen = LoopConfig::PrecisionChoice;
  recipe.loop.precision = Chosen::fp32;
  recipe.settings.apply(checkpoint_.settings);
  const Chosen trained = std::exchange(recipe.loop.precision, Chosen::fp32);
  recipe.settings.apply(invocation.settings);
  recipe.recall_split(&checkpoint_, /*trains=*/false);
  const Device device = open_device(recipe.loop);
  const bool is_asked = std::ranges::count(invocation.settings, "train.precision", &Assignment::key) > 0;
  if (choice == kSampling && !is_asked && !has_cpu_policy(device))
    recipe.loop.precision = trained == Chosen::fp8 || trained == Chosen::fp8_all ? Chosen::bf16 : trained;
  recipe.build({device, &checkpoint_, false, scratch_.path()});

  const StateDict averages = choice != kLive && recipe.loop.use_ema ? checkpoint_.averages() : StateDict();
  StateDict weights = checkpoint_.part("model");
  weights.merge(averages);
  recipe.model().load(weights, checkpoint_.source.string());
  precision_ = recipe.loop.precision_on(recipe.model().device());
  note(
      concat("loaded ", checkpoint_.source, " (step ", checkpoint_.step, averages.empty() ? ")" : ", moving average)"));
}

}  // namespace kinema::trainers
