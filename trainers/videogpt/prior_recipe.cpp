#include "trainers/videogpt/prior_recipe.h"

#include <cmath>

#include "data/loader.h"
#include "engine/core/policy.h"
#include "engine/core/random.h"
#include "engine/ops/finite.h"
#include "engine/ops/ops.h"
#include "models/metrics/frechet.h"
#include "models/videogpt/count_baseline.h"
#include "trainers/core/log.h"
#include "trainers/core/prerequisites.h"
#include "trainers/core/train.h"
#include "trainers/videogpt/authors_files.h"
#include "trainers/videogpt/code_cache.h"
#include "trainers/videogpt/vqvae_recipe.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

/// Clips sampled at once, which bounds the cache.
constexpr int64_t kSamplingGroup = 32;

}  // namespace

PriorRecipe::PriorRecipe() : VideoRecipe("videogpt") {
  format = prior_format(*this);
  functions["sample"] = {
      {{.name = "video", .optional = true}, {.name = "label", .kind = Function::Input::indices, .optional = true}},
      [this](const StateDict& given) { return sample_given(given); }};
  loop.steps = 200000;
  loop.schedule.shape = optim::Schedule::Shape::cosine;

  Settings& s = settings;
  s.add_choice("model.variant", config_.variant, {"paper", "sibling"}, "which of the authors' two code bases");
  s.add("model.out_features", config_.out_features, "the transformer's width").at_least(1);
  s.add("model.n_layer", config_.n_layer, "the transformer's layers").at_least(1).below(4096);
  s.add("model.n_head", config_.n_head, "attention heads").at_least(1);
  s.add("model.proj_dim", config_.proj_dim, "the size of a head; the sibling's is out_features / n_head").at_least(1);
  s.add("model.ff_mult", config_.ff_mult, "the feed-forward layers' width over the transformer's").at_least(1);
  s.add("model.dropout", config_.dropout, "the probability of dropout on each residual branch").at_least(0).below(1);
  s.add("model.checkpoint", config_.checkpoint, "recompute activations in backward, to save memory");
  s.add_choice("model.attn_type", config_.attn_type, {"sparse", "full"},
               "the pattern of self-attention; weights that were trained with one do not suit the other");
  s.add("model.attn_dropout", config_.attn_dropout, "the probability of dropout on the weights of full attention")
      .at_least(0)
      .below(1);
  s.add("model.block", config_.block, "tokens in a block of sparse attention").at_least(1);
  s.add("model.num_local_blocks", config_.num_local_blocks, "earlier blocks that each block sees").at_least(0);

  s.add("cond.n_cond_frames", config_.n_cond_frames, "the first frames of a clip that the prior is given").at_least(0);
  s.add("cond.resnet_depth", config_.frame_encoder.resnet_depth,
        "the depth of the ResNet that encodes the given frames: 18 or 34");
  s.add("cond.resnet_dim", config_.frame_encoder.resnet_dim, "the width of the ResNet's output").at_least(1);
  s.add("cond.resnet_output_shape", config_.frame_encoder.resnet_output_shape,
        "the grid of the ResNet's output; the sibling's follows from the clip")
      .length(3)
      .at_least(1);
  s.add("cond.width_multiplier", config_.frame_encoder.width_multiplier,
        "the ResNet's first layer has 64 times this many channels")
      .above(0);
  s.add("cond.class_cond", class_cond_, "condition on the class");
  s.add("cond.n_classes", n_classes_, "the number of classes; 0: as many as the data has").at_least(0);

  s.add("vqvae.checkpoint", vqvae_checkpoint_, "the trained first stage, which sets the rest of this table");
  s.add("vqvae.train_from", vqvae_recipe_,
        "without vqvae.checkpoint, a configuration from which to train the VQ-VAE first");
  s.add("vqvae.fp32", vqvae_in_fp32_, "encode in fp32, whatever train.precision is");
  s.add("vqvae.tf32", vqvae_in_tf32_,
        "with vqvae.fp32 in a 16-bit step, a GPU encodes with TF32 convolutions, as PyTorch does");
  s.add("vqvae.cache_codes", caches_codes_, "in training, encode each clip once, unless clips are augmented");
  declare_vqvae(s, "vqvae", vqvae_config_);

  s.add("sample.temperature", temperature_, "the logits are divided by this before a code is sampled").above(0);
  s.add("sample.top_k", truncation_.top_k, "draw only from so many of the likeliest codes; 0: from all").at_least(0);
  s.add("sample.top_p", truncation_.top_p,
        "draw only from the fewest likeliest codes that have this share of the probability")
      .above(0);
  s.add("sample.label", sample_label_, "the class to sample; -1: a mix").at_least(-1);
  s.add("fvd.trials", fvd_trials_, "how often FVD is measured, each time with other clips and random numbers")
      .at_least(1);
  s.add("eval.baseline_epochs", baseline_epochs_,
        "`eval` also fits a table of counts on this many epochs, and scores it")
      .at_least(0);
}

