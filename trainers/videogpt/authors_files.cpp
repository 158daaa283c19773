#include "trainers/videogpt/authors_files.h"

#include <cmath>

#include "engine/io/torch_file.h"
#include "engine/io/weights.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "trainers/core/log.h"
#include "trainers/interop/key_table.h"
#include "trainers/interop/lightning.h"
#include "trainers/interop/lookup.h"
#include "trainers/videogpt/prior_recipe.h"
#include "trainers/videogpt/vqvae_recipe.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;
using io::Object;

const KeyTable kVqvaeFields{"num_hiddens",    "num_residual_hiddens", "embedding_dim", "n_codebooks",
                            "codes_per_book", "commitment_cost",      "decay",         "attn_n_heads",
                            "use_attn",       "num_residual_layers",  "downsample"};
const KeyTable kPriorFields{"out_features", "proj_dim", "n_head",     "n_layer",
                            "ff_mult",      "dropout",  "checkpoint", "attn_type"};
const KeyTable kCondFields{"n_cond_frames", "class_cond"};
const KeyTable kResnetFields{"resnet_dim", "resnet_depth", "resnet_output_shape", "width_multiplier"};
const KeyTable kDataFields{"dataset", "resolution", "n_frames"};

/// Our exports keep here what the authors' files have no place for. Their code ignores it.
constexpr const char *kOwnSettings = "kinema_settings", *kOwnSplit = "kinema_split";

const KeyTable kSiblingVqvaeFields{{"n_hiddens", "num_hiddens"},
                                   {"n_res_layers", "num_residual_layers"},
                                   "embedding_dim",
                                   {"n_codes", "codes_per_book"},
                                   "downsample"};
const KeyTable kSiblingPriorFields{
    {"hidden_dim", "out_features"}, {"heads", "n_head"}, {"layers", "n_layer"}, "dropout", "attn_type", "attn_dropout"};
const KeyTable kSiblingClip{{"sequence_length", "data.n_frames"}, {"resolution", "data.resolution"}};
const KeyTable kSiblingRun{{"max_steps", "train.steps"}, {"batch_size", "train.batch_size"}};

/// The names by which PyTorch's optimiser numbers its state.
std::vector<std::string> trained_names(const StateDict& weights) {
  std::vector<std::string> names = parameter_names(weights);
  std::erase_if(names, [](const std::string& name) { return name.starts_with("codebook."); });
  return names;
}

class Importer {
 public:
  explicit Importer(const fs::path& path) : file_(io::read_torch(path)) {
    result_.source = path;
    result_.parts["optimizer"] = {};
    require(file_.is_mapping() && file_.contains("state_dict") &&
                (file_.contains("hp") || file_.contains("hyper_parameters")),
            path, " is not a VideoGPT checkpoint: expected a dictionary with state_dict, and hp or hyper_parameters");
    file_.contains("hp") ? read_paper() : read_sibling();
    const Assignment* decay = find_assignment(result_.settings, "optimizer.weight_decay");
    require(decay == nullptr || decay->value.as_double() == 0, path,
            ": Adam with weight decay is not something that these trainers wrote");
    if (result_.recipe == "vqvae") set("model.reset_on_restart", false);
    set_all(settings_in(file_.find(kOwnSettings).value_or(Object::dict()), path));
    if (const auto split = file_.find(kOwnSplit)) result_.split = split->as_string();
  }

  Checkpoint take() { return std::move(result_); }

 private:
  void set(std::string key, Object value) {
    result_.settings.push_back({std::move(key), std::move(value), result_.source});
  }
  void set_all(const Assignments& more) { append(result_.settings, more); }
  Assignments fields(const Object& from, const char* table, const KeyTable& keys) const {
    return keys.in(table).read(from, result_.source);
  }
  void copy(const Object& from, const char* table, const KeyTable& keys) { set_all(fields(from, table, keys)); }

  /// The stored path is relative to wherever the script ran.
  std::string find_vqvae(const fs::path& stored) const {
    if (const fs::path found = find_above(stored, result_.source); fs::exists(found)) return found;
    const fs::path beside = result_.source.parent_path() / stored.filename();
    return fs::exists(beside) && !fs::equivalent(beside, result_.source) ? beside : stored;
  }

