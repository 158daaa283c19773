#include "trainers/dcae/frozen.h"

#include <cmath>

#include "data/pixels.h"
#include "engine/autograd/autograd.h"
#include "engine/core/random.h"
#include "engine/io/checksum.h"
#include "engine/io/file.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "trainers/core/adaptation.h"
#include "trainers/core/continuation.h"
#include "trainers/core/job.h"
#include "trainers/core/log.h"
#include "trainers/core/prerequisites.h"
#include "trainers/core/provenance.h"
#include "trainers/core/train.h"
#include "trainers/dcae/model_keys.h"
#include "trainers/dcae/recipe.h"

namespace kinema::trainers {

namespace fs = std::filesystem;

FrozenAutoencoder::FrozenAutoencoder(Recipe& recipe, FrameSource& frames) : recipe_(recipe), frames_(frames) {
  Settings& s = recipe.settings;
  s.add("vae.checkpoint", checkpoint_, "the trained DC-AE, which sets the rest of this table");
  s.add("vae.train_from", train_from_, "without vae.checkpoint, a configuration from which to train the DC-AE first");
  s.add("vae.cache_latents", caches_, "in training, encode each frame once; auto: unless clips are cropped at random");
  declare_dcae(s, config_, "vae");
  frames.allow_latents(s);
}

Assignments FrozenAutoencoder::first_stage_settings() const {
  Assignments shared = read_toml(train_from_);
  for (const Assignment& a : recipe_.settings.values()) {
    const bool is_data = a.key.starts_with("data.") || a.key.starts_with("test_data.");
    const bool is_own =
        a.key.ends_with(".n_frames") || a.key.ends_with(".frame_interval") || a.key.ends_with(".use_latent");
    const bool passes = is_data ? !is_own : a.key.starts_with("machine.") || a.key == "train.seed";
    if (passes && recipe_.settings.is_set(a.key)) shared.push_back(a);
  }
  return shared;
}

void FrozenAutoencoder::prepare_run(const Setup& setup) {
  if (!checkpoint_.empty() || train_from_.empty()) return;
  require(!frames_.gives_latents(data::Split::train),
          "vae.train_from needs frames, and data.use_latent gives latents. Set vae.checkpoint");
  DcaeRecipe first_stage;
  first_stage.frames->generated = frames_.generated;
  checkpoint_ = fs::absolute(setup.folder / "vae");
  train(first_stage, {.settings = first_stage_settings(), .folder = [&] { return checkpoint_; }, .resume = true});
}

std::optional<StateDict> FrozenAutoencoder::find_weights(const Setup& setup) {
  Settings& settings = recipe_.settings;
  if (const Checkpoint* own = setup.checkpoint; own != nullptr && own->parts.contains("vae")) {
    const Assignment* stored = find_assignment(own->settings, "vae.checkpoint");
    if (checkpoint_.empty() || (stored != nullptr && stored->value == settings.value("vae.checkpoint")))
      return own->part("vae");
  }
  DcaeRecipe first_stage;
  std::optional<StateDict> weights;
  if (!checkpoint_.empty() && (!setup.synthetic || fs::exists(checkpoint_))) {
    require(fs::exists(checkpoint_), "the DC-AE ", checkpoint_, " (", settings.origin("vae.checkpoint"),
            ") does not exist. Say where it is with --vae");
    const Checkpoint checkpoint = first_stage.open_checkpoint(checkpoint_, Prefer::best);
    first_stage.settings.apply(checkpoint.settings);
    // What the first stage held out stays so, whatever has been added to the data since.
    if (recipe_.holdout.record().empty()) recipe_.holdout.recall(checkpoint.split);
    recipe_.tie_frozen("vae", weights.emplace(checkpoint.weights()), checkpoint.source);
  } else if (!train_from_.empty()) {
    first_stage.settings.apply(first_stage_settings());
  }

  const auto take = [](Settings& to, const Settings& from, const std::string& table, const std::string& own_table) {
    for (Assignment& a : from.values()) {
      const std::string key = own_table + a.key.substr(a.key.find('.'));
      if (a.key.starts_with(table + '.') && from.is_set(a.key) && to.has(key))
        to.apply({{key, a.value, from.origin(a.key)}});
    }
  };
  take(first_stage.settings, settings, "vae", "model");
  settle_dcae(first_stage.settings, weights.value_or(StateDict()));
  take(settings, first_stage.settings, "model", "vae");
  // Unless told otherwise, the second stage learns from the same videos, at the same size.
  const auto inherit = [&](std::initializer_list<const char*> keys) {
    if (std::ranges::any_of(keys, [&](const char* key) { return settings.is_set(key); })) return;
    for (const char* key : keys) {
      if (first_stage.settings.is_set(key)) settings.apply({{key, first_stage.settings.value(key), "the DC-AE"}});
    }
  };
  inherit({"data.resolution", "data.width"});
  inherit({"data.path", "data.generate", "data.held_out", "data.type", "test_data.path"});
  return weights;
}

void FrozenAutoencoder::make(Device device, const StateDict& weights) {
  const nn::Weights frozen({.device = device, .frozen = true});
  network_.emplace(frozen.root(), config_);
  frozen.load(weights, concat("the DC-AE ", checkpoint_));
  recipe_.networks.insert_or_assign("vae", frozen);
}

void FrozenAutoencoder::build(const Setup& setup) {
  const bool is_pretrained = setup.checkpoint == nullptr && !setup.synthetic && starts_pretrained(recipe_.settings);
  if (is_pretrained && !recipe_.settings.is_set("vae.scaling_factor")) {
    const Checkpoint first =
        recipe_.open_checkpoint(recipe_.settings.value("model.pretrained").as_string(), Prefer::best);
    if (const Assignment* scale = find_assignment(first.settings, "vae.scaling_factor"))
      recipe_.settings.apply({*scale});
  }
  const bool is_scale_given = recipe_.settings.is_set("vae.scaling_factor");
  const std::optional<StateDict> weights = find_weights(setup);
  if (!recipe_.settings.is_set("data.resolution"))
    recipe_.settings.apply({{"data.resolution", 8 * config_.compression(), "the published latents, which are 8x8"}});
  if (weights) make(setup.device, *weights);
  // Weights that are trained already expect the scale that they had.
  const bool lacks_scale = !is_scale_given && config_.scaling_factor == 1;
  const bool is_trained = setup.checkpoint != nullptr || is_pretrained;
  if (lacks_scale && is_trained) {
    note(
        "warning: these weights do not say how their latents were scaled, so the DC-AE's factor of 1 is used. "
        "If they were trained with another, give it as vae.scaling_factor");
  }
  if (!setup.trains || setup.synthetic) return;
  const LoopConfig& loop = recipe_.loop;
  const bool validates_frames = loop.validation_scores || !frames_.gives_latents(data::Split::test);
  if (!frames_.gives_latents(data::Split::train) || loop.sample_every > 0 || (loop.eval_every > 0 && validates_frames))
    network();  // now, and not hours into the run

  if (lacks_scale && !is_trained) {
    const auto clips = recipe_.dataset(data::Split::train);
    const std::string scale = on_first_rank("measuring the latents", [&] { return concat(measure_scale(*clips)); });
    recipe_.settings.apply({{"vae.scaling_factor", scale, "the latents of the training data"}});
    note(concat("vae.scaling_factor is ", scale, ", which gives the latents unit variance"));
    if (weights) make(setup.device, *weights);
  }
  if (frames_.gives_latents(data::Split::train) || !caches_.value_or(!frames_.crops_at_random())) return;
  // The latents of one fixed frame show every setting, library and choice of kernel that changes a bit.
  const RandomScope draws(0, 0, setup.device);
  const Tensor probe = random_uniform("probe", {frames_.resolution(), frames_.width(), 3}).movedim(-1, 0);
  encoder_ = concat(kCommit, " on ", device_name(setup.device), ", ", io::digest(*weights), ", ",
                    io::digest(io::HostBytes(encode_alone(probe))));
  cache_.emplace(recipe_.loop.disk_cache());
}

std::vector<Prerequisite> FrozenAutoencoder::prerequisites() {
  if (checkpoint_.empty() && !train_from_.empty()) return {};
  return {{"the DC-AE",
           {by_hand(checkpoint_, "train it with kinema-dcae, and pass its run as --vae")},
           [this] { build({.device = Device::meta(), .synthetic = true}); },
           /*optional=*/frames_.gives_latents(data::Split::train)}};
}

const dcae::Autoencoder& FrozenAutoencoder::network() const {
  require(network_.has_value(), "frames need a trained DC-AE. Pass --vae RUN, with a run or checkpoint of kinema-dcae");
  return *network_;
}

double FrozenAutoencoder::measure_scale(const data::Dataset& clips) const {
  constexpr int64_t kMostClips = 32;
  const NoGrad no_grad;
  const int64_t count = std::min(kMostClips, clips.size());
  std::vector<Tensor> latents;
  for (int64_t i = 0; i < count; ++i) {
    const StateDict batch = spread_batch(clips, count, i, 1);
    latents.push_back(latents_of(batch.to(network_ ? recipe_.networks.at("vae").device() : Device::cpu())));
  }
  const Tensor all = cat(latents, 0).to(DType::f64);
  const double deviation = std::sqrt(mean(pow(all - mean(all), 2)).item());
  require(deviation > 0 && std::isfinite(deviation), "the latents' deviation is ", deviation, ". Check the DC-AE");
  return 1 / deviation;
}

Tensor FrozenAutoencoder::latents_of(const StateDict& batch) const {
  if (batch.contains("latent")) return batch.at("latent");
  const Tensor& video = batch.at("video");
  const PrecisionScope scope(without_fp8(current_precision()));
  return network().encode(2 * video.flatten(0, 1) - 1).unflatten(0, video.shape().slice(0, 2));
}

StateDict FrozenAutoencoder::with_video(StateDict batch) const {
  if (batch.contains("video")) return batch;
  const Tensor& latents = batch.at("latent");
  std::vector<Tensor> frames;
  for (int64_t i = 0; i < latents.size(1); ++i) frames.push_back(network().decode(latents.select(1, i)));
  batch.set("video", clamp((stack(frames, 1) + 1) / 2, 0, 1));
  return batch;
}

/// One frame at a time, so that its latents depend neither on the rest of the batch nor on what was in the cache.
Tensor FrozenAutoencoder::encode_alone(const Tensor& frame) const {
  const NoGrad no_grad;
  const PrecisionScope scope(Precision::tf32_conv);
  const Tensor image = frame.unsqueeze(0).to(recipe_.networks.at("vae").device());
  return network().encode(2 * image - 1)[0].contiguous().to(Device::cpu());
}

StateDict FrozenAutoencoder::through_cache(const StateDict& batch) const {
  if (!cache_ || batch.contains("latent")) return batch;
  const Tensor video = data::unpack_pixels(batch).at("video"), frames = video.flatten(0, 1);
  const int64_t side = config_.compression();
  const Tensor latents = empty({frames.size(0), config_.latent_channels, frames.size(2) / side, frames.size(3) / side});
  for (int64_t i = 0; i < frames.size(0); ++i) {
    const std::string key = concat("latents 1, ", encoder_, ", of ", frames[i].shape(),
                                   io::digest(io::HostBytes(frames[i].movedim(0, -1))));
    const auto own = std::as_writable_bytes(std::span(latents[i].data<float>(), latents[i].numel()));
    if (cache_->open(key).read(0, own)) continue;
    latents[i].copy_(encode_alone(frames[i]));
    cache_->store(key, own);
  }
  StateDict rest{{"latent", latents.unflatten(0, video.shape().slice(0, 2))}};
  for (const auto& [name, value] : batch) {
    if (name.find("video") == std::string::npos) rest.set(name, value);
  }
  return rest;
}

}  // namespace kinema::trainers