PriorRecipe::~PriorRecipe() = default;

void PriorRecipe::adopt(const Settings& first_stage, const std::string& source) {
  const auto take = [&](const std::string& key, const io::Object& value) { settings.apply({{key, value, source}}); };
  const auto clash = [&](const std::string& key, const io::Object& value) {
    return concat(key, " is ", to_toml(settings.value(key)), " (", settings.origin(key), "), but ", source, " has ",
                  to_toml(value));
  };
  for (const auto& [key, value, origin, folder, set_by] : first_stage.values()) {
    if (key.starts_with("model.")) {
      const std::string own = "vqvae" + key.substr(key.find('.'));
      if (settings.is_set(own) && settings.value(own) != value) note(clash(own, value) + ", which is used");
      take(own, value);
    } else if (key == "data.frame_interval") {
      if (!settings.is_set(key)) take(key, value);
    } else if (key == "data.resolution" || key == "data.width" || key == "data.n_frames") {
      require(!settings.is_set(key) || settings.value(key) == value, clash(key, value),
              ". Set it to that, or use another VQ-VAE");
      take(key, value);
    }
  }
  // Unless told otherwise, the prior learns from the same videos, and holds the same ones out.
  if (!settings.is_set("data.path") && !settings.is_set("data.generate") && !settings.is_set("data.dataset")) {
    for (const char* key : {"data.path", "data.generate", "data.dataset"}) take(key, first_stage.value(key));
  }
  if (!settings.is_set("data.held_out") && settings.value("data.path") == first_stage.value("data.path")) {
    take("data.held_out", first_stage.value("data.held_out"));
  }
}

Assignments PriorRecipe::first_stage_settings() const {
  Assignments shared = read_toml(vqvae_recipe_);
  for (const Assignment& a : settings.values()) {
    const bool passes = a.key.starts_with("data.") || a.key.starts_with("machine.") || a.key == "train.seed";
    if (passes && settings.is_set(a.key)) shared.push_back(a);
  }
  return shared;
}

void PriorRecipe::prepare_run(const Setup& setup) {
  if (!trains_first_stage() || (setup.checkpoint != nullptr && setup.checkpoint->parts.contains("vqvae"))) return;
  VqvaeRecipe first_stage;
  vqvae_checkpoint_ = fs::absolute(setup.folder / "vqvae");
  train(first_stage, {.settings = first_stage_settings(), .folder = [&] { return vqvae_checkpoint_; }, .resume = true});
}

