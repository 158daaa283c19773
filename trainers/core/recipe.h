// What a model supplies to the one training loop: networks, data, a loss, and something to look at. The loop owns
// everything else.
#pragma once

#include "data/disk_cache.h"
#include "data/holdout.h"
#include "engine/core/precision.h"
#include "engine/core/stream.h"
#include "engine/nn/scope.h"
#include "engine/optim/schedule.h"
#include "trainers/core/format.h"
#include "trainers/core/function.h"

namespace kinema::data {
class EventWriter;
}  // namespace kinema::data

namespace kinema::trainers {

struct OptimizerConfig {
  double lr = 3e-4;
  std::vector<double> betas{0.9, 0.999};
  double eps = 1e-8, weight_decay = 0, max_norm = 1;
};

/// The settings that every recipe has, with those of the optimiser of "model". A recipe's constructor may change their
/// defaults.
struct LoopConfig : OptimizerConfig {
  /// The first are Precision's. The last two are for a new run, which stores what they meant on its device.
  enum class PrecisionChoice { fp32, tf32, bf16, fp16, tf32_conv, fp8, fp8_all, automatic, by_default, pytorch };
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

  int64_t steps_per_epoch() const {
    return drop_last ? train_samples / batch_size : ceil_div(train_samples, batch_size);
  }
  /// Where `steps` or `epochs` ends the run, whichever is first.
  int64_t last_step() const;
  data::DiskCache::Options disk_cache() const;
  Precision precision_on(Device target) const;
  /// With its length settled.
  optim::Schedule full_schedule() const;
  /// What the learning rates are multiplied by in the update that follows `done` others.
  double lr_factor(int64_t done) const { return full_schedule()(done); }
};

/// Whether a key describes one start of a run, not the run, so that a checkpoint does not hand it on.
bool lasts_one_attempt(std::string_view key);

/// What a recipe is built for.
struct Setup {
  Device device;
  /// Where the weights will come from, if not from the seed. The caller loads the network "model" itself.
  const Checkpoint* checkpoint = nullptr;
  /// Only shapes or timings matter, so no file may be needed.
  bool synthetic = false;
  /// For what the recipe has to make first, such as generated data.
  std::filesystem::path folder;
  /// Steps will be taken, so what only the loss needs must be there too.
  bool trains = false;
};

/// A stretch of training with a loss of its own.
struct Phase {
  std::string name;
  int64_t first_step = 0;  ///< as the number of updates before it
  /// The parameters that are meant to get no gradient, as prefixes of NETWORK.KEY: "model.encoder.".
  std::vector<std::string> resting;
};

/// Named numbers, in the order in which to show them.
using Metrics = std::vector<std::pair<std::string, double>>;

struct SampleRequest {
  std::filesystem::path out;            ///< a file, or a folder
  data::Split split;                    ///< of the data that samples start from
  data::EventWriter* events = nullptr;  ///< given during training, when `out` is a file name without its extension
  int64_t step = 0;
};

/// Files that a run takes from elsewhere, such as the weights of a pretrained network.
struct Prerequisite {
  struct File {
    std::filesystem::path path;  ///< empty if the settings should name it and do not
    std::string how_to_get;      ///< a shell command, or a comment
  };

  std::string purpose;  ///< "the perceptual loss"
  std::vector<File> files;
  std::function<void()> load;  ///< throws an InputError unless the files fit the settings
  bool optional = false;       ///< training goes on without them
};

/// The four pure functions are all that `train`, `eval`, `bench` and `describe` need.
class Recipe {
 public:
  explicit Recipe(std::string name);
  virtual ~Recipe() = default;

  /// Only `train` calls it, before `build`: makes what the run must have first, such as a trained first stage.
  virtual void prepare_run(const Setup& /*setup*/) {}
  /// Makes the networks, once the settings are final. It may settle keys that were left to the data or to other files.
  virtual void build(const Setup& setup) = 0;

  /// Split::validation is asked for only if `holdout` has one.
  virtual std::shared_ptr<const data::Dataset> dataset(data::Split split) = 0;
  /// Shaped like a batch of `dataset`, from the current RandomScope.
  virtual StateDict random_batch(int64_t size) const = 0;

