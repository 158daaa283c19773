// From the names of the reference cases to the recipe's.
#include "trainers/dcae/replay.h"

#include "engine/autograd/autograd.h"
#include "engine/ops/reduce.h"
#include "models/metrics/frechet.h"
#include "trainers/core/evaluate.h"
#include "trainers/dcae/option_files.h"
#include "trainers/dcae/recipe.h"
#include "trainers/dcae/validator.h"

namespace kinema::trainers {
namespace {

/// A case keeps the option file's keys, in tables of its own.
std::string key_for(const std::string& key) {
  if (key == "metrics.metrics") return "metrics.names";
  if (key == "sampling.context_length") return "metrics.context_length";
  if (key == "schedule.total_iter") return "schedule.total_steps";
  const bool is_training = key.starts_with("optimizer.") || key.starts_with("schedule.");
  const std::string ours = is_training ? key_for_far_option("train" + key.substr(key.find('.'))) : "";
  return ours.empty() ? key : ours;
}

void configure(DcaeRecipe& recipe, Case& c) {
  for (const char* key : {"optimizer.optim_g.type", "optimizer.optim_d.type"})
    require(c.take(key, "AdamW").as_string() == "AdamW", key, " must be AdamW");
  c.take("lpips.chns", io::Object());  // the weights show them
  const char* shape = shape_of_far_schedule(c.take("schedule.lr_scheduler", "constant_with_warmup"));
  for (Assignment& a : c.settings) a.key = key_for(a.key);
  recipe.settings.apply(far_defaults());
  recipe.settings.apply(c.settings);
  recipe.settings.apply({{"schedule.shape", shape}, {"train.steps", c.steps}});
}

Lpips lpips_of(const Case& c, Lpips::Trunk trunk) {
  const char* prefix = trunk == Lpips::Trunk::vgg ? "perceptual_loss." : "lpips.";
  return Lpips::with_weights(trunk, c.group("weight").under(prefix), c.device, "the case");
}

void build(DcaeRecipe& recipe, const Case& c, bool trains) {
  if (const Tensor video = c.group("input/0").find("video"); video.defined())
    recipe.settings.apply({{"data.n_frames", video.size(1)}});
  if (trains && recipe.loss.perceptual_weight > 0) recipe.loss.perceptual = lpips_of(c, Lpips::Trunk::vgg);
  recipe.loop.eval_every = recipe.loop.sample_every = 0;  // a case has no held-out data
  recipe.build({.device = c.device, .trains = trains});
  for (const auto& [name, weights] : recipe.networks) weights.load(c.group("weight").under(name + "."), "the case");
}

void replay_train(DcaeRecipe& recipe, Case& c) {
  build(recipe, c, true);
  const auto rename = [&](int64_t step) {
    c.put_output(step, "total_loss", c.output(step, "loss"));
    c.put_output(step, "lr_g", c.output(step, "lr"));
    c.put_output(step, "lr_d", c.output(step, recipe.loss.discriminator ? "discriminator_lr" : "lr"));
  };
  c.train(recipe, {.after_step = rename, .model_prefix = "model."});
}

void replay_forward(DcaeRecipe& recipe, Case& c, const StateDict& input) {
  build(recipe, c, false);
  Case::infer(recipe, [&] {
    const Tensor latent = recipe.autoencoder().encode(input.at("image"));
    c.put_output(0, "latent", latent);
    c.put_output(0, "reconstruction", recipe.autoencoder().decode(latent));
    c.put_output(0, "decoded", recipe.autoencoder().decode(input.at("latent")));
  });
}

void replay_sample(DcaeRecipe& recipe, Case& c, const Tensor& video) {
  const int64_t context = std::exchange(recipe.validator->metrics.context_length, 0);  // it may cover the whole clip
  build(recipe, c, false);
  with_weights(recipe, c.group("weight").under("ema."), [&] {
    Case::infer(recipe, [&] {
      const Tensor reconstruction = recipe.reconstruct(video);
      c.put_output(0, "reconstruction", reconstruction);
      c.put_output(0, "frames", dcae::side_by_side(reconstruction, video, context));
    });
  });
}

void replay_lpips(Case& c, const StateDict& input) {
  const Tensor reconstruction = leaf(input.at("reconstruction"));
  const Tensor distance = mean(lpips_of(c, Lpips::Trunk::vgg)(input.at("image"), reconstruction));
  c.put_output(0, "lpips", distance);
  c.put("grad/reconstruction", grad(distance, {reconstruction})[0]);
}

void replay_metrics(Validator& validator, Case& c, const StateDict& input) {
  if (validator.measures("lpips")) validator.metrics.lpips = lpips_of(c, Lpips::Trunk::alexnet);
  if (input.contains("sample")) c.put_outputs(0, validator.metrics(input.at("sample"), input.at("gt")));
  if (validator.measures("fvd"))
    c.put_output(0, "fvd", full({}, frechet_distance(input.at("feats_fake"), input.at("feats_real")), DType::f64));
}

void replay_schedule(const DcaeRecipe& recipe, Case& c) {
  std::vector<double> rates(recipe.loop.schedule.total_steps);
  for (int64_t step = 0; step < std::ssize(rates); ++step) rates[step] = recipe.loop.lr * recipe.loop.lr_factor(step);
  c.put_output(0, "lr_g", from_vector(rates));
}

}  // namespace

void replay_dcae(const Invocation& invocation) {
  Case c(invocation, "dcae");
  DcaeRecipe recipe;
  configure(recipe, c);
  c.run({{"train", [&] { replay_train(recipe, c); }},
         {"forward", [&] { replay_forward(recipe, c, c.input()); }},
         {"sample", [&] { replay_sample(recipe, c, c.input().at("video")); }},
         {"lpips", [&] { replay_lpips(c, c.input()); }},
         {"metrics", [&] { replay_metrics(*recipe.validator, c, c.input()); }},
         {"schedule", [&] { replay_schedule(recipe, c); }}});
}

}  // namespace kinema::trainers
