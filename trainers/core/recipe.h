// What makes a Task a trainer: settings to build it from, files, scores, and something to look at. The loop owns
// everything else.
#pragma once

#include "data/holdout.h"
#include "trainers/core/format.h"
#include "trainers/core/function.h"
#include "trainers/core/task.h"

namespace kinema::data {
class EventWriter;
}  // namespace kinema::data

namespace kinema::trainers {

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
  /// A subclass's `dataset` brings the data, so none of the recipe's own may be needed.
  bool is_fed = false;
};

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

/// `build`, and the three pure functions of Task, are all that `train`, `eval`, `bench` and `describe` need.
class Recipe : public Task {
 public:
  explicit Recipe(std::string name);

  /// Only `train` calls it, before `build`: makes what the run must have first, such as a trained first stage.
  virtual void prepare_run(const Setup& /*setup*/) {}
  /// Makes the networks, once the settings are final. It may settle keys that were left to the data or to other files.
  virtual void build(const Setup& setup) = 0;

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
  /// those of a recipe that extends it.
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

  const std::string name;
  Settings settings;
  Format format;
  /// What Model offers, by name. The constructor declares them, and they run once the recipe is built.
  std::map<std::string, Function> functions;
  /// A recipe whose items have names lets this split them, and its runs then keep the split.
  data::Holdout holdout;

 protected:
  /// Declares the table NETWORK_optimizer.
  OptimizerConfig& add_optimizer(const std::string& network);
};

}  // namespace kinema::trainers
