#include "trainers/core/recipe.h"

#include "data/pixels.h"
#include "data/video.h"
#include "engine/autograd/autograd.h"
#include "engine/core/policy.h"
#include "engine/core/random.h"
#include "engine/io/checksum.h"
#include "trainers/core/log.h"
#include "trainers/core/weights_file.h"

namespace kinema::trainers {
namespace {

void declare_optimizer(Settings& s, const std::string& table, OptimizerConfig& c) {
  s.add(table + ".lr", c.lr, "the learning rate, before the schedule").at_least(0);
  s.add(table + ".betas", c.betas, "the decay of Adam's two moments").length(2).at_least(0).below(1);
  s.add(table + ".eps", c.eps, "Adam adds this to the root of the second moment").above(0);
  s.add(table + ".weight_decay", c.weight_decay, "the decoupled weight decay of AdamW").at_least(0);
  s.add(table + ".max_norm", c.max_norm, "gradients are clipped to this joint norm; 0: never").at_least(0);
}

Checkpoint import_checkpoint(const Recipe& recipe, const std::filesystem::path& file) {
  require(recipe.format.read != nullptr, file, " is a file, and the recipe ", recipe.name,
          " reads only run folders and their checkpoints");
  return recipe.format.read(file);
}

Checkpoint read_checkpoint(const Recipe& recipe, const std::filesystem::path& path) {
  if (std::filesystem::is_directory(path)) return load_checkpoint(path);
  if (data::extension_of(path) != ".safetensors") return import_checkpoint(recipe, path);
  Checkpoint weights = read_weights_file(path);
  if (!weights.recipe.empty()) return weights;
  if (recipe.format.is_folder) return import_checkpoint(recipe, path);
  weights.recipe = recipe.name;
  return weights;
}

/// With the settings that it hands on to this recipe.
Checkpoint adopted(const Recipe& recipe, Checkpoint checkpoint) {
  require(checkpoint.recipe == recipe.name, checkpoint.source, " is a checkpoint of kinema-", checkpoint.recipe,
          ", expected one of kinema-", recipe.name);
  std::erase_if(checkpoint.settings, [&](const Assignment& a) {
    const bool is_foreign = a.key.starts_with("custom.") && !recipe.settings.has(a.key);
    if (is_foreign) checkpoint.foreign_keys.push_back(a.key);
    return is_foreign || lasts_one_attempt(a.key);
  });
  for (const std::string& key : checkpoint.foreign_keys)
    note_once(concat(key, " belongs to the program that wrote ", checkpoint.source, ", and has no effect here"));
  for (Assignment& a : checkpoint.settings) a.source = Source::checkpoint;
  return checkpoint;
}

}  // namespace

Precision LoopConfig::precision_on(Device target) const {
  const bool on_gpu = !has_cpu_policy(target);
  if (precision == PrecisionChoice::by_default) return on_gpu ? Precision::bf16 : Precision::fp32;
  if (precision == PrecisionChoice::pytorch) return on_gpu ? Precision::tf32_conv : Precision::fp32;
  if (precision != PrecisionChoice::automatic) return static_cast<Precision>(precision);
  if (target == Device::meta()) target = Device::cpu();  // counting opens no GPU to ask
  return has_native_bf16(target) ? Precision::bf16 : Precision::fp32;
}

data::DiskCache::Options LoopConfig::disk_cache() const {
  return {cache_dir.empty() ? data::default_cache_folder() : cache_dir, static_cast<int64_t>(cache_limit_gib * 0x1p30)};
}

bool lasts_one_attempt(std::string_view key) {
  return key.starts_with("machine.") || key.starts_with("debug.") || key.starts_with("accept.");
}

int64_t LoopConfig::last_step() const {
  return epochs > 0 && steps_per_epoch() > 0 ? std::min(steps, epochs * steps_per_epoch()) : steps;
}

optim::Schedule LoopConfig::full_schedule() const {
  optim::Schedule settled = schedule;
  if (settled.total_steps == 0) settled.total_steps = last_step();
  if (milestone_interval == Interval::epoch) settled.milestone_unit = steps_per_epoch();
  return settled;
}

Recipe::Recipe(std::string recipe_name) : name(std::move(recipe_name)) {
  Settings& s = settings;
  s.add("machine.device", loop.device, "where to compute: auto, cpu, cuda or cuda:N");
  s.add("machine.threads", loop.threads, "threads for the CPU's kernels; 0: one for each core").at_least(0).below(4096);
  s.add("machine.workers", loop.workers, "threads that load data; -1: one a core").at_least(-1).below(4096);
  s.add("machine.cache_dir", loop.cache_dir,
        "the folder that caches decoded videos, codes and latents; none: $KINEMA_CACHE_DIR, or ~/.cache/kinema");
  s.add("machine.cache_limit_gib", loop.cache_limit_gib, "the most that the cache on disk may hold; 0: no such cache")
      .at_least(0)
      .below(1e9);
  s.add("machine.graphs", loop.graphs, "on a GPU, launch each step as one CUDA graph");
  s.add("machine.autotune", loop.autotune, "on a GPU, time rival kernels at each large shape; false: fixed rules only");
  s.add("machine.fast", loop.fast, "on a GPU, time them at every shape, and more of them");
  s.add("machine.timeout", loop.timeout, "seconds that an idle rank may keep the others waiting").above(0);

  s.add("train.steps", loop.steps, "updates to make").at_least(1);
  s.add("train.epochs", loop.epochs, "stop sooner, after this many passes over the data; 0: no limit")
      .at_least(0)
      .below(1e9);
  s.add("train.minutes", loop.minutes, "validate, save and stop after this long; 0: no limit").at_least(0);
  s.add("train.batch_size", loop.batch_size, "the samples of one update, over all ranks").at_least(1);
  s.add("train.accumulate", loop.accumulate, "parts in which a rank takes its samples, to save memory").at_least(1);
  s.add("train.compile", loop.compile, "fuse the kernels of each step, instead of running its ops one by one");
  s.add("train.activations_gib", loop.activations_gib,
        "recompute activations until a compiled step's own tensors fit this much memory; 0: no limit")
      .at_least(0)
      .below(1e6);
  s.add_choice("train.precision", loop.precision,
               {"fp32", "tf32", "bf16", "fp16", "tf32_conv", "fp8", "fp8_all", "auto", "default", "pytorch"},
               "auto is bf16 where that is faster; on a GPU, default is bf16 and pytorch is tf32_conv");
  s.add("train.seed", loop.seed, "the random seed of the first weights, the order of the data, dropout and noise");
  s.add("train.max_skipped", loop.max_skipped, "updates in a row that may be not finite before the run stops")
      .at_least(1);
  s.add("train.use_wandb", loop.use_wandb, "print the command that sends the logs to Weights & Biases");
  s.add("train.log_every", loop.log_every, "steps between log lines").at_least(1);

  declare_optimizer(s, "optimizer", loop);
  s.add_choice("schedule.shape", loop.schedule.shape, {"constant", "cosine", "linear"},
               "what the learning rate does after the warm-up");
  s.add("schedule.warmup_steps", loop.schedule.warmup_steps, "the steps over which the learning rate rises linearly")
      .at_least(0);
  s.add("schedule.total_steps", loop.schedule.total_steps,
        "the step at which the learning rate's decay ends; 0: the last step")
      .at_least(0);
  s.add("schedule.milestones", loop.schedule.milestones, "the steps or epochs at which the learning rate drops")
      .at_least(0);
  s.add("schedule.gamma", loop.schedule.gamma, "what each milestone multiplies the learning rate by").at_least(0);
  s.add_choice("schedule.interval", loop.milestone_interval, {"epoch", "step"}, "what the milestones count");

  s.add("ema.decay", loop.ema_decay, "the decay of a moving average of the weights; 0: none is kept")
      .at_least(0)
      .below(1);
  s.add("ema.use", loop.use_ema, "the average, if there is one, ranks checkpoints and makes samples and exports");

  s.add("eval.every", loop.eval_every, "steps between validations, with one at the end; 0: none at all").at_least(0);
  s.add("eval.each_epoch", loop.eval_each_epoch, "also validate at the end of each epoch");
  s.add("eval.max_batches", loop.eval_batches, "the most batches of a validation during training; 0: all").at_least(0);
  s.add("sample.every", loop.sample_every, "steps between samples during training, with one at the end; 0: none at all")
      .at_least(0);
  s.add("checkpoint.every", loop.checkpoint_every, "steps between saves, besides those at validations and the end")
      .at_least(0);
  s.add("checkpoint.keep", loop.retention.newest, "how many of the newest checkpoints stay, besides the best")
      .at_least(1);
  s.add("checkpoint.keep_every", loop.retention.every, "checkpoints at multiples of this step stay too; 0: none")
      .at_least(0);

  s.add("frozen.digests", loop.frozen_digests, "the digests of the run's frozen networks; training fills this in");
  s.add("accept.weights", loop.accepts_other_weights,
        "go on with frozen networks that are not those of frozen.digests");
  s.add("accept.data", loop.accepts_other_data, "split the data again, in place of the split that the run has stored");

  s.add("parallel.shard_optimizer", loop.shard_optimizer, "each rank keeps only its part of Adam's moments (ZeRO-1)");
  s.add("parallel.bucket_mib", loop.bucket_mib, "gradients are exchanged in slices of this size").above(0).below(1e6);
  s.add("parallel.per_rank_shuffle", loop.per_rank_shuffle, "each rank shuffles on its own, so shards overlap");

  s.add("debug.check_finite", loop.check_finite, "at each step, name the first op whose result is not finite");
  s.add("debug.gradient_norms", loop.log_gradient_norms, "log each layer's gradient norm");
  s.add("debug.compare_ranks", loop.compare_ranks, "at each save, check that all ranks hold the same bits");
  s.add("debug.plan", loop.print_plan, "print the calls of the compiled step");
  s.add("debug.profile", loop.profile, "time the kernels of a few steps, and write trace.json");
  s.add("debug.activations", loop.dump_activations,
        "layers, as globs, whose outputs go to activations/ at each log step");
}

OptimizerConfig& Recipe::add_optimizer(const std::string& network) {
  declare_optimizer(settings, network + "_optimizer", other_optimizers[network]);
  return other_optimizers[network];
}

StateDict Recipe::to_device(const StateDict& batch) const {
  if (!uploader_ || uploader_->device() != model().device()) uploader_.emplace(model().device());
  return data::unpack_pixels((*uploader_)(batch));
}

const Phase& Recipe::phase_at(int64_t done) const {
  return *std::prev(std::ranges::upper_bound(phases.begin() + 1, phases.end(), done, {}, &Phase::first_step));
}

std::filesystem::path Recipe::sample(const SampleRequest& /*request*/) {
  fail("the recipe ", name, " makes no samples. To train it, set sample.every=0");
}

int64_t Recipe::generate_like(const StateDict& /*batch*/) {
  fail("the recipe ", name, " has no sampler for --sampler to time");
}

void Recipe::recall_split(const Checkpoint* checkpoint, bool trains) {
  const bool resumes = trains && checkpoint != nullptr && checkpoint->step > 0 && !checkpoint->split.empty();
  holdout.options = {trains, loop.accepts_other_data, note_once, resumes};
  if (checkpoint != nullptr) holdout.recall(checkpoint->split);
}

std::string Recipe::check_frozen(const std::string& network, const StateDict& weights,
                                 const std::string& source) const {
  std::string digest = concat(network, ':', io::digest(weights));
  for (const std::string& known : loop.frozen_digests) {
    require(known == digest || !known.starts_with(network + ':') || loop.accepts_other_weights, source,
            " has other weights than the ", network,
            " that this run was trained with. Give those, or set accept.weights=true");
  }
  return digest;
}

std::string Recipe::tie_frozen(const std::string& network, const StateDict& weights, const std::string& source) {
  const std::string digest = check_frozen(network, weights, source);
  std::erase_if(loop.frozen_digests, [&](const std::string& known) { return known.starts_with(network + ':'); });
  return *loop.frozen_digests.insert(std::ranges::lower_bound(loop.frozen_digests, digest), digest);
}

Checkpoint Recipe::open_checkpoint(const std::filesystem::path& path, Prefer prefer) const {
  const auto candidates = locate_checkpoints(path, prefer);
  for (const auto& found : candidates) {
    try {
      return adopted(*this, read_checkpoint(*this, found));
    } catch (const DamagedCheckpoint& damage) {
      if (&found == &candidates.back()) throw;
      note(concat("warning: ", damage.what(), ". Trying the next checkpoint"));
    }
  }
  if (const auto file = format.file_in ? format.file_in(path) : ""; !file.empty())
    return adopted(*this, import_checkpoint(*this, file));
  fail(path, " holds no checkpoint: expected checkpoints/step-N/, or what the authors' trainer saves");
}

void without_training(const Recipe& recipe, Precision precision, const std::function<void()>& work) {
  constexpr int64_t kEvaluationStep = -2;
  const NoGrad no_grad;
  const PrecisionScope scope(precision);
  const RandomScope draws(recipe.loop.seed, kEvaluationStep, recipe.model().device());
  const auto evaluating = recipe.model().evaluating();
  work();
}

}  // namespace kinema::trainers
