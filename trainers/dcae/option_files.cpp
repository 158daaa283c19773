#include "trainers/dcae/option_files.h"

#include "engine/dist/job.h"
#include "engine/io/yaml.h"
#include "trainers/core/log.h"
#include "trainers/core/spelling.h"
#include "trainers/dcae/authors_files.h"
#include "trainers/dcae/model_keys.h"
#include "trainers/interop/key_table.h"
#include "trainers/interop/lookup.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;
using io::Object;
using Words = std::vector<std::string>;

constexpr std::string_view kAutoencoderPipeline = "DCAETrainer";

const KeyTable kOptions{
    {"manual_seed", "train.seed"},
    {"models.perceptual_weight", "loss.perceptual_weight"},
    {"models.disc_weight", "loss.disc_weight"},
    {"models.disc_start_iter", "loss.disc_start_iter"},
    {"models.model_cfg.vae.from_config_pretrained", "model.pretrained"},
    "train.param_names_to_optimize",
    {"train.ema_decay", "ema.decay"},
    {"train.warmup_iter", "schedule.warmup_steps"},
    {"train.total_iter", "train.steps"},
    {"train.max_grad_norm", "optimizer.max_norm"},
    {"val.sample_cfg.context_length", "metrics.context_length"},
    {"val.eval_cfg.metrics", "metrics.names"},
    {"logger.print_freq", "train.log_every"},
    {"logger.use_wandb", "train.use_wandb"},
    // Tables whose keys keep their names, so that one we lack is an error. The last three are Kinema's own.
    {"train.optim_g.", "optimizer."},
    {"train.optim_d.", "discriminator_optimizer."},
    "compat.",
    "pretrained.",
    "discriminator.",
};

/// Below datasets.train and datasets.sample. The published files and the authors' loaders disagree on two names.
const KeyTable kDataOptions{
    "type",
    {"data_list", "path"},
    "split",
    "num_sample",
    {"data_cfg.n_frames", "n_frames"},
    {"data_cfg.num_frames", "n_frames"},
    {"data_cfg.frame_skip", "frame_interval"},
    {"data_cfg.frame_interval", "frame_interval"},
    {"data_cfg.resolution", "resolution"},
    {"data_cfg.use_flip", "use_flip"},
    {"data_cfg.evaluation_type", "evaluation_type"},
};

/// From the working folder, as the authors' script takes it, or else from the nearest folder above the option file.
fs::path find_model_file(const fs::path& named, const fs::path& options) {
  if (fs::path found = find_above(named, options); fs::exists(found)) return found;
  std::string published = named.filename();
  if (const size_t at = published.find("x_config.json"); at != std::string::npos) published.insert(at + 1, "_c32");
  fail(options, " names the model file ", named, ", which does not exist",
       published != named.filename() ? concat(". Did you mean ", named.parent_path() / published, "?") : "");
}

void read_model(OptionFile& file, const std::string& table) {
  const std::string vae = "models.model_cfg.vae.";
  file.expect(vae + "type", "MyAutoencoderDC");
  fs::path model_file;
  if (const auto named = file.take(vae + "from_config")) {
    model_file = find_model_file(named->as_string(), file.path);
  } else {
    const auto folder = file.take(vae + "from_pretrained");
    require(folder.has_value(), file.path, " needs from_config or from_pretrained in models.model_cfg.vae");
    model_file = find_model_file(fs::path(folder->as_string()) / "config.json", file.path);
    file.set(table == "model" ? "model.pretrained" : "vae.checkpoint", model_file.parent_path().string(),
             vae + "from_pretrained");
  }
  for (Assignment& a : read_model_file(model_file))
    file.settings.emplace_back(a).key = table + a.key.substr(a.key.find('.'));
}

void read_data(OptionFile& file) {
  const bool validates = file.left.contains("datasets.sample.data_list");
  require(file.left.contains("datasets.train.data_list"), file.path, " lacks datasets.train.data_list");
  require(validates || !file.left.contains("val.eval_cfg.metrics"), file.path,
          ": val.eval_cfg needs datasets.sample, whose clips it measures");
  for (const auto& [theirs, ours] : {std::pair("datasets.train.", "data."), {"datasets.sample.", "test_data."}}) {
    for (const auto& [option, key] : kDataOptions.rows) file.copy(concat(theirs, option), concat(ours, key));
    require(!file.take(concat(theirs, "use_latent")).value_or(false).as_bool(), file.path, ": ", theirs,
            "use_latent gives latents, and the autoencoder needs frames");
  }
  const std::string each = "datasets.train.batch_size_per_gpu";
  const int64_t per_rank = file.count(each, file.require_option(each));
  require(per_rank > 0 && per_rank < 1 << 30, file.path, ": ", each, " cannot be ", per_rank);
  file.set("train.batch_size", per_rank * dist::Placement::from_environment().size, each);
  const std::string sampled = "datasets.sample.batch_size_per_gpu";
  if (file.left.contains(sampled) && file.count(sampled, file.left.at(sampled)) == per_rank)
    file.take(sampled);  // validation has the batches of training

  const Object every = file.take("val.val_freq").value_or(10000);
  for (const char* key : {"eval.every", "sample.every"}) file.set(key, validates ? every : 0, "val.val_freq");
  file.set("metrics.names", Object::list(), "val.eval_cfg");
}

