#include "trainers/core/loop.h"

#include <fmt/format.h>

#include <chrono>
#include <cmath>

#include "engine/io/safetensors.h"
#include "kernels/backend/backend.h"
#include "trainers/core/debug.h"
#include "trainers/core/job.h"
#include "trainers/core/profile.h"
#include "trainers/core/provenance.h"
#include "trainers/core/routes.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

std::string describe_machine(Device device, int ranks) {
  return concat(device, " (", device_name(device),
                device == Device::cpu() ? concat(", threads: ", kernels::cpu_threads()) : "", ")",
                ranks > 1 ? concat(" on each of ", ranks, " ranks") : "");
}

std::shared_ptr<const data::Dataset> open_train_set(Recipe& recipe) {
  auto dataset = recipe.dataset(data::Split::train);
  recipe.loop.train_samples = dataset->size();
  return dataset;
}

}  // namespace

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Loop::Loop(Recipe& recipe, fs::path folder, const Checkpoint* start)
    : recipe_(recipe),
      config_(recipe.loop),
      group_(dist::current_group()),
      folder_(std::move(folder)),
      train_set_(open_train_set(recipe)),
      validation_(recipe, start),
      stepper_(recipe),
      checkpoints_(folder_ / "checkpoints", config_.retention),
      skips_(train_set_, config_.max_skipped),
      stop_(group_) {
  const Device device = recipe.model().device();
  require(!config_.log_gradient_norms || !config_.shard_optimizer || group_.size() == 1,
          "debug.gradient_norms needs every gradient on one rank; turn parallel.shard_optimizer off");
  if (start != nullptr) {
    stepper_.resume(*start);
    first_step_ = start->step;
    if (validation_.is_pending()) saved_step_ = first_step_;
    for (const auto& [name, sum] : start->parts.contains("log") ? start->part("log") : StateDict())
      meter_.sums.set(name, sum.to(device).clone());
  }
  if (group_.rank() > 0) return;

  log_.emplace(folder_, validation_.is_pending() ? first_step_ - 1 : first_step_);
  log_->started(describe_process(device, first_step_));
  int64_t parameters = 0;
  for (const auto& [name, parameter] : recipe.model().trained()) parameters += parameter.numel();
  note(concat("training ", recipe.name, " (", parameters, " parameters) in ", stepper_.precision(), " on ",
              describe_machine(device, group_.size()), " into ", folder_));
  note("train: " + train_set_->describe());
  if (validation_.dataset() != nullptr)
    note((recipe.holdout.has_validation() ? "validation: " : "test: ") + validation_.dataset()->describe());
  if (start != nullptr)
    note(concat(first_step_ > 0 ? concat("resuming after step ", first_step_) : "starting", " from ", start->source));
  if (config_.use_wandb)
    note(concat("for Weights & Biases, run this with wandb 0.29 or older: wandb sync --sync-tensorboard ",
                folder_ / "logs"));
}

void Loop::run(double started) {
  started_ = started;
  if (!has_work()) {
    validation_.require_sound(first_step_);
    return note(first_step_ >= config_.steps
                    ? concat("nothing to do: train.steps is ", config_.steps, ". Raise it with --steps")
                    : concat("nothing to do: train.epochs is ", config_.epochs, ". Raise it to go on"));
  }
  loader_.emplace(train_set_, data::LoaderOptions{.batch_size = config_.batch_size,
                                                  .seed = static_cast<uint64_t>(config_.seed),
                                                  .rank = group_.rank(),
                                                  .world_size = group_.size(),
                                                  .per_rank_shuffle = config_.per_rank_shuffle,
                                                  .workers = static_cast<int>(config_.workers),
                                                  .drop_last = config_.drop_last,
                                                  .first_batch = first_step_,
                                                  .packs_pixels = recipe_.model().device() != Device::cpu()});
  bool over = validation_.is_pending() && after_step();
  for (data::Batch upcoming = over ? data::Batch() : *loader_->next(); !over; over = after_step()) {
    const double began = seconds_now(), waited = loader_->seconds_waited();
    const data::Batch batch = std::exchange(upcoming, {});
    if (config_.profile && log_) {
      take_profiled_step(batch);
    } else {
      take_step(batch);
    }
    if (stepper_.steps_done() < config_.last_step()) upcoming = next_batch();
    stop_.agree(config_.minutes > 0 && seconds_now() - started_ >= 60 * config_.minutes);
    if (skips_.should_read()) stop_if_diverged(batch);
    const double seconds = seconds_now() - began, waiting = loader_->seconds_waited() - waited;
    stretch_ = {stretch_.steps + 1, stretch_.seconds + seconds, stretch_.waited + waiting};
    watch_data_wait(seconds, waiting);
  }
  announce(checkpoints_.wait());
  group_.exchange("", "the last checkpoint");

  const int64_t step = stepper_.steps_done();
  stop_.require_batch(step + 1);
  if (stop_.interrupted() && (step < config_.last_step() || validation_.is_pending())) {
    note(concat("stopped after step ", step, " by signal ", stop_.signal(), ". Go on with --resume"));
    throw Interrupted{stop_.signal()};
  }
  validation_.require_sound(step);
  if (step < config_.last_step()) note(concat("stopped after step ", step, ": train.minutes is ", config_.minutes));
  note(concat("done in ", format_duration(seconds_now() - started_), ": ", folder_));
}