  void read_paper() {
    const Object hp = file_["hp"];
    const StateDict& weights = result_.parts["model"] = io::weights_of(file_["state_dict"]);
    result_.step = result_.best_step = file_["iteration"].as_int();
    if (const double best = file_["best_loss"].as_double(); std::isfinite(best)) result_.best_loss = best;
    copy(file_["dset_configs"], "data", kDataFields);
    if (const auto optimizer = file_.find("optimizer"))
      read_adam(result_, "optimizer", *optimizer, trained_names(weights));
    if (hp["model_cls"].as_string() == "VQVAE") {
      result_.recipe = "vqvae";
      return copy(hp, "model", kVqvaeFields);
    }

    result_.recipe = "videogpt";
    copy(hp, "model", kPriorFields);
    for (const auto& [name, value] : hp["attn_kwargs"].items()) set("model." + name.as_string(), value);
    copy(file_["cond_hp"], "cond", kCondFields);
    copy(file_["cond_hp"]["cond_init_configs"], "cond", kResnetFields);
    if (weights.contains("norm.w.weight")) set("cond.n_classes", weights.at("norm.w.weight").size(1));
    set("vqvae.checkpoint", find_vqvae(file_["vqvae_ckpt"].as_string()));
    set("vqvae.tf32", true);
    if (const auto scheduler = file_.find("scheduler")) set("train.steps", (*scheduler)["T_max"]);
    if (const auto seen = file_.find("n_obs"); seen && result_.step > 0)
      set("train.batch_size", seen->as_int() / result_.step);
    if (const auto scaler = file_.find("scaler"); scaler && scaler->size() > 0) {
      set("train.precision", "fp16");
      result_.parts["loss_scale"] = {{"scale", full({}, (*scaler)["scale"].as_double())},
                                     {"good_steps", full({}, (*scaler)["_growth_tracker"].as_double(), DType::i64)}};
    }
  }

  /// A prior's file does not give its VQ-VAE's fields, so they are read off the tensors.
  static Object embedded_vqvae_fields(const Object& state, const Dims& clip) {
    Object downsample = Object::list();
    for (int axis = 0; axis < 3; ++axis) {
      downsample.append(clip[axis] /
                        std::max<int64_t>(state[concat("attn_stack.pos_embd.emb.d_", axis)].as_tensor().size(0), 1));
    }
    const StateDict blocks = state.as_state_dict().under("vqvae.encoder.res_stack.");
    const Tensor codes = state["vqvae.codebook.embeddings"].as_tensor();
    return Object::dict({{"n_hiddens", state["vqvae.encoder.conv_last.conv.weight"].as_tensor().size(0)},
                         {"n_res_layers", count_layers(blocks, "") - 1},  // the last is a batch norm
                         {"n_codes", codes.size(0)},
                         {"embedding_dim", codes.size(1)},
                         {"downsample", downsample}});
  }

  void read_sibling() {
    const Object hyper = file_["hyper_parameters"], args = hyper.find("args").value_or(hyper),
                 state = Object(io::weights_of(file_["state_dict"])).from(file_["state_dict"].where());
    const Dims clip{args["sequence_length"].as_int(), args["resolution"].as_int(), args["resolution"].as_int()};

    set_all(kSiblingClip.read(args, result_.source));
    for (const auto& [name, tensor] : state.as_state_dict()) {
      if (name.starts_with("vqvae.")) {
        result_.parts["vqvae"].set(name.substr(6), tensor);
      } else if (!name.ends_with(".attn.attn.mask")) {
        result_.parts["model"].set(name, tensor);
      }
    }

    const bool is_prior = result_.parts.contains("vqvae");
    result_.recipe = is_prior ? "videogpt" : "vqvae";
    if (is_prior) {
      set_all(from_sibling_prior(fields(args, "model", kSiblingPriorFields)));
      set_all(from_sibling_vqvae(fields(embedded_vqvae_fields(state, clip), "vqvae", kSiblingVqvaeFields), "vqvae"));
      copy(args, "cond", kCondFields);
      if (args["class_cond"].as_bool()) set("cond.n_classes", args["class_cond_dim"]);
      if (const auto stem = state.find("resnet.stem.0.weight")) {
        set("cond.width_multiplier", static_cast<double>(stem->as_tensor().size(0)) / 64);
        set("cond.resnet_dim", 3 * state["cond_pos_embd.emb.d_0"].as_tensor().size(1));
      }
    } else {
      set_all(from_sibling_vqvae(fields(args, "model", kSiblingVqvaeFields), "model"));
    }
    for (const Assignment& length : kSiblingRun.read_present(args, result_.source)) {
      if (length.value.as_int() > 0) set_all({length});
    }
    // A prior's optimiser is also given its VQ-VAE's parameters, which come first.
    std::vector<std::string> names = trained_names(result_.parts["model"]);
    if (is_prior) names.insert(names.begin(), trained_names(result_.part("vqvae")).size(), "");
    read_lightning_state(result_, file_, names);
  }

  Object file_;
  Checkpoint result_;
};

class Exporter {
 public:
  Exporter(const Recipe& recipe, const Checkpoint& checkpoint) : recipe_(recipe), checkpoint_(checkpoint) {
    require(value("data.width").as_int() == 0 || value("data.width") == value("data.resolution"),
            "the authors' code takes only square clips, and data.width is set. Export a .safetensors file");
  }