std::optional<StateDict> PriorRecipe::find_vqvae(const Setup& setup) {
  if (const Checkpoint* own = setup.checkpoint; own != nullptr && own->parts.contains("vqvae")) {
    if (loop.frozen_digests.empty()) tie_frozen("vqvae", own->part("vqvae"), own->source);
    const Assignment* stored = find_assignment(own->settings, "vqvae.checkpoint");
    if (vqvae_checkpoint_.empty() || (stored != nullptr && stored->value == settings.value("vqvae.checkpoint")))
      return own->part("vqvae");
  }
  VqvaeRecipe first_stage;
  if (trains_first_stage() && setup.synthetic) {
    first_stage.settings.apply(first_stage_settings());
    adopt(first_stage.settings, vqvae_recipe_);
  }
  if (vqvae_checkpoint_.empty()) {
    require(setup.synthetic,
            "the prior needs a trained VQ-VAE. Pass --vqvae_ckpt RUN, with a run or checkpoint of kinema-vqvae");
    return std::nullopt;
  }
  require(fs::exists(vqvae_checkpoint_), "the VQ-VAE ", vqvae_checkpoint_, " (", settings.origin("vqvae.checkpoint"),
          ") does not exist. Say where it is with --vqvae_ckpt");
  const Checkpoint checkpoint = first_stage.open_checkpoint(vqvae_checkpoint_, Prefer::best);
  first_stage.settings.apply(checkpoint.settings);
  adopt(first_stage.settings, concat("the VQ-VAE ", checkpoint.source));
  // What the first stage held out stays so, whatever has been added to the data since.
  if (holdout.record().empty()) holdout.recall(checkpoint.split);
  tie_frozen("vqvae", checkpoint.weights(), checkpoint.source);
  return checkpoint.weights();
}

nn::Weights PriorRecipe::build_vqvae(const Setup& setup) {
  const std::optional<StateDict> weights = find_vqvae(setup);
  vqvae_config_.input_shape = clip_shape();
  nn::Weights frozen({.device = setup.device, .frozen = true});
  vqvae_.emplace(frozen.root(), vqvae_config_);
  if (weights) frozen.load(*weights, concat("the VQ-VAE ", vqvae_checkpoint_));
  return frozen;
}

std::vector<Prerequisite> PriorRecipe::prerequisites() {
  std::vector<Prerequisite> all = VideoRecipe::prerequisites();
  if (trains_first_stage()) return all;
  all.push_back({"the VQ-VAE",
                 {by_hand(vqvae_checkpoint_, "train it with kinema-vqvae, and pass its run as --vqvae_ckpt")},
                 [this] { build_vqvae({.device = Device::meta(), .synthetic = true}); }});
  return all;
}

void PriorRecipe::build(const Setup& setup) {
  const bool goes_on = setup.checkpoint != nullptr && setup.checkpoint->step > 0;
  if (goes_on && !settings.is_set("vqvae.tf32")) vqvae_in_tf32_ = false;  // a run from before that key
  const nn::Weights frozen = build_vqvae(setup);
  prepare(setup);
  const Dims clip = clip_shape();

  if (class_cond_ && n_classes_ == 0) {
    require(!setup.synthetic || !settings.value("data.path").as_string().empty(),
            "cond.class_cond needs cond.n_classes when there is no data to count them in");
    n_classes_ = videos(data::Split::train)->n_classes();
    require(n_classes_ > 0, "cond.class_cond needs labelled data, and there are no classes in ",
            videos(data::Split::train)->describe());
  }
  config_.n_classes = class_cond_ ? n_classes_ : 0;
  require(sample_label_ < config_.n_classes, "sample.label is ", sample_label_, ", but the prior has ",
          config_.n_classes, " classes");
  if (config_.variant == videogpt::Variant::sibling) {
    config_.proj_dim = std::max<int64_t>(config_.out_features / config_.n_head, 1);
    if (config_.n_cond_frames > 0)
      config_.frame_encoder.resnet_output_shape = {config_.n_cond_frames, clip[1] / 4, clip[2] / 4};
  }
  networks.emplace("vqvae", frozen);
  networks.emplace("model", nn::Weights({setup.device, loop.seed}));
  prior_.emplace(model().root(), config_, *vqvae_);
  trains_ = setup.trains && !setup.synthetic;
  if (!setup.trains) return;
  // A step cannot stop to say why its loss is not finite.
  without_training(*this, Precision::fp32, [&] { encode(random_batch(1).at("video")); });
}

std::shared_ptr<const data::Dataset> PriorRecipe::dataset(data::Split split) {
  auto clips = videos(split);
  require(!class_cond_ || clips->n_classes() == n_classes_, "the prior has ", n_classes_, " classes, and the data ",
          clips->n_classes() > n_classes_ ? concat("adds ", clips->class_names().back()) : concat(clips->n_classes()),
          ": ", clips->describe());
  if (split == data::Split::train && trains_ && caches_codes_ && !clips->augments() && !code_cache_) {
    code_cache_ = std::make_unique<CodeCache>(vqvae(), networks.at("vqvae"), loop.disk_cache());
  }
  return clips;
}