void read_training(OptionFile& file, const char* pipeline) {
  file.expect("train.train_pipeline", pipeline);
  for (const char* type : {"train.optim_g.type", "train.optim_d.type"}) file.expect(type, "AdamW");
  for (const Assignment& a : far_defaults()) {
    if (a.key.starts_with("optimizer.") || pipeline == kAutoencoderPipeline) file.settings.push_back(a);
  }
  file.set("ema.decay", 0.0, "train.ema_decay");
  file.set("schedule.shape", shape_of_far_schedule(file.require_option("train.lr_scheduler")), "train.lr_scheduler");

  const Object precision = file.take("mixed_precision").value_or("no");  // which some YAML readers take for false
  file.set("train.precision", precision == Object("no") || precision == Object(false) ? "pytorch" : precision,
           "mixed_precision");
  if (const auto every = file.take("logger.save_checkpoint_freq")) {
    // Those are the checkpoints that stay. Saves in between are kept up, if they fit, so that a crash costs little.
    file.set("checkpoint.keep_every", *every, "logger.save_checkpoint_freq");
    if (file.count("logger.save_checkpoint_freq", *every) % LoopConfig().checkpoint_every != 0)
      file.set("checkpoint.every", *every, "logger.save_checkpoint_freq");
  }
}

/// Removes `flag VALUE` or `flag=VALUE`.
std::optional<std::string> take_flag(Words& words, const std::string& flag) {
  std::optional<std::string> value;
  for (auto word = words.begin(); word != words.end();) {
    if (*word == flag) {
      require(word + 1 != words.end(), flag, " needs a value");
      value = word[1];
      word = words.erase(word, word + 2);
    } else if (word->starts_with(flag + "=")) {
      value = word->substr(flag.size() + 1);
      word = words.erase(word);
    } else {
      ++word;
    }
  }
  return value;
}

/// Starts a new run from `checkpoint`, unless the user has named another start.
void add_start(Words& words, const fs::path& checkpoint) {
  Words rest = words;
  if (!checkpoint.empty() && !take_flag(rest, "--from") && !take_flag(rest, "--init"))
    words.insert(words.end(), {"--from", checkpoint});
}

}  // namespace

OptionFile::OptionFile(fs::path file) : path(std::move(file)), lines_(io::yaml_key_lines(path)) {
  const Object root = io::resolve_references(io::read_yaml(path));
  require(root.is_mapping(), path, " is not one of FAR's option files: expected name, datasets, models and train");
  flatten(root, "");
}

std::optional<Object> OptionFile::take(const std::string& option) {
  known_.push_back(option);
  auto node = left.extract(option);
  return node ? std::optional(node.mapped().from(origin(option))) : std::nullopt;
}

Object OptionFile::require_option(const std::string& option) {
  const auto value = take(option);
  require(value.has_value(), path, " lacks ", option);
  return *value;
}

int64_t OptionFile::count(const std::string& option, const Object& value) const {
  int64_t number = 0;
  Settings alone;
  alone.add(option, number, "");
  alone.apply({{option, value, origin(option)}});
  return number;
}

void OptionFile::expect(const std::string& option, const char* only) {
  const Object value = take(option).value_or(only);
  require(value == Object(only), origin(option), " must be ", only, ", got ", value);
}

fs::path OptionFile::locate(const Object& named) const { return find_above(named.as_string(), path); }

void OptionFile::set(const std::string& key, const Object& value, const std::string& option) {
  settings.push_back({key, value, origin(option), path.parent_path()});
}

void OptionFile::copy(const std::string& option, const std::string& key) {
  if (const auto value = take(option)) set(key, *value, option);
}

void OptionFile::copy_all(const std::string& prefix, const std::string& table) {
  for (const auto& [option, value] : std::map(left)) {
    if (option.starts_with(prefix)) copy(option, table + option.substr(prefix.size()));
  }
}

void OptionFile::leave_out(const std::string& option) const {
  std::vector<std::string> known = kOptions.their_names();
  known.insert(known.end(), known_.begin(), known_.end());
  const auto meant = nearest_spelling(option, known);
  require(!meant && !option.starts_with("models."), "unknown option ", origin(option),
          meant ? concat(". Did you mean ", *meant, "?") : "");
  note(concat("warning: ", origin(option), " has no effect"));
}

