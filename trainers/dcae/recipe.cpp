#include "trainers/dcae/recipe.h"

#include "data/media.h"
#include "engine/core/random.h"
#include "engine/ops/finite.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "models/metrics/frechet.h"
#include "models/metrics/image.h"
#include "trainers/core/artefacts.h"
#include "trainers/core/log.h"
#include "trainers/core/prerequisites.h"
#include "trainers/dcae/authors_files.h"
#include "trainers/dcae/frames.h"
#include "trainers/dcae/model_keys.h"
#include "trainers/dcae/validator.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

/// Which of `size` items to show or measure: all, or `most` that are evenly spaced.
std::vector<int64_t> spread_over(int64_t size, int64_t most) {
  std::vector<int64_t> chosen(std::min(size, most));
  for (int64_t i = 0; i < std::ssize(chosen); ++i) chosen[i] = i * size / std::ssize(chosen);
  return chosen;
}

/// [1, frames, 3, H, W]: the frames of `count` items from `first`.
Tensor read_clip(const data::Dataset& dataset, int64_t first, int64_t count = 1) {
  std::vector<Tensor> parts;
  for (int64_t index = first; index < first + count; ++index) {
    data::ItemRandom random(0, 0, index);
    parts.push_back(dataset.get(index, random).at("video"));
  }
  return cat(parts, 0).unsqueeze(0);
}

}  // namespace

DcaeRecipe::DcaeRecipe()
    : Recipe("dcae"),
      frames(std::make_unique<FrameSource>(*this)),
      pretrained(std::make_unique<PretrainedFiles>(*this)),
      validator(std::make_unique<Validator>(settings, *pretrained)) {
  OptimizerConfig& discriminator_optimizer = add_optimizer("discriminator");
  static_cast<OptimizerConfig&>(loop) = discriminator_optimizer = {.lr = 1e-4, .betas = {0.5, 0.9}};
  discriminator_optimizer.max_norm = 0;
  format = far_format(*this);
  functions["encode"] = {{{"images"}}, [this](const StateDict& in) {
                           return StateDict{{"latents", encode(in.at("images"))}};
                         }};
  functions["decode"] = {{{"latents"}}, [this](const StateDict& in) {
                           return StateDict{{"images", decode(in.at("latents"))}};
                         }};
  loop.batch_size = 16;
  loss.pools_adaptive_weight = true;
  loop.drop_last = loop.schedule.warms_from_zero = loop.validation_scores = true;

  Settings& s = settings;
  declare_dcae(s, config_);
  s.add("model.pretrained", first_weights_, "a state dict or a diffusers folder, whose weights a new run starts from");
  s.add("train.param_names_to_optimize", trained_names_,
        "train only the parameters whose names contain one of these; none: all");
  s.add("loss.perceptual_weight", loss.perceptual_weight, "the weight of LPIPS on VGG16; 0: no such term").at_least(0);
  s.add("loss.disc_weight", loss.disc_weight, "the weight of the adversarial term; 0: no such phase").at_least(0);
  s.add("loss.disc_start_iter", disc_start_iter_, "steps before the adversarial phase").at_least(0);
  s.add("loss.pool_adaptive_weight", loss.pools_adaptive_weight,
        "one adaptive weight for all ranks; the authors: false");
  s.add("discriminator.ndf", discriminator_.ndf, "the channels of the discriminator's first layer")
      .at_least(1)
      .below(1 << 16);
  s.add("discriminator.n_layers", discriminator_.n_layers, "how often the discriminator halves an image")
      .at_least(1)
      .below(16);
  s.add("sample.count", sample_count_, "the clips that `sample` writes").at_least(1);
  s.add("sample.fps", fps, "the frame rate of the videos that are written").above(0);
  s.add("compat.ema_skips_frozen", loop.ema_skips_idle, "the encoder's average stops when the encoder does");
  s.add("compat.schedule_ticks_per_step", loop.schedule.ticks_per_step,
        "how far a step advances the schedule; the authors: the number of processes")
      .at_least(1)
      .below(1 << 20);
  s.add("compat.bf16_targets", rounds_targets_, "in 16-bit training, round the true frames too");
}

DcaeRecipe::~DcaeRecipe() = default;

std::shared_ptr<const data::Dataset> DcaeRecipe::dataset(data::Split split) { return frames->open(split); }