  /// Without the optimiser's state unless the VQ-VAE is what was trained.
  Object vqvae(const videogpt::VqvaeConfig& config, const std::string& table) const {
    const StateDict weights = recipe_.networks.at(table).state_dict();
    const bool trained = table == "model";
    if (config.variant == videogpt::Variant::sibling) {
      require(config.use_attn && config.attn_n_heads == 2 && config.num_residual_hiddens == config.num_hiddens / 2,
              "the sibling's code has attention with 2 heads and num_residual_hiddens = num_hiddens / 2, so it cannot "
              "load this VQ-VAE");
      return lightning(sibling_args(table, kSiblingVqvaeFields), weights,
                       trained ? std::optional(optimizer(0)) : std::nullopt);
    }
    Object file = paper(
        fields(table, kVqvaeFields).set("input_shape", tuple(config.input_shape)).set("model_cls", "VQVAE"), weights);
    return trained ? file.set("optimizer", optimizer(0)) : file.set("iteration", 0).set("best_loss", INFINITY);
  }

  Object prior(const videogpt::VqvaeConfig& first_stage, const fs::path& vqvae_file) const {
    const bool sparse = value("model.attn_type") == Object("sparse"),
               is_sibling = value("model.variant") == Object("sibling");
    require(is_sibling == (first_stage.variant == videogpt::Variant::sibling),
            "neither of the authors' code bases loads a prior of one variant on a VQ-VAE of the other");
    if (is_sibling) return sibling_prior(first_stage, vqvae_file, sparse);

    Object hp = fields("model", kPriorFields);
    hp.set("attn_kwargs",
           sparse ? fields("model", {"attn_dropout", "block", "num_local_blocks"}) : fields("model", {"attn_dropout"}));
    hp.set("shape", tuple(first_stage.code_shape()))
        .set("in_features", first_stage.embedding_dim)
        .set("n_vocab", first_stage.codes_per_book);
    // Their code multiplies channel counts by it, so it has to be an int.
    const double multiplier = value("cond.width_multiplier").as_double();
    require(multiplier == std::floor(multiplier) || value("cond.n_cond_frames") == Object(0),
            "the authors' code takes only a whole cond.width_multiplier, and this prior's is ", multiplier);
    const Object resnet = fields("cond", kResnetFields)
                              .set("width_multiplier", std::lround(std::ceil(multiplier)))
                              .set("type", "enc_attn")
                              .set("model", "resnet_v1");
    Object scaler = Object::dict();
    if (checkpoint_.parts.contains("loss_scale")) {
      const StateDict& own = checkpoint_.part("loss_scale");
      scaler = Object::dict({{"scale", own.at("scale").item()},
                             {"growth_factor", 2.0},
                             {"backoff_factor", 0.5},
                             {"growth_interval", 2000},
                             {"_growth_tracker", Object(own.at("good_steps")).as_int()}});
    }
    return paper(hp.set("model_cls", "ImageGPT"), recipe_.model().state_dict())
        .set("optimizer", optimizer(0))
        .set("scheduler", scheduler_state_dict(recipe_.loop.lr, lr_factor(), checkpoint_.step)
                              .set("T_max", recipe_.loop.full_schedule().total_steps)
                              .set("eta_min", 0.0))
        .set("scaler", scaler)
        .set("n_obs", checkpoint_.step * recipe_.loop.batch_size)
        .set("cond_hp", fields("cond", kCondFields).set("cond_init_configs", resnet))
        .set("vqvae_ckpt", vqvae_file.string());
  }

  Object with_setting(Object file, const char* key) const {
    return with_split(file.set(kOwnSettings, Object::dict({{key, value(key)}})));
  }

  Object with_split(Object file) const {
    return checkpoint_.split.empty() ? file : file.set(kOwnSplit, checkpoint_.split);
  }

 private:
  static Object tuple(const Dims& dims) { return Object::tuple({dims.begin(), dims.end()}); }

  Object value(const std::string& key) const { return recipe_.settings.value(key); }
  Object fields(const std::string& table, const KeyTable& keys) const { return keys.in(table).write(recipe_.settings); }

  double lr_factor() const { return recipe_.loop.lr_factor(checkpoint_.step); }

  Object optimizer(int64_t frozen_first) const {
    std::vector<std::string> names(frozen_first);
    for (const auto& [name, parameter] : recipe_.model().trained()) names.push_back(name);
    OptimizerConfig adam = recipe_.loop;
    adam.weight_decay = 0;  // their Adam would take it for an L2 penalty
    return adam_state_dict(checkpoint_.part("optimizer"), names, adam, lr_factor());
  }