StateDict PriorRecipe::to_device(const StateDict& batch) const {
  StateDict moved = VideoRecipe::to_device(batch);
  if (!code_cache_) return moved;
  // A step sets its precision only after this, and a validation before.
  const PrecisionScope of_the_step(model().training() ? loop.precision_on(model().device()) : current_precision());
  const PrecisionScope scope(encoding_precision());
  if (const Tensor codes = code_cache_->codes_of(batch.at("video"), moved.at("video")); codes.defined())
    moved.set("encodings", VideoRecipe::to_device({{"codes", codes.to(DType::i64)}}).at("codes"));
  return moved;
}

StateDict PriorRecipe::random_batch(int64_t size) const {
  StateDict batch = VideoRecipe::random_batch(size);
  if (class_cond_) batch.set("label", (random_uniform("label", {size}) * n_classes_).to(DType::i64));
  return batch;
}

Precision PriorRecipe::encoding_precision() const {
  if (!vqvae_in_fp32_ || dtype_of(current_precision()) == DType::f32) return without_fp8(current_precision());
  return vqvae_in_tf32_ && !has_cpu_policy(model().device()) ? Precision::tf32_conv : Precision::fp32;
}

Tensor PriorRecipe::encode(const Tensor& video) const {
  const PrecisionScope scope(encoding_precision());
  return checked_codes(vqvae(), video);
}

StateDict PriorRecipe::forward(const StateDict& batch) const {
  Tensor codes = batch.find("encodings"), is_sound;
  if (!codes.defined()) {
    const PrecisionScope scope(encoding_precision());
    const Tensor latents = vqvae().latents(batch.at("video"));
    codes = vqvae().codes_of(latents);
    is_sound = are_sound(vqvae(), latents).to(DType::f32);
  }
  const Tensor logits = prior_->logits(codes, {batch.at("video"), batch.find("label")});
  const Tensor loss = cross_entropy(logits, codes);
  return {{"loss", is_sound.defined() ? loss / is_sound : loss}, {"encodings", codes}, {"logits", logits}};
}

void PriorRecipe::require_takes(const std::string& condition) const {
  const bool is_video = condition == "video";
  require(is_video ? config_.n_cond_frames > 0 : class_cond_, "this prior would ignore a ", condition,
          ", since it was trained without ", is_video ? "cond.n_cond_frames" : "cond.class_cond");
}

StateDict PriorRecipe::generate(int64_t count, const StateDict& given, bool keep_logits) const {
  const auto [codes, logits] =
      prior_->sample(count, {given.find("video"), given.find("label")}, temperature_, keep_logits, truncation_);
  require<NotFinite>(sum((codes < 0).to(DType::f32)).item() == 0, "the prior has diverged: its logits are not finite");
  StateDict results{{"encodings", codes}, {"samples", clamp(checked_clips(vqvae(), codes) + 0.5, 0, 1)}};
  if (keep_logits) results.set("logits", logits);
  return results;
}

StateDict PriorRecipe::sample_given(StateDict given) const {
  for (const auto& [condition, value] : given) require_takes(condition);
  if (sample_label_ >= 0 && !given.contains("label")) {
    require(sample_label_ < config_.n_classes, "sample.label is ", sample_label_, ", but the prior has ",
            config_.n_classes, " classes");
    given.set("label", full({sample_count()}, static_cast<double>(sample_label_), DType::i64, model().device()));
  }
  const StateDict made = generate(sample_count(), given);
  return {{"video", made.at("samples")}, {"codes", made.at("encodings")}};
}

Tensor PriorRecipe::generate_all(const StateDict& given) const {
  return in_groups(*this, given, kSamplingGroup, [&](const StateDict& group) {
    const PrecisionScope scope(loop.sampling_precision_on(model().device()));
    return generate(group.begin()->second.size(0), group).at("samples");
  });
}