void DcaeRecipe::build(const Setup& setup) {
  frames->prepare(setup.folder);
  build_autoencoder(setup);
  validator->prepare(setup.device, frames->n_frames(data::Split::test));
  // The adversarial phase gives up some L1 for sharpness, which only LPIPS sees.
  if (validator->measures("lpips")) loop.ranked_by = "lpips";
  if (setup.trains || setup.synthetic) build_losses(setup);
  if (setup.trains && loop.eval_every > 0) validator->load_networks();
  if (setup.trains && !setup.is_fed && (loop.eval_every > 0 || loop.sample_every > 0)) check_test_frames();
}

std::vector<Prerequisite> DcaeRecipe::prerequisites() {
  validator->prepare(Device::cpu(), frames->n_frames(data::Split::test));
  std::vector<Prerequisite> all;
  if (!first_weights_.empty()) {
    all.push_back({"the first weights",
                   {by_hand(first_weights_, "model.pretrained names a state dict or a diffusers folder")},
                   [this] { build_autoencoder({Device::meta()}); }});
  }
  if (loss.perceptual_weight > 0) all.push_back(pretrained->lpips_files(Lpips::Trunk::vgg));
  if (loop.eval_every > 0 && validator->measures("lpips"))
    all.push_back(pretrained->lpips_files(Lpips::Trunk::alexnet));
  if (loop.eval_every > 0 && validator->measures("fvd")) all.push_back(pretrained->i3d_file());
  return all;
}

void DcaeRecipe::check_test_frames() {
  data::ItemRandom random;
  frames->open(data::Split::train);
  const Tensor video = frames->open(validation_split())->get(0, random).at("video");
  const int64_t height = video.size(-2), width = video.size(-1), step = config_.compression();
  require(height % step == 0 && width % step == 0, "held-out frames are ", width, 'x', height,
          ", and this autoencoder needs multiples of ", step, ". See test_data.resolution");
  const int64_t least = validator->measures("lpips") ? Lpips::smallest_side(Lpips::Trunk::alexnet) : 0;
  require(std::min(height, width) >= least, "held-out frames are ", width, 'x', height, ", and the metric lpips needs ",
          least, " pixels a side");
}

void DcaeRecipe::build_autoencoder(const Setup& setup) {
  const bool starts_pretrained = setup.checkpoint == nullptr && !first_weights_.empty() && !setup.synthetic;
  const StateDict weights = starts_pretrained             ? open_checkpoint(first_weights_, Prefer::best).weights()
                            : setup.checkpoint != nullptr ? setup.checkpoint->part("model")
                                                          : StateDict();
  settle_dcae(settings, weights);
  if (!settings.is_set("data.resolution") && config_.levels() > 0)
    settings.apply({{"data.resolution", 8 * config_.compression(), "the published latents, which are 8x8"}});

  const auto trains = [names = trained_names_](const std::string& name) {
    return names.empty() ||
           std::ranges::any_of(names, [&](const std::string& part) { return name.find(part) != name.npos; });
  };
  networks.emplace("model", nn::Weights({.device = setup.device, .seed = loop.seed, .trains = trains}));
  autoencoder_.emplace(model().root(), config_);
  for (const std::string& part : trained_names_) {
    require(std::ranges::any_of(model().trained(), [&](const auto& p) { return p.first.find(part) != part.npos; }),
            "train.param_names_to_optimize: no parameter's name contains '", part, "'. `describe` lists them");
  }
  if (!starts_pretrained) return;
  model().load(weights, first_weights_.string());
  note(concat("starting from the weights of ", first_weights_));
}

void DcaeRecipe::build_losses(const Setup& setup) {
  if (loss.perceptual_weight == 0) {
    loss.perceptual.reset();
  } else if (!loss.perceptual && setup.synthetic) {
    loss.perceptual.emplace(nn::Weights({.device = setup.device, .frozen = true}).root(), Lpips::Trunk::vgg);
  } else if (!loss.perceptual) {
    loss.perceptual = pretrained->lpips(Lpips::Trunk::vgg, setup.device);
  }
  phases = {{"reconstruction", 0, {"discriminator."}, [this](const StateDict& batch) {
               return loss.reconstruction(autoencoder(), training_images(batch));
             }}};
  if (loss.disc_weight == 0) return;

  networks.emplace("discriminator", nn::Weights({setup.device, loop.seed}));
  loss.discriminator.emplace(networks.at("discriminator").root(), config_.in_channels, discriminator_);
  phases.push_back({"adversarial", disc_start_iter_, {"model.encoder."}, [this](const StateDict& batch) {
                      return loss.adversarial(autoencoder(), training_images(batch));
                    }});
  if (disc_start_iter_ == 0) phases.erase(phases.begin());
  require(disc_start_iter_ >= loop.steps || !model().trained().under("decoder.").empty(),
          "the adversarial phase trains only the decoder, and train.param_names_to_optimize leaves none of it. Set ",
          "loss.disc_weight=0");
}