  /// Moves a batch of `dataset` to the networks' device. What a recipe caches for a sample, it can make here.
  virtual StateDict to_device(const StateDict& batch) const;

  /// For a loss that divides by something else than the number of samples, such as that of the real frames. These
  /// counts are summed over all the ranks, and each part of the batch that `forward` gets has them as "whole/NAME".
  virtual StateDict counts_of(const StateDict& /*batch*/) const { return {}; }
  /// "loss" is what training lowers. Every other result without axes is logged too, as a mean over samples.
  virtual StateDict forward(const StateDict& batch) const = 0;
  /// What a training step runs. One backward pass from its "loss" serves every optimiser.
  virtual StateDict forward_in(const Phase& /*phase*/, const StateDict& batch) const { return forward(batch); }
  /// The result of `forward` on held-out data that ranks checkpoints; lower is better.
  virtual std::string ranked_by() const { return "loss"; }
  /// Held-out figures that are no mean over samples, such as a perplexity. They follow from the results of `forward`
  /// that are named "mean/NAME", which are averaged over the whole set, and replace any of their names.
  virtual Metrics figures_of(const StateDict& /*means*/) const { return {}; }
  /// Fits what `score` compares the model with, such as a mean pose, to the training split of `run()`. That is this
  /// recipe or, if it has been given other data, a twin with the run's own.
  virtual void fit_baselines(const std::function<Recipe&()>& /*run*/) {}
  /// What `eval` adds to the means of `forward`: figures that are too costly for every validation.
  virtual Metrics score(data::Split /*split*/) { return {}; }

  /// Writes something that a person can look at, and returns the file to open first. A recipe without it
  /// sets `loop.sample_every` to 0.
  virtual std::filesystem::path sample(const SampleRequest& request);
  /// For `bench --sampler`: the networks' part of `sample`, for each sample of a `random_batch`. Returns how many
  /// tokens it made, which are codes or frames.
  virtual int64_t generate_like(const StateDict& batch);

  /// For `doctor`, which calls it in place of `build`.
  virtual std::vector<Prerequisite> prerequisites() { return {}; }

  /// A checkpoint of this recipe, ours or the authors', from whatever path a user gave. In a run folder, a damaged one
  /// is named, and the one before it used. Keys of the table [custom] that this recipe lacks are left out: they are
  /// those
  /// of a recipe that extends it.
  Checkpoint open_checkpoint(const std::filesystem::path& path, Prefer prefer) const;

  /// Before `build`, once the settings are applied: makes `holdout` keep the split of the checkpoint, if there is one.
  void recall_split(const Checkpoint* checkpoint, bool trains);
  /// What ranks checkpoints, once the training split is open. It is the test split only for want of another.
  data::Split validation_split() const {
    return holdout.has_validation() ? data::Split::validation : data::Split::test;
  }

  /// The digest of a frozen network's weights. It is an error if the run was trained with others.
  std::string check_frozen(const std::string& network, const StateDict& weights, const std::string& source) const;
  /// The same, and the run keeps that digest.
  std::string tie_frozen(const std::string& network, const StateDict& weights, const std::string& source);

  /// The one that is trained.
  const nn::Weights& model() const { return networks.at("model"); }

  const std::string name;
  Settings settings;
  LoopConfig loop;
  Format format;
  /// What Model offers, by name. The constructor declares them, and they run once the recipe is built.
  std::map<std::string, Function> functions;
  /// A recipe whose items have names lets this split them, and its runs then keep the split.
  data::Holdout holdout;
  /// Filled by `build`: "model", and any others that a checkpoint must hold too.
  std::map<std::string, nn::Weights> networks;
  /// For the other networks that learn, if `build` has made them. They share the schedule of "model".
  std::map<std::string, OptimizerConfig> other_optimizers;
  /// By rising first step, from 0.
  std::vector<Phase> phases{Phase{}};

  /// Of the update that follows `done` others.
  const Phase& phase_at(int64_t done) const;

 protected:
  /// Declares the table NETWORK_optimizer.
  OptimizerConfig& add_optimizer(const std::string& network);

 private:
  mutable std::optional<Uploader> uploader_;
};

/// Evaluation mode without gradients, in a given precision and with draws of its own.
void without_training(const Recipe& recipe, Precision precision, const std::function<void()>& work);

}  // namespace kinema::trainers
