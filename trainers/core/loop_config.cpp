#include "trainers/core/loop_config.h"

#include "engine/core/policy.h"

namespace kinema::trainers {

void OptimizerConfig::declare(Settings& s, const std::string& table) {
  s.add_choice(table + ".method", method, {"adamw", "sgd", "muon"}, "the optimiser; muon leaves vectors to AdamW");
  s.add(table + ".lr", lr, "the learning rate, before the schedule").at_least(0);
  s.add(table + ".betas", betas, "the decay of Adam's two moments").length(2).at_least(0).below(1);
  s.add(table + ".eps", eps, "Adam adds this to the root of the second moment").above(0);
  s.add(table + ".momentum", momentum, "the momentum of SGD and Muon").at_least(0).below(1);
  s.add(table + ".nesterov", nesterov, "SGD and Muon use Nesterov's momentum");
  s.add(table + ".weight_decay", weight_decay, "the decoupled weight decay").at_least(0);
  s.add(table + ".max_norm", max_norm, "gradients are clipped to this joint norm; 0: never").at_least(0);
  s.add(table + ".groups", groups, "parameters with their own lr, weight_decay or method, each as GLOB:key=value:...");
}

void LoopConfig::declare(Settings& s) {
  s.add("machine.device", device, "where to compute: auto, cpu, cuda or cuda:N");
  s.add("machine.threads", threads, "threads for the CPU's kernels; 0: one for each core").at_least(0).below(4096);
  s.add("machine.workers", workers, "threads that load data; -1: one a core").at_least(-1).below(4096);
  s.add("machine.cache_dir", cache_dir,
        "the folder that caches decoded videos, codes and latents; none: $KINEMA_CACHE_DIR, or ~/.cache/kinema");
  s.add("machine.cache_limit_gib", cache_limit_gib, "the most that the cache on disk may hold; 0: no such cache")
      .at_least(0)
      .below(1e9);
  s.add("machine.graphs", graphs, "on a GPU, launch each step as one CUDA graph");
  s.add("machine.autotune", autotune, "on a GPU, time rival kernels at each large shape; false: fixed rules only");
  s.add("machine.fast", fast, "on a GPU, time them at every shape, and more of them");
  s.add("machine.timeout", timeout, "seconds that an idle rank may keep the others waiting").above(0);

  s.add("train.steps", steps, "updates to make").at_least(1);
  s.add("train.epochs", epochs, "stop sooner, after this many passes over the data; 0: no limit")
      .at_least(0)
      .below(1e9);
  s.add("train.minutes", minutes, "validate, save and stop after this long; 0: no limit").at_least(0);
  s.add("train.batch_size", batch_size, "the samples of one update, over all ranks").at_least(1);
  s.add("train.accumulate", accumulate, "parts in which a rank takes its samples, to save memory").at_least(1);
  s.add("train.compile", compile, "fuse the kernels of each step, instead of running its ops one by one");
  s.add("train.activations_gib", activations_gib,
        "recompute activations until a compiled step's own tensors fit this much memory; 0: no limit")
      .at_least(0)
      .below(1e6);
  s.add_choice("train.precision", precision,
               {"fp32", "tf32", "bf16", "fp16", "tf32_conv", "fp8", "fp8_all", "int8", "auto", "default", "pytorch"},
               "int8 is not for training; auto is bf16 where that is faster; on a GPU, default is bf16 and pytorch is "
               "tf32_conv");
  s.add("train.seed", seed, "the random seed of the first weights, the order of the data, dropout and noise");
  s.add("train.max_skipped", max_skipped, "updates in a row that may be not finite before the run stops").at_least(1);
  s.add("train.use_wandb", use_wandb, "print the command that sends the logs to Weights & Biases");
  s.add("train.log_every", log_every, "steps between log lines").at_least(1);

  OptimizerConfig::declare(s, "optimizer");
  s.add_choice("schedule.shape", schedule.shape, {"constant", "cosine", "linear"},
               "what the learning rate does after the warm-up");
  s.add("schedule.warmup_steps", schedule.warmup_steps, "the steps over which the learning rate rises linearly")
      .at_least(0);
  s.add("schedule.total_steps", schedule.total_steps,
        "the step at which the learning rate's decay ends; 0: the last step")
      .at_least(0);
  s.add("schedule.decay_steps", schedule.decay_steps,
        "the learning rate stays at its peak until so many steps are left (warm-up, stable, decay); 0: it decays at "
        "once")
      .at_least(0);
  s.add("schedule.floor", schedule.floor, "where the learning rate's decay ends, as a share of its peak")
      .at_least(0)
      .below(1);
  s.add("schedule.milestones", schedule.milestones, "the steps or epochs at which the learning rate drops").at_least(0);
  s.add("schedule.gamma", schedule.gamma, "what each milestone multiplies the learning rate by").at_least(0);
  s.add_choice("schedule.interval", milestone_interval, {"epoch", "step"}, "what the milestones count");

  s.add("adapt.freeze", adapt.freeze, "the weights and buffers that do not change, as globs");
  s.add("adapt.train", adapt.train,
        "if any are named, only these weights learn; with adapt.lora, they learn besides it");
  s.add("adapt.fresh", adapt.fresh, "the weights that --init does not load, as globs");
  s.add("adapt.lora", adapt.lora,
        "the linear layers that get LoRA adapters, as globs; the rest of the model is frozen");
  s.add("adapt.lora_rank", adapt.lora_rank, "the rank of each adapter").at_least(1).below(65536);
  s.add("adapt.lora_alpha", adapt.lora_alpha, "an adapter's result is scaled by this over its rank").above(0);

  s.add("ema.decay", ema_decay, "the decay of a moving average of the weights; 0: none is kept").at_least(0).below(1);
  s.add("ema.use", use_ema, "the average, if there is one, ranks checkpoints and makes samples and exports");

  s.add("eval.every", eval_every, "steps between validations, with one at the end; 0: none at all").at_least(0);
  s.add("eval.each_epoch", eval_each_epoch, "also validate at the end of each epoch");
  s.add("eval.max_batches", eval_batches, "the most batches of a validation during training; 0: all").at_least(0);
  s.add("sample.every", sample_every, "steps between samples during training, with one at the end; 0: none at all")
      .at_least(0);
  s.add("checkpoint.every", checkpoint_every, "steps between saves, besides those at validations and the end")
      .at_least(0);
  s.add("checkpoint.keep", retention.newest, "how many of the newest checkpoints stay, besides the best").at_least(1);
  s.add("checkpoint.keep_every", retention.every, "checkpoints at multiples of this step stay too; 0: none")
      .at_least(0);

  s.add("frozen.digests", frozen_digests, "the digests of the run's frozen networks; training fills this in");
  s.add("accept.weights", accepts_other_weights, "go on with frozen networks that are not those of frozen.digests");
  s.add("accept.data", accepts_other_data, "split the data again, in place of the split that the run has stored");

  s.add("parallel.shard_optimizer", shard_optimizer, "each rank keeps only its part of the optimiser's state (ZeRO-1)");
  s.add("parallel.bucket_mib", bucket_mib, "gradients are exchanged in slices of this size").above(0).below(1e6);
  s.add("parallel.per_rank_shuffle", per_rank_shuffle, "each rank shuffles on its own, so shards overlap");

  s.add("debug.check_finite", check_finite, "at each step, name the first op whose result is not finite");
  s.add("debug.gradient_norms", log_gradient_norms, "log each layer's gradient norm");
  s.add("debug.compare_ranks", compare_ranks, "at each save, check that all ranks hold the same bits");
  s.add("debug.plan", print_plan, "print the calls of the compiled step");
  s.add("debug.profile", profile, "time the kernels of a few steps, and write trace.json");
  s.add("debug.activations", dump_activations, "layers, as globs, whose outputs go to activations/ at each log step");
}

void LoopConfig::check() const {
  require(schedule.shape != optim::Schedule::Shape::constant || (schedule.decay_steps == 0 && schedule.floor == 0),
          "schedule.decay_steps and schedule.floor need a decay: set schedule.shape to linear or cosine");
}

Precision LoopConfig::sampling_precision_on(Device target) const {
  return has_cpu_policy(target) ? current_precision() : without_fp8(precision_on(target));
}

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

}  // namespace kinema::trainers
