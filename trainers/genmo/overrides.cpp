// The Hydra overrides of the authors' scripts/train.py.
#include "trainers/core/run_folder.h"
#include "trainers/genmo/authors_files.h"
#include "trainers/interop/key_table.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

const KeyTable kRenamed{{"seed=", "train.seed="},
                        {"use_wandb=", "train.use_wandb="},
                        {"pl_trainer.max_steps=", "train.steps="},
                        {"pl_trainer.max_epochs=", "train.epochs="},
                        {"pl_trainer.gradient_clip_val=", "optimizer.max_norm="},
                        {"pl_trainer.val_check_interval=", "eval.every="},
                        {"pl_trainer.log_every_n_steps=", "train.log_every="},
                        {"pl_trainer.precision=16-mixed", "train.precision=fp16"},
                        {"pl_trainer.precision=bf16-mixed", "train.precision=bf16"},
                        {"pl_trainer.precision=32-true", "train.precision=tf32_conv"},
                        {"pl_trainer.precision=32", "train.precision=tf32_conv"},
                        {"data.loader_opts.train.num_workers=", "machine.workers="},
                        {"scheduler.scheduler.", "schedule."},
                        {"network.model_cfg.denoiser.", "model."},
                        {"model.model_cfg.condition_mask.", "condition_mask."},
                        {"pipeline.args.weights.", "loss."}};

class Overrides {
 public:
  explicit Overrides(Words words) : rest_(std::move(words)) {
    for (std::string& word : rest_) word.erase(0, word.find_first_not_of('+'));
  }

  /// Removes the key, and gives its last value.
  std::string take(const std::string& key, std::string otherwise = "") {
    std::erase_if(rest_, [&](const std::string& word) {
      const bool is_it = word.starts_with(key + "=");
      if (is_it && word != key + "=null") otherwise = word.substr(key.size() + 1);
      return is_it;
    });
    return otherwise;
  }

  int64_t take_count(const std::string& key, int64_t otherwise) {
    const std::string text = take(key, concat(otherwise));
    require(
        !text.empty() && text.size() < 7 && text.find_first_not_of("0123456789") == text.npos && std::stoi(text) > 0,
        key, " must be a count, got '", text, "'");
    return std::stoi(text);
  }

  /// `words`, and then what is left, under our names.
  Words after(Words words) const {
    for (const std::string& word : rest_) words.push_back(kRenamed.ours(word).empty() ? word : kRenamed.ours(word));
    return words;
  }

 private:
  Words rest_;
};

bool has_saved(const fs::path& run) {
  return fs::exists(run / "checkpoints/last") || fs::exists(run / "checkpoints/last.ckpt");
}

}  // namespace

Words translate_genmo_overrides(Words words) {
  if (words.empty() || words[0].starts_with('-') || words[0].find('=') == std::string::npos) return words;
  Overrides given(std::move(words));
  const std::string experiment = given.take("exp"), task = given.take("task", "fit"),
                    resume = given.take("resume_mode");
  require(!experiment.empty(), "give exp=gem_smpl, exp=gem_smpl_regression or exp=genmo_lg, or a command; see --help");
  require(task == "fit" || task == "test", "task must be fit or test, got '", task, "'");
  const std::string pretrained = given.take("pretrain_ckpt"),
                    weights = given.take("ckpt_path", resume.empty() ? pretrained : "");
  const fs::path usual =
      fs::path("outputs") / given.take("data_name", "gem_mixed") / concat(experiment, '_', given.take("exp_name_var"));
  const fs::path stem = fs::path(given.take("output_dir", usual)) / "version_";
  const fs::path next = numbered_folder(stem, [](const fs::path&) { return false; }),
                 latest = numbered_folder(stem, has_saved);
  const int64_t devices = given.take_count("pl_trainer.devices", 1),
                nodes = given.take_count("pl_trainer.num_nodes", 1);
  const int64_t batch = given.take_count("data.loader_opts.train.batch_size", 128);

  if (task == "test") {
    const std::string named = weights.empty() && resume != "last" ? resume : weights;
    require(!named.empty() || latest != next, "task=test needs ckpt_path, since ", next.parent_path(),
            " holds no checkpoint");
    const fs::path ours = latest / "checkpoints/last", last = fs::exists(ours) ? ours : latest;
    return given.after({"eval", named.empty() ? last.string() : named, "--exp", experiment, "eval.worst=1000000"});
  }

  // Their batch is for each GPU.
  Words command{"train", "--exp", experiment, concat("train.batch_size=", batch * devices * nodes),
                "checkpoint.keep_every=10000"};
  if (devices > 1) command.insert(command.end(), {"--devices", concat(devices)});
  const bool goes_on = resume == "last" && latest != next;
  command.insert(command.end(), {"--out", goes_on ? latest : next});
  if (goes_on) {
    command.insert(command.end(), {"--resume", "--from", latest});
  } else if (!resume.empty() && resume != "last") {
    command.insert(command.end(), {"--from", resume});
  } else if (!weights.empty()) {
    command.insert(command.end(), {"--init", weights});
  }
  return given.after(command);
}

}  // namespace kinema::trainers
