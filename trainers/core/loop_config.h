// The settings that every trainer has.
#pragma once

#include "data/disk_cache.h"
#include "engine/core/precision.h"
#include "engine/optim/group.h"
#include "engine/optim/schedule.h"
#include "trainers/core/checkpoint.h"

namespace kinema::trainers {

struct OptimizerConfig {
  double lr = 3e-4;
  std::vector<double> betas{0.9, 0.999};
  double eps = 1e-8, weight_decay = 0, max_norm = 1;
  optim::Method method = optim::Method::adamw;
  double momentum = 0.95;
  bool nesterov = true;
  std::vector<std::string> groups;  ///< each as GLOB:key=value:...

  void declare(Settings& settings, const std::string& table);
};

/// Which parts of "model" learn. The lists hold globs.
struct AdaptConfig {
  std::vector<std::string> freeze, train, fresh, lora;
  int64_t lora_rank = 8;
  double lora_alpha = 16;
};

/// The settings that every recipe has, with those of the optimiser of "model". A recipe's constructor may change their
/// defaults.
struct LoopConfig : OptimizerConfig {
  /// The first are Precision's. The last two are for a new run, which stores what they meant on its device.
  enum class PrecisionChoice { fp32, tf32, bf16, fp16, tf32_conv, fp8, fp8_all, int8, automatic, by_default, pytorch };
  enum class Interval { epoch, step };

  std::string device = "auto";
  int64_t threads = 0;
  int64_t workers = -1;
  std::filesystem::path cache_dir;
  double cache_limit_gib = 64;
  double timeout = 300;
  double activations_gib = 0;
  bool compile = true, graphs = true, autotune = true, fast = false;

  PrecisionChoice precision = PrecisionChoice::by_default;
  int64_t seed = 0;
  int64_t batch_size = 32, accumulate = 1;
  int64_t steps = 100000, epochs = 0;
  double minutes = 0;
  int64_t log_every = 100;
  int64_t max_skipped = 32;
  bool use_wandb = false;

  bool drop_last = false;  ///< of each epoch, a last batch that is smaller
  bool per_rank_shuffle = false, shard_optimizer = false;
  double bucket_mib = 16;

  optim::Schedule schedule{.total_steps = 0};
  Interval milestone_interval = Interval::step;
  double ema_decay = 0;
  bool use_ema = true, ema_skips_idle = false;

  AdaptConfig adapt;

  std::string ranked_by = "loss";  ///< the held-out result of `forward` that ranks checkpoints; lower is better
  int64_t eval_every = 10000, eval_batches = 0;
  bool eval_each_epoch = false;
  bool validation_scores = false;  ///< validations also give the figures of Recipe::score
  int64_t sample_every = 10000;
  int64_t checkpoint_every = 1000;
  Retention retention;

  bool check_finite = false, print_plan = false, log_gradient_norms = false, compare_ranks = false, profile = false;
  std::vector<std::string> dump_activations;

  std::vector<std::string> frozen_digests;
  bool accepts_other_weights = false, accepts_other_data = false;

  /// Not a setting, but known once the data is open.
  int64_t train_samples = 0;

  void declare(Settings& settings);
  /// What no single key can check.
  void check() const;

  int64_t steps_per_epoch() const {
    return drop_last ? train_samples / batch_size : ceil_div(train_samples, batch_size);
  }
  /// Where `steps` or `epochs` ends the run, whichever is first.
  int64_t last_step() const;
  data::DiskCache::Options disk_cache() const;
  Precision precision_on(Device target) const;
  /// For sampling within other work: the run's on a GPU, and the current one on a CPU.
  Precision sampling_precision_on(Device target) const;
  /// With its length settled.
  optim::Schedule full_schedule() const;
  /// What the learning rates are multiplied by in the update that follows `done` others.
  double lr_factor(int64_t done) const { return full_schedule()(done); }
};

/// Whether a key describes one start of a run, not the run, so that a checkpoint does not hand it on.
bool lasts_one_attempt(std::string_view key);

}  // namespace kinema::trainers