StateDict DcaeRecipe::random_batch(int64_t size) const {
  const Dims shape{size, frames->n_frames(data::Split::train), frames->resolution(), frames->width(),
                   config_.in_channels};
  return {{"video", random_uniform("video", shape).movedim(-1, 2)}};
}

Tensor DcaeRecipe::training_images(const StateDict& batch) const {
  const Tensor video = batch.at("video").flatten(0, 1);
  // At once, and not when that phase begins.
  if (loss.discriminator && disc_start_iter_ < loop.steps) {
    require(std::min(video.size(2), video.size(3)) >= loss.discriminator->smallest_side(), "frames are ", video.size(3),
            'x', video.size(2), ", and the discriminator needs ", loss.discriminator->smallest_side(),
            " pixels a side. Lower discriminator.n_layers");
  }
  return (2 * (rounds_targets_ ? video.to(dtype_of(current_precision())) : video) - 1).to(DType::f32);
}

Tensor DcaeRecipe::encode(const Tensor& images) const {
  return require_finite<NotFinite>(autoencoder().encode(require_finite(images, "the image")), "what the encoder made");
}

Tensor DcaeRecipe::decode(const Tensor& latents) const {
  return require_finite<NotFinite>(autoencoder().decode(require_finite(latents, "the latent")),
                                   "what the decoder made");
}

Tensor DcaeRecipe::reconstruct(const Tensor& video) const {
  const Tensor images = autoencoder().decode(autoencoder().encode(2 * video.flatten(0, 1) - 1));
  return ((images + 1) / 2).reshape(video.shape());
}

int64_t DcaeRecipe::generate_like(const StateDict& batch) {
  const Tensor video = require_finite<NotFinite>(reconstruct(batch.at("video")), "the reconstruction");
  return video.size(0) * video.size(1);
}

StateDict DcaeRecipe::forward(const StateDict& batch) const {
  const Tensor &video = batch.at("video"), reconstruction = reconstruct(video);
  StateDict results{{"loss", 2 * mean(abs(reconstruction - video))}};  // as rec_loss, which is in [-1, 1]
  results.merge(validator->compare(reconstruction, video));
  return results;
}

Metrics DcaeRecipe::score(data::Split split) {
  if (!validator->measures("fvd")) return {};
  const auto clips = dataset(split);
  std::vector<Tensor> made, real;
  for (int64_t index : spread_over(clips->size(), validator->fvd_clips)) {
    const Tensor video = read_clip(*clips, index).to(model().device());
    std::tie(made.emplace_back(), real.emplace_back()) =
        validator->features(require_finite<NotFinite>(reconstruct(video), "the reconstruction"), video);
  }
  return {{"fvd", frechet_distance(cat(made, 0), cat(real, 0))}};
}

fs::path DcaeRecipe::sample(const SampleRequest& request) {
  constexpr int64_t kJoinedFrames = 8, kSheetFrames = 4, kSheetClips = 16;
  const bool is_one_file = request.events == nullptr && names_a_file(request.out, {".mp4", ".gif", ".png", ".npy"});
  const fs::path file = is_one_file ? request.out : request.out / "sample_gt.png";

  io::expect_output(file);

  // Clips of one frame would make no video, so a few neighbours are joined.
  const auto clips = dataset(request.split);
  const int64_t joined = frames->n_frames(request.split) == 1 ? std::min(kJoinedFrames, clips->size()) : 1;
  std::vector<Tensor> pairs;
  for (int64_t index : spread_over(clips->size() / joined, sample_count_)) {
    const Tensor video = read_clip(*clips, index * joined, joined).to(model().device());
    const Tensor pair = dcae::side_by_side(require_finite<NotFinite>(reconstruct(video), "the reconstruction"), video,
                                           validator->metrics.context_length);
    pairs.push_back(to_bytes(pair).to(Device::cpu()));
    if (!is_one_file) data::write_video(request.out / concat("sample_gt_", index, video_type()), pairs.back()[0], fps);
  }

  const Tensor all = cat(pairs, 0);
  std::vector<Tensor> rows;
  for (int64_t i : spread_over(all.size(0), kSheetClips))
    rows.push_back(all[i].narrow(0, 0, std::min(kSheetFrames, all.size(1))));
  const Artefacts made{.sheet = [&] { return data::tile_frames(stack(rows, 0)); },
                       .video = [&] { return data::tile_clips(all); },
                       .fps = fps,
                       .sheet_tag = "sample_gt/frames",
                       .video_tag = "sample_gt/video",
                       .array = all};
  return made.write(request, {file});
}

}  // namespace kinema::trainers