  Object paper(const Object& hp, const StateDict& weights) const {
    return Object::dict({{"epoch", 0},
                         {"iteration", checkpoint_.step},
                         {"state_dict", weights},
                         {"best_loss", checkpoint_.best_loss.value_or(INFINITY)},
                         {"dset_configs", fields("data", kDataFields)},
                         {"hp", hp}});
  }

  Object sibling_args(const std::string& table, const KeyTable& keys) const {
    return kSiblingRun.write(recipe_.settings, kSiblingClip.write(recipe_.settings, fields(table, keys)));
  }

  Object lightning(const Object& args, const StateDict& weights, const std::optional<Object>& adam) const {
    return lightning_checkpoint("1.1.4", checkpoint_.step, weights, adam)
        .set("hparams_name", "kwargs")
        .set("hyper_parameters", Object::dict({{"args", Object::instance("argparse.Namespace", {}, args)}}));
  }

  Object sibling_prior(const videogpt::VqvaeConfig& first_stage, const fs::path& vqvae_file, bool sparse) const {
    require(value("model.ff_mult") == Object(4) && value("model.block") == Object(32) &&
                value("model.num_local_blocks") == Object(4),
            "the sibling's code has ff_mult = 4, block = 32 and num_local_blocks = 4, so it cannot load this prior");
    require(value("cond.n_cond_frames") == Object(0) ||
                (value("cond.resnet_depth") == Object(34) && value("cond.resnet_dim") == Object(240) &&
                 value("cond.width_multiplier") == Object(1.0)),
            "the sibling's code has resnet_depth = 34, resnet_dim = 240 and width_multiplier = 1, so it cannot load "
            "this prior");
    const StateDict frozen = recipe_.networks.at("vqvae").state_dict();
    StateDict weights;
    weights.merge(frozen, "vqvae.");
    weights.merge(recipe_.model().state_dict());
    if (!sparse) {
      const Tensor positions = arange(first_stage.code_shape().product()),
                   causal = (positions <= positions.unsqueeze(1)).to(DType::f32);
      for (int64_t i = 0; i < value("model.n_layer").as_int(); ++i)
        weights.set(concat("attn_stack.attn_nets.", i, ".attn.attn.mask"), causal);
    }
    Object args = kCondFields.in("cond").write(recipe_.settings, sibling_args("model", kSiblingPriorFields));
    args.set("vqvae", vqvae_file.string());
    args.set("class_cond_dim", value("cond.class_cond").as_bool() ? value("cond.n_classes") : Object());
    return lightning(args, weights, optimizer(std::ssize(trained_names(frozen))));
  }

  const Recipe& recipe_;
  const Checkpoint& checkpoint_;
};

Checkpoint read_checkpoint(const fs::path& file) { return Importer(file).take(); }

}  // namespace

Assignments from_sibling_vqvae(const Assignments& fields, const std::string& table) {
  Assignments settings = kSiblingVqvaeFields.renamed(fields, table + ".");
  const Assignment* width = find_assignment(settings, table + ".num_hiddens");
  require(width != nullptr, "the sibling's VQ-VAE needs ", table, ".n_hiddens");
  const Assignments fixed{{table + ".variant", "sibling", width->origin},
                          {table + ".num_residual_hiddens", width->value.as_int() / 2, width->origin}};
  settings.insert(settings.begin(), fixed.begin(), fixed.end());
  return settings;
}

Assignments from_sibling_prior(const Assignments& fields) {
  Assignments settings = kSiblingPriorFields.renamed(fields, "model.");
  settings.insert(settings.begin(),
                  {{"model.variant", "sibling", "the sibling's code"}, {"cond.resnet_dim", 240, "the sibling's code"}});
  return settings;
}

Format vqvae_format(const VqvaeRecipe& recipe) {
  const auto write = [&](const Checkpoint& checkpoint, const fs::path& file) {
    const Exporter exporter(recipe, checkpoint);
    io::write_torch(file,
                    exporter.with_setting(exporter.vqvae(recipe.vqvae().config(), "model"), "model.reset_on_restart"));
  };
  return {.read = read_checkpoint, .write = write};
}

Format prior_format(const PriorRecipe& recipe) {
  const auto write = [&](const Checkpoint& checkpoint, const fs::path& file) {
    const fs::path vqvae_file = fs::absolute(file).parent_path() / concat("vqvae-", file.filename());
    const Exporter exporter(recipe, checkpoint);
    const Object prior = exporter.prior(recipe.vqvae().config(), vqvae_file);
    io::write_torch(vqvae_file, exporter.with_split(exporter.vqvae(recipe.vqvae().config(), "vqvae")));
    io::write_torch(file, exporter.with_setting(prior, "frozen.digests"));
    note(concat("its VQ-VAE is ", vqvae_file));
  };
  return {.read = read_checkpoint, .write = write};
}

}  // namespace kinema::trainers