data::Batch Loop::next_batch() {
  try {
    return *loader_->next();
  } catch (const std::exception&) {
    stop_.lost_batch(std::current_exception());
    return {};
  }
}

void Loop::take_step(const data::Batch& batch) {
  const int64_t step = stepper_.steps_done() + 1;
  const bool dumps = !config_.dump_activations.empty() && (step == first_step_ + 1 || step % config_.log_every == 0);
  const Phase& phase = recipe_.phase_at(step - 1);
  const bool begins = step == first_step_ + 1 || step == phase.first_step + 1;
  if (begins && recipe_.phases.size() > 1) note(concat("from step ", step, ": the ", phase.name, " phase"));
  std::optional<Probe> probe;
  if (config_.check_finite || dumps)
    probe.emplace(recipe_, config_.check_finite, dumps ? config_.dump_activations : std::vector<std::string>());

  const StateDict inputs = recipe_.to_device(batch.tensors);
  if (probe) {  // in a pass of its own, since looking at each op keeps it from being fused
    {
      const ObserverScope scope(&*probe);
      stepper_.differentiate(inputs);
    }
    stepper_.discard();
  }
  const StateDict results = stepper_.step(inputs);
  if (step == phase.first_step + 1) agree_on_routes(recipe_.model().device());
  meter_.add(results);
  skips_.add(step, batch, results.at("skipped"));

  if (config_.check_finite) {
    const auto faults = group_.exchange(probe->first_fault(), "the first value that is not finite");
    for (size_t rank = 0; rank < faults.size(); ++rank) {
      if (faults[rank].empty()) continue;
      note(concat("step ", step, faults.size() > 1 ? concat(", rank ", rank) : "",
                  ": the first value that is not finite is ", faults[rank]));
    }
  }
  if (dumps) {
    require(!probe->activations().empty(),
            "debug.activations matches no layer. A layer's name is a key of `describe` without its last part");
    if (log_)
      io::write_safetensors(folder_ / "activations" / concat("step-", step, ".safetensors"), probe->activations());
  }
  if (begins && !stepper_.unused_parameters().empty()) {
    std::string names;
    for (const std::string& name : stepper_.unused_parameters()) names += " " + name;
    note("warning: these parameters got no gradient:" + names);
  }
}

void Loop::take_profiled_step(const data::Batch& batch) {
  constexpr int64_t kWarmUp = 2, kTimed = 5;
  const int64_t step = stepper_.steps_done() + 1, last = std::min(first_step_ + kWarmUp + kTimed, config_.last_step()),
                first = std::min(first_step_ + kWarmUp + 1, last);
  if (step < first || step > last) return take_step(batch);

  const Profiler profiler(recipe_.model().device());
  const double began = seconds_now() - started_;
  take_step(batch);
  for (Span& span : profiler.spans()) profile_.emplace_back(std::move(span)).start += began;
  if (step < last) return;
  write_trace(folder_ / "trace.json", profile_);
  note(concat("steps ", first, " to ", last, ", whose trace is ", folder_ / "trace.json", ':'));
  note_lines(kernel_table(std::exchange(profile_, {}), last - first + 1));
}

void Loop::watch_data_wait(double seconds, double waited) {
  constexpr int64_t kFewestSteps = 5;
  constexpr double kFewestSeconds = 1, kTolerated = 0.1;
  attempt_ = {attempt_.steps + 1, attempt_.seconds + seconds, attempt_.waited + waited};
  const double share = attempt_.waited / attempt_.seconds;
  if (attempt_.steps < kFewestSteps || attempt_.seconds < kFewestSeconds || share <= kTolerated ||
      std::exchange(has_named_wait_, true))
    return;
  const std::string cause = train_set_->why_slow();
  note(fmt::format("warning: this run has waited for data for {:.0f}% of its time. {}{}{}", 100 * share, cause,
                   cause.empty() ? "" : ". ",
                   config_.workers >= 0 ? "Raise machine.workers, or set it to -1"
                                        : "More cores for each rank, or a faster disk, would help"));
}

void Loop::stop_if_diverged(const data::Batch& latest) {
  skips_.read();
  if (!skips_.has_diverged()) return;
  Probe probe(recipe_, true);
  {
    const ObserverScope scope(&probe);
    stepper_.differentiate(recipe_.to_device(latest.tensors));
  }
  stepper_.discard();
  std::string fault = "the sum of the squared gradients";
  for (const std::string& seen : group_.exchange(probe.first_fault(), "the diagnosis")) {
    if (!seen.empty()) fault = seen;
  }
  announce(checkpoints_.wait());
  const std::string diagnosis =
      concat("training has diverged: the ", config_.max_skipped, " updates up to step ", stepper_.steps_done(),
             " were not finite. On the last batch, the first such value is ", fault,
             ". Check the samples named in train.log, or resume with a lower optimizer.lr or another precision");
  if (log_) log_->write_only(diagnosis);
  group_.exchange("", "the diagnosis");
  throw Error(diagnosis);
}