int64_t PriorRecipe::generate_like(const StateDict& batch) {
  return generate(batch.at("video").size(0), batch).at("encodings").numel();
}

fs::path PriorRecipe::sample(const SampleRequest& request) {
  if (continuation_.is_asked()) return continue_video(request);
  // Only given frames need the data: without them the classes simply take turns.
  if (request.split == data::Split::all) require_takes("video");
  const bool shows_originals = request.events != nullptr && config_.n_cond_frames > 0;
  const int64_t count = begin_sampling(request, shows_originals);
  std::vector<int64_t> labels(count);
  for (int64_t i = 0; i < count; ++i)
    labels[i] = sample_label_ >= 0 ? sample_label_ : i % std::max<int64_t>(config_.n_classes, 1);
  StateDict given = config_.n_cond_frames > 0 ? pick_clips(request.split, count, loop.seed) : StateDict();
  if (given.empty() || sample_label_ >= 0) given.set("label", from_vector(labels));
  return show(request, "samples", generate_all(given), shows_originals ? given.at("video") + 0.5 : Tensor());
}

Metrics PriorRecipe::score_fvd(data::Split split) {
  const int64_t count = fvd_count(split);
  std::vector<double> to_real, to_reconstructed;
  for (int64_t trial = 0; trial < fvd_trials_; ++trial) {
    const StateDict clips = pick_clips(split, count, loop.seed + trial);
    const Tensor reconstructed = in_groups(*this, clips, loop.batch_size, [&](const StateDict& group) {
      return checked_clips(vqvae(), encode(group.at("video"))) + 0.5;
    });
    const Tensor features = fvd_features(generate_all(clips));
    to_real.push_back(frechet_distance(features, fvd_features(clips.at("video") + 0.5)));
    to_reconstructed.push_back(frechet_distance(features, fvd_features(reconstructed)));
    note(concat("trial ", trial + 1, " of ", fvd_trials_, ": ",
                format_metrics({{"fvd", to_real.back()}, {"fvd_star", to_reconstructed.back()}})));
  }
  Metrics metrics;
  for (const auto& [key, trials] :
       {std::pair("fvd", from_vector(to_real)), std::pair("fvd_star", from_vector(to_reconstructed))}) {
    metrics.emplace_back(key, mean(trials).item());
    metrics.emplace_back(concat(key, "_std"), sqrt(mean(pow(trials - mean(trials), 2))).item());
  }
  return metrics;
}

videogpt::TransitionCounts PriorRecipe::count_codes(data::Split split, int64_t epochs) {
  videogpt::TransitionCounts counts(vqvae_config_.n_codebooks, vqvae_config_.codes_per_book);
  data::Loader loader(dataset(split), {.batch_size = loop.batch_size, .seed = static_cast<uint64_t>(loop.seed)});
  // Neighbouring clips overlap, so those that tune the smoothing are one stretch of the data.
  const int64_t first_tuning = dataset(split)->size() * 9 / 10;
  for (int64_t i = 0; i < epochs * loader.batches_per_epoch(); ++i) {
    const data::Batch batch = *loader.next();
    const Tensor codes = encode(batch.tensors.at("video").to(model().device())).to(Device::cpu());
    for (int64_t j = 0; j < batch.size(); ++j) counts.add(codes[j].unsqueeze(0), batch.items[j] >= first_tuning);
  }
  return counts;
}

void PriorRecipe::fit_baselines(const std::function<Recipe&()>& run) {
  if (baseline_epochs_ > 0)
    training_counts_ = std::make_unique<videogpt::TransitionCounts>(
        dynamic_cast<PriorRecipe&>(run()).count_codes(data::Split::train, baseline_epochs_));
}

Metrics PriorRecipe::score(data::Split split) {
  Metrics metrics = wants_fvd() ? score_fvd(split) : Metrics();
  if (training_counts_)
    metrics.emplace_back("count_baseline_loss",
                         training_counts_->loss_on(count_codes(split, 1), training_counts_->tuned_strength()));
  return metrics;
}

}  // namespace kinema::trainers