std::string OptionFile::origin(const std::string& option) const {
  return concat(option, " in ", path, lines_.contains(option) ? concat(" line ", lines_.at(option)) : "");
}

void OptionFile::flatten(const Object& table, const std::string& prefix) {
  for (const auto& [key, value] : table.items()) {
    if (value.is_mapping()) {
      flatten(value, prefix + key.as_string() + ".");
    } else if (!value.is_none()) {
      left[prefix + key.as_string()] = value;
    }
  }
}

std::string key_for_far_option(std::string_view option) { return kOptions.ours(option); }

const char* shape_of_far_schedule(const Object& name) {
  require(name == Object("constant_with_warmup") || name == Object("cosine_with_warmup"),
          "lr_scheduler must be constant_with_warmup or cosine_with_warmup, got ", name);
  return name == Object("cosine_with_warmup") ? "cosine" : "constant";
}

Assignments far_defaults() {
  Assignments keys{{"loss.pool_adaptive_weight", false, "FAR's code"}};
  for (const char* table : {"optimizer.", "discriminator_optimizer."}) {
    for (const char* text : {"lr=1e-3", "betas=0.9,0.999", "eps=1e-8", "weight_decay=0.01"})
      keys.push_back(parse_override(concat(table, text), "the default of PyTorch's AdamW"));
  }
  return keys;
}

Assignments read_far_options(const fs::path& path) {
  OptionFile file(path);
  return read_common_far_options(file, kAutoencoderPipeline.data(), "model");
}

Assignments read_common_far_options(OptionFile& file, const char* pipeline, const std::string& vae_table) {
  if (pipeline != kAutoencoderPipeline && !file.left.contains("datasets.train.data_list")) {  // one for test.py
    constexpr std::string_view kTested = "datasets.sample.";
    for (const auto& [option, value] : std::map(file.left)) {
      if (option.starts_with(kTested)) file.left.emplace("datasets.train." + option.substr(kTested.size()), value);
    }
    file.left.emplace("train.lr_scheduler", "constant_with_warmup");
  }
  for (const char* option : {"name", "path.pretrain_network"}) file.take(option);  // the command line's
  read_training(file, pipeline);
  read_model(file, vae_table);
  read_data(file);
  for (const auto& [option, value] : file.left) {
    if (const std::string key = key_for_far_option(option); !key.empty()) {
      file.set(key, value, option);
    } else {
      file.leave_out(option);
    }
  }
  return file.settings;
}

Words translate_far_command_line(Words words) {
  const auto options = take_flag(words, "-opt");
  if (!options) {
    const bool trains_on_options =
        words.size() > 1 && words[0] == "train" && (words[1].ends_with(".yml") || words[1].ends_with(".yaml"));
    if (trains_on_options)
      add_start(words, OptionFile(words[1]).take("path.pretrain_network").value_or("").as_string());
    return words;
  }
  require(options->ends_with(".yml") || options->ends_with(".yaml"), "-opt takes a .yml file, got ", *options);
  if (words.empty() || words[0].starts_with('-') || words[0].find('=') != std::string::npos)
    words.insert(words.begin(), "train");
  require(words[0] == "train" || words[0] == "bench" || words[0] == "describe" || words[0] == "doctor",
          "-opt goes with train, bench, describe or doctor; give ", words[0], " its settings as table.key=value");
  words.insert(words.begin() + 1, *options);
  if (words[0] != "train") return words;

  OptionFile file(*options);
  const auto out = take_flag(words, "--out");
  const fs::path run = out ? fs::path(*out) : fs::path("experiments") / file.require_option("name").as_string();
  words.insert(words.end(), {"--out", run});
  if (const auto limit = take_flag(words, "--checkpoints_total_limit"))
    words.insert(words.end(), {"checkpoint.keep=" + *limit, "checkpoint.keep_every=0"});

  const std::string wanted = take_flag(words, "--resume_from_checkpoint").value_or("latest");
  if (wanted.empty()) return words;
  words.emplace_back("--resume");
  const auto pretrained = file.take("path.pretrain_network");
  const fs::path theirs = pretrained ? fs::path(pretrained->as_string()) : run / "models";
  if (fs::exists(run) && !locate_checkpoints(run, Prefer::last).empty()) {
    if (wanted != "latest") note(concat("warning: ", run, " has checkpoints of its own, which come before ", wanted));
  } else if (wanted != "latest") {
    add_start(words, fs::exists(wanted) || !fs::exists(theirs / wanted) ? fs::path(wanted) : theirs / wanted);
  } else if (!far_weights_in(run).empty()) {
    add_start(words, run);
  } else if (pretrained) {
    add_start(words, theirs);
  }
  return words;
}

}  // namespace kinema::trainers