bool Loop::after_step() {
  const int64_t step = stepper_.steps_done();
  const bool last = step >= config_.last_step() || stop_.out_of_time();
  const auto due = [&](int64_t every) { return every > 0 && (last || step % every == 0); };
  announce(checkpoints_.poll());
  validation_.advance_to(step, last);

  const bool validates = validation_.is_pending(), samples = due(config_.sample_every);
  if (validates && saved_step_ != step) save();  // so that whatever goes wrong in it loses nothing
  const Metrics held_out = validates ? validate() : Metrics();
  const bool ends_phase = recipe_.phase_at(step).first_step == step;  // no mean may mix two phases
  if (!validation_.is_pending() && (validates || ends_phase || due(config_.log_every))) {
    report(held_out);
  } else if (log_ && seconds_now() - last_status_ > 0.5) {
    last_status_ = seconds_now();
    log_->status(progress(latest_loss_));  // the loss is the last one fetched, so that the device is not waited for
  }
  if (last || stop_.interrupted() || validates || samples || due(config_.checkpoint_every)) save();
  if (stop_.interrupted()) return true;
  if (samples) {
    const StateDict averages = config_.use_ema ? stepper_.averages() : StateDict();
    if (log_) sample(averages);
    stop_.agree();
  }
  return last || stop_.interrupted();
}

double Loop::steps_per_second() const { return static_cast<double>(stretch_.steps) / stretch_.seconds; }

std::string Loop::progress(const Metrics& figures) const {
  const int64_t step = stepper_.steps_done();
  const std::string pace =
      stretch_.steps == 0
          ? ""
          : fmt::format("{:.3g} steps/s  {} left  ", steps_per_second(),
                        format_duration(static_cast<double>(config_.last_step() - step) / steps_per_second()));
  return fmt::format("step {}/{}  {}{}{}memory {}", step, config_.last_step(), format_metrics(figures),
                     figures.empty() ? "" : "  ", pace,
                     format_bytes(static_cast<double>(memory_stats(recipe_.model().device()).peak_bytes)));
}

void Loop::report(const Metrics& test) {
  const double began = seconds_now();
  Metrics train = meter_.take();
  stretch_.seconds += seconds_now() - began;  // a GPU was still working on those steps
  skips_.read();
  if (log_) {
    Metrics shown = train;
    std::erase_if(shown, [](const auto& entry) {
      return entry.first.starts_with("grad_norm/") || (entry.first == "skipped" && entry.second == 0);
    });
    note(progress(shown));
    if (!test.empty())
      note(concat("held out, step ", stepper_.steps_done(), ": ", format_metrics(test),
                  validation_.is_best(stepper_.steps_done()) ? "  (best so far)" : ""));
    latest_loss_ = {{"loss", metric(train, "loss")}};
    train.emplace_back("lr", config_.lr * recipe_.loop.lr_factor(stepper_.steps_done() - 1));
    log_->record(stepper_.steps_done(), train, test,
                 {{"steps_per_second", steps_per_second()},
                  {"data_wait", stretch_.waited / stretch_.seconds},
                  {"peak_bytes", memory_stats(recipe_.model().device()).peak_bytes},
                  {"resident_bytes", resident_bytes()}});
  }
  stretch_ = {};
}

Metrics Loop::validate() {
  const double began = seconds_now();
  synchronize(recipe_.model().device());
  stretch_.seconds += seconds_now() - began;
  return validation_.run(stepper_.steps_done(), stepper_.averages(), stop_);
}

void Loop::save() {
  skips_.read();
  const int64_t step = stepper_.steps_done();
  Checkpoint checkpoint{.recipe = recipe_.name, .step = step};
  validation_.write_to(checkpoint);
  if (std::exchange(saved_step_, step) != step) {  // a second save only amends the first
    checkpoint.parts = stepper_.parts();
    checkpoint.split = recipe_.holdout.record();
    checkpoint.routes = routes_table(recipe_.model().device());
    if (config_.compare_ranks) compare_ranks(checkpoint);
    if (!meter_.sums.empty()) checkpoint.parts["log"] = meter_.sums;
  }
  if (!log_) return;
  announce(checkpoints_.wait());
  checkpoints_.save(std::move(checkpoint), recipe_.settings.to_toml());
}

void Loop::announce(const std::optional<fs::path>& saved) {
  if (saved && std::exchange(announced_, *saved) != *saved) note(concat("saved ", *saved));
}

void Loop::sample(const StateDict& averages) {
  const int64_t step = stepper_.steps_done();
  const Precision precision = recipe_.loop.sampling_precision_on(recipe_.model().device());
  const auto write = [&] {
    note(concat("wrote ", recipe_.sample({folder_ / "samples" / concat("step-", step), recipe_.validation_split(),
                                          &log_->events(), step})));
  };
  with_weights(recipe_, averages, [&] { without_training(recipe_, precision, [&] { unless_signalled(write); }); });
  log_->events().flush();
}

}  // namespace kinema::trainers
