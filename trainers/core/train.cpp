#include "trainers/core/train.h"

#include "trainers/core/adaptation.h"
#include "trainers/core/job.h"
#include "trainers/core/log.h"
#include "trainers/core/loop.h"
#include "trainers/core/routes.h"
#include "trainers/core/run_folder.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

/// The first rank decides, so that the others cannot see a different one.
std::optional<Checkpoint> own_checkpoint(const Recipe& recipe, const fs::path& folder, bool resume) {
  std::optional<Checkpoint> checkpoint;
  const std::string chosen = on_first_rank("finding the checkpoint", [&]() -> std::string {
    if (locate_checkpoints(folder, Prefer::last).empty()) return "";
    require(resume, folder, " already holds a run. Add --resume to go on with it, or choose another --out");
    checkpoint = recipe.open_checkpoint(folder, Prefer::last);
    rewind_to(*checkpoint);
    return checkpoint->source;
  });
  return checkpoint || chosen.empty() ? checkpoint : recipe.open_checkpoint(chosen, Prefer::last);
}

/// Leaves what defines the networks and their input.
void forget_training(Checkpoint& checkpoint) {
  checkpoint.parts["model"] = checkpoint.weights();
  std::erase_if(checkpoint.settings, [](const Assignment& a) {
    const std::string table = a.key.substr(0, a.key.find('.'));
    return table == "train" || table.ends_with("optimizer") || table == "schedule" || table == "adapt";
  });
  for (auto& [name, tensors] : checkpoint.parts) {
    if (name.ends_with("optimizer")) tensors = {};
  }
  checkpoint.parts.erase("ema");
  checkpoint.parts.erase("loss_scale");
  checkpoint.routes.clear();
  checkpoint.step = 0;
}

void forget_ranking(Checkpoint& checkpoint) {
  checkpoint.best_loss.reset();
  checkpoint.best_step = 0;
}

/// `default` and `pytorch` choose for a new run. One that goes on keeps its own, and the authors' runs are PyTorch's.
void settle_precision(Recipe& recipe, const Checkpoint* start, Device device) {
  using Choice = LoopConfig::PrecisionChoice;
  Choice& precision = recipe.loop.precision;
  if (precision != Choice::by_default && precision != Choice::pytorch) return;
  if (start != nullptr && start->step > 0) {
    if (const Assignment* stored = find_assignment(start->settings, "train.precision"))
      return recipe.settings.apply({*stored});
    precision = Choice::pytorch;
  }
  precision = static_cast<Choice>(recipe.loop.precision_on(device));
}

/// Applies `changes` over the checkpoint's settings, and says what differs.
std::vector<std::string> apply_over(Recipe& recipe, const Checkpoint& checkpoint, const Assignments& changes,
                                    Device device) {
  Settings& settings = recipe.settings;
  settings.apply(checkpoint.settings);
  const Assignments before = settings.values();
  settings.apply(changes);
  settle_precision(recipe, &checkpoint, device);
  std::vector<std::string> differences;
  for (const Assignment& stored : before) {
    const io::Object value = settings.value(stored.key);
    if (find_assignment(checkpoint.settings, stored.key) == nullptr || value == stored.value) continue;
    differences.push_back(concat(stored.key, " was ", to_toml(stored.value), " in the checkpoint and is now ",
                                 to_toml(value), " (", settings.origin(stored.key), ")"));
  }
  return differences;
}

/// An error unless the weights are those of the model that the checkpoint's own settings describe.
void require_own_fit(const Recipe& recipe, const Checkpoint& checkpoint, const TrainRequest& request) {
  const StateDict& weights = checkpoint.part("model");
  if (!request.make_twin) return recipe.model().require_fit(weights, checkpoint.source.string());
  const std::unique_ptr<Recipe> twin = request.make_twin();
  twin->settings.apply(checkpoint.settings);
  twin->settings.apply(only(request.settings, {"pretrained."}));  // those files may have moved
  twin->build({.device = Device::meta(), .checkpoint = &checkpoint, .synthetic = true});
  twin->model().require_fit(weights, checkpoint.source.string());
}

}  // namespace

void train(Recipe& recipe, const TrainRequest& request) {
  const double started = seconds_now();
  const SignalWatch signals;
  recipe.settings.apply(request.settings);
  require(recipe.loop.precision != LoopConfig::PrecisionChoice::int8,
          "train.precision=int8 is for sample and eval. Train in bf16");
  const Job job(recipe.loop);

  std::optional<RunFolder> claimed;
  const fs::path folder = on_first_rank("opening the run folder", [&] {
    const fs::path chosen = request.folder();
    claimed.emplace(chosen);
    return chosen.string();
  });
  std::optional<Checkpoint> start = own_checkpoint(recipe, folder, request.resume);
  const bool initializes = !start && request.weights_only && !request.start_from.empty();
  if (!start && !request.start_from.empty()) {
    start = recipe.open_checkpoint(request.start_from, request.weights_only ? Prefer::best : Prefer::last);
    if (request.weights_only) forget_training(*start);
    // Its best checkpoint and its logs are in another folder.
    forget_ranking(*start);
    start->owes_validation = start->failed_validation = false;
    start->parts.erase("log");
  }
  if (start && start->step > 0 && !start->foreign_keys.empty()) {
    fail(start->source, " was trained by a program that has ", start->foreign_keys[0],
         ". Go on with that program, or take only the weights with --init");
  }
  if (!start) settle_precision(recipe, nullptr, job.device);
  auto differences = start ? apply_over(recipe, *start, request.settings, job.device) : std::vector<std::string>();
  // Without a fingerprint of its data, only the settings can tell.
  if (start && start->best_basis.empty() &&
      std::ranges::any_of(differences, [](const std::string& line) { return line.starts_with("data."); }))
    forget_ranking(*start);

  if (const Assignment* batch =
          start && start->step > 0 ? find_assignment(start->settings, "train.batch_size") : nullptr) {
    require(recipe.loop.epochs == 0 || batch->value == recipe.settings.value(batch->key), "train.batch_size was ",
            to_toml(batch->value),
            " in the checkpoint, and a run that counts epochs cannot change it. Keep it, and use train.accumulate to "
            "save memory; or start a new run with --init");
  }

  if (start) restore_routes(job.device, start->routes);
  recipe.recall_split(start ? &*start : nullptr, /*trains=*/true);
  const Setup setup{.device = job.device, .checkpoint = start ? &*start : nullptr, .folder = folder, .trains = true};
  recipe.prepare_run(setup);
  recipe.build(setup);
  if (initializes) {
    const auto misfits = adapt_and_init(recipe, *start, [&] { require_own_fit(recipe, *start, request); });
    differences.insert(differences.end(), misfits.begin(), misfits.end());
  } else {
    start ? adapt_and_resume(recipe, *start) : adapt(recipe);
    require(start || recipe.loop.adapt.lora.empty() || starts_pretrained(recipe.settings),
            "adapt.lora freezes the weights, so it needs trained ones: give --init");
  }
  Loop loop(recipe, folder, start ? &*start : nullptr);
  start.reset();  // its files are mapped, and will be pruned
  for (const std::string& difference : differences) note(difference);
  if (claimed && loop.has_work()) claimed->write_config(recipe.settings.to_toml(), request.config);
  loop.run(started);
}

}  // namespace kinema::trainers
