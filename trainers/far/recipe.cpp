#include "trainers/far/recipe.h"

#include "data/generated_world.h"
#include "engine/core/random.h"
#include "engine/ops/ops.h"
#include "trainers/dcae/option_files.h"
#include "trainers/far/authors_files.h"

namespace kinema::trainers {

using Condition = far::Config::Condition;

FarRecipe::FarRecipe() : Recipe("far") {
  format = transformer_format(*this);
  frames.generated = data::generated_world;
  const auto sample_given = [this](const StateDict& in) {
    const int64_t count = continuation_.frames(in.at("video").size(1), frames.n_frames(data::Split::test));
    return StateDict{{"video", rollout(current_precision())->continue_clips(in.at("video"), count, conditions_of(in))}};
  };
  functions["sample"] = {
      {{"video"}, {"label", Function::Input::indices, true}, {"action", Function::Input::indices, true}}, sample_given};
  loop.lr = 1e-4;
  loop.drop_last = loop.schedule.warms_from_zero = true;

  Settings& s = settings;
  far::Config& c = config_;
  s.add_choice("model.type", c.type, {std::begin(far::kTypeNames), std::end(far::kTypeNames)},
               "the transformer's size; a Long one cuts early frames into larger patches");
  s.add("model.num_layers", c.num_layers, "the transformer's blocks; 0: as its type has").at_least(0).below(4096);
  s.add("model.num_attention_heads", c.num_attention_heads, "attention heads; 0: as its type has")
      .at_least(0)
      .below(4096);
  s.add("model.attention_head_dim", c.attention_head_dim, "the channels of a head").at_least(2).below(249);
  s.add("model.in_channels", c.in_channels, "the channels of a latent; 0: the DC-AE's").at_least(0).below(1 << 16);
  s.add("model.patch_size", c.patch_size, "the side of a token, in latent pixels").at_least(1).below(256);
  s.add("model.context_patch_size", c.context_patch_size, "the side of a token in long-term frames")
      .at_least(1)
      .below(256);
  s.add("model.axes_dims_rope", c.axes_dims_rope, "a head's channels that turn with frame, row and column").length(3);
  s.add("model.slope_scale", c.slope_scale, "what an attention logit loses for each frame of distance");
  s.add("model.short_term_ctx_winsize", c.short_term_ctx_winsize, "the frames of the short-term window").at_least(1);
  s.add_choice("model.condition", c.condition, {"none", "label", "action"},
               "the network is given nothing, a class for each clip, or an action for each frame");
  s.add("model.num_classes", c.num_classes, "how many labels or actions there are").at_least(0).below(1 << 24);
  s.add("model.pretrained", first_weights_, "a state dict, whose weights a new run starts from");
  s.add("noise.num_train_timesteps", loss.flow.num_train_timesteps, "the noise levels of training").at_least(1);
  s.add("noise.shift", loss.flow.shift, "above 1, more of the noise levels are high").above(0);
  s.add("loss.clean_context_ratio", loss.clean_context_ratio, "the share of frames left clean").at_least(0).below(1);
  s.add_choice("loss.weighting_scheme", loss.weighting, {"uniform", "logit_normal"}, "how noise levels are drawn");
  s.add_choice("loss.training_type", loss.training_type, {"base", "long_context"},
               "long_context cuts each batch to a random length");
  s.add("loss.length_buckets", loss.length_buckets,
        "the number of lengths to which long_context pads its clips; 0: 1 on a GPU, and 8 on the CPU")
      .at_least(0);
  s.add("sampling.num_inference_steps", sampling_.num_inference_steps, "Euler steps a frame").at_least(1).below(1e5);
  s.add("sampling.guidance_scale", sampling_.guidance_scale, "above 1, classifier-free guidance; -1: ignore actions");
  s.add("sampling.max_context", sampling_.max_context, "the earlier frames that a new one sees; 0: all").at_least(0);
  s.add("sample.label", sample_label_, "the class to sample; -1: each clip's own").at_least(-1);
  s.add("sample.actions", sample_actions_, "the new frames' actions, repeated; none: each clip's own").at_least(0);
  s.add("sample.count", sample_count_, "the held-out clips that `sample` continues").at_least(1);
  s.add("sample.fps", fps_, "the frame rate of the videos that are written").above(0);
  s.add("eval.clips", scored_clips_, "the most clips that are rolled out and scored; 0: none").at_least(0);
  s.add("eval.tries", tries_, "roll-outs of each clip, of which the best counts").at_least(1);
  s.add("eval.roll_out", loop.validation_scores, "validations during training also score roll-outs");
  s.add("compat.bf16_positions", c.bf16_positions, "round positions to bf16, as the published weights expect");
  s.add("compat.bf16_timesteps", c.bf16_timesteps, "round times to bf16, as the published weights expect");
  s.add("compat.window_loss", loss.window_loss, "in a plain network too, only the window's frames count in the loss");
}

void FarRecipe::prepare_run(const Setup& setup) {
  static_cast<void>(config_.settled());  // so that mistakes show before a first stage trains
  validator.prepare(setup.device, frames.n_frames(data::Split::test));
  vae.prepare_run(setup);
}

void FarRecipe::build(const Setup& setup) {
  vae.build(setup);
  frames.prepare(setup.folder);
  validator.prepare(setup.device, frames.n_frames(data::Split::test));
  if (setup.trains && loop.validation_scores && loop.eval_every > 0) validator.load_networks();
  if (config_.in_channels == 0) config_.in_channels = vae.config().latent_channels;
  networks.emplace("model", nn::Weights({setup.device, loop.seed}));
  network_.emplace(model().root(), config_);
  if (setup.checkpoint == nullptr && !first_weights_.empty() && !setup.synthetic)
    model().load(open_checkpoint(first_weights_, Prefer::best).weights(), first_weights_.string());
}

StateDict FarRecipe::random_batch(int64_t size) const {
  const int64_t count = frames.n_frames(data::Split::train), side = vae.config().compression();
  StateDict batch{{"latent", random_normal("latent", {size, count, config_.in_channels, frames.resolution() / side,
                                                      frames.width() / side})}};
  const Dims shape = config_.condition == Condition::label ? Dims{size} : Dims{size, count};
  if (config_.condition != Condition::none)
    batch.set(condition_name(), (random_uniform("condition", shape) * config_.num_classes).to(DType::i64));
  return batch;
}

StateDict FarRecipe::to_device(const StateDict& batch) const {
  if (config_.condition != Condition::none) {  // a step on a GPU could not say what is wrong
    require(batch.contains(condition_name()), "model.condition is ", condition_name(), ", and the data has none");
    for (const int64_t value : conditions_of(batch).to_vector<int64_t>()) {
      require(value >= 0 && value < config_.num_classes, "the data has the ", condition_name(), ' ', value,
              ", and model.num_classes is ", config_.num_classes);
    }
  }
  return Recipe::to_device(vae.through_cache(batch));
}

StateDict FarRecipe::forward(const StateDict& batch) const {
  return loss(network(), vae.latents_of(batch) * vae.config().scaling_factor, conditions_of(batch));
}

far::SamplerOptions FarRecipe::sampling() const {
  return {loss.flow, sampling_.num_inference_steps, sampling_.guidance_scale, sampling_.max_context};
}

std::unique_ptr<far::Rollout> FarRecipe::rollout(Precision precision, int64_t first_sample) const {
  const far::Rollout::Options options{
      sampling(), precision, loop.seed, first_sample, {1, 3, frames.resolution(), frames.width()}};
  return std::make_unique<far::Rollout>(network(), vae.network(), options);
}

Tensor FarRecipe::roll_out(const StateDict& clips, int64_t context, int64_t count, int64_t first_sample) const {
  const bool is_stored = clips.contains("latent");
  const Tensor given = clips.at(is_stored ? "latent" : "video").narrow(1, 0, context);
  return rollout(current_precision(), first_sample)->continue_clips(given, count, conditions_of(clips), is_stored);
}

int64_t FarRecipe::generate_like(const StateDict& batch) {
  const Tensor latents = batch.at("latent"), conditions = conditions_of(batch);
  const int64_t context = validator.metrics.context_length, count = latents.size(1) - context;
  far::Sampler sampler(network(), sampling());
  sampler.continue_clips(latents.narrow(1, 0, context), latents.narrow(1, context, count), conditions);
  return latents.size(0) * count;
}

StateDict FarRecipe::with_chosen_conditions(StateDict clips, int64_t context, int64_t count) const {
  require(sample_label_ < 0 || config_.condition == Condition::label, "this network takes no --label");
  require(sample_actions_.empty() || config_.condition == Condition::action, "this network takes no --actions");
  const int64_t size = clips.at("video").size(0);
  if (sample_label_ >= 0) clips.set("label", from_vector(std::vector(size, sample_label_)));
  clips.set("action", chosen_actions(clips, sample_actions_, context, count, /*none=*/config_.num_classes));
  return clips;
}

std::filesystem::path FarRecipe::sample(const SampleRequest& request) {
  const auto held_out = [&](int64_t context) -> StateDict {
    if (context > 0 || config_.condition == Condition::action)
      return vae.with_video(spread_batch(*dataset(request.split), sample_count_).to(model().device()));
    const Tensor turn = arange(sample_count_), classes = full({}, std::max<double>(config_.num_classes, 1));
    return {{"video", zeros({sample_count_, 0, 3, frames.resolution(), frames.width()})},
            {"label", (turn - floor(turn / classes) * classes).to(DType::i64)}};
  };
  const auto make = [&](const StateDict& clips, int64_t context, int64_t count) {
    return roll_out(with_chosen_conditions(clips, context, count), context, count);
  };
  const Continuation::Shape shape{frames.resolution(), frames.width(), settings.value("data.frame_interval").as_int(),
                                  frames.n_frames(data::Split::test), validator.metrics.context_length};
  return continuation_.sample(request, {shape, held_out, make, fps_});
}

Metrics FarRecipe::score(data::Split split) {
  if (scored_clips_ == 0) return {};
  const int64_t context = validator.metrics.context_length, count = frames.n_frames(split) - context;
  const auto clips = dataset(split);
  const int64_t size = std::min(scored_clips_, clips->size());
  ClipScores made(validator), repeated(validator), shuffled(validator);
  for (int64_t first = 0; first < size; first += loop.batch_size) {
    StateDict batch = vae.with_video(spread_batch(*clips, size, first, loop.batch_size).to(model().device()));
    const Tensor truth = batch.at("video");
    const auto tries = [&] {
      std::vector<Tensor> all;
      for (int64_t i = 0; i < tries_; ++i) all.push_back(roll_out(batch, context, count, i * size + first));
      return stack(all, 1);
    };
    made.add(tries(), truth);
    if (context > 0) repeated.add(held_still(truth, context, context + count).unsqueeze(1), truth);
    if (config_.condition != Condition::action || size < 2) continue;
    // The new frames get the actions of another clip.
    const Tensor others = spread_batch(*clips, size, first, loop.batch_size, /*shift=*/1).at("action");
    batch.at("action").narrow(1, context, count).copy_(others.narrow(1, context, count));
    shuffled.add(tries(), truth);
  }
  return shuffled.after(repeated.after(made.after({}, ""), "repeat_last/"), "shuffled_actions/");
}

Program far_program() {
  return {.summary =
              "FAR, the frame-autoregressive video transformer. The authors' command line works too:\n"
              "  -opt FILE.yml [--resume_from_checkpoint latest|checkpoint-N|PATH]",
          .make_recipe = [] { return std::make_unique<FarRecipe>(); },
          .aliases = Continuation::with_flags({{Alias::kConfigured | Alias::kRestored, "--vae", "vae.checkpoint"},
                                               {Alias::train | Alias::eval, "--metrics", "metrics.names"},
                                               {Alias::train | Alias::eval, "--pretrained", "pretrained.folder"},
                                               {Alias::sample, "--label", "sample.label"},
                                               {Alias::sample, "--actions", "sample.actions"},
                                               {Alias::sample, "-n", "sample.count"}}),
          .own_commands = {cache_filling_command()},
          .read_authors_config = read_transformer_options,
          .translate_command_line = translate_far_command_line};
}

}  // namespace kinema::trainers
