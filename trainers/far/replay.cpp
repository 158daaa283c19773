// From the names of the reference cases to the recipe's.
#include "trainers/far/replay.h"

#include "engine/ops/pointwise.h"
#include "trainers/dcae/option_files.h"
#include "trainers/far/recipe.h"

namespace kinema::trainers {
namespace {

std::string key_for(const std::string& key) {
  if (key.starts_with("model.condition_cfg.")) return key.ends_with("type") ? "model.condition" : "model.num_classes";
  if (key == "schedule.total_iter") return "schedule.total_steps";
  const bool is_training = key.starts_with("optimizer.") || key.starts_with("schedule.");
  return is_training ? key_for_far_option("train" + key.substr(key.find('.'))) : key;
}

/// A case draws for every frame of its cut clip. We draw "drop" before the cut, and noise only where it is used.
StateDict our_draws(StateDict draws, int64_t frames, int64_t window) {
  if (!draws.contains("length")) return draws;
  const auto length = static_cast<int64_t>(draws.at("length").item()),
             start = static_cast<int64_t>(draws.at("start").item());
  draws.set("length", (draws.at("length") - window + 0.5) / (frames - window + 1));
  draws.set("start", (draws.at("start") + 0.5) / (frames - length + 1));
  for (const char* name : {"noise", "time"}) draws.set(name, draws.at(name).narrow(1, length - window, window));
  const Tensor drop = ones({draws.at("drop").size(0), frames});
  drop.narrow(1, start, length).copy_(draws.at("drop"));
  draws.set("drop", drop);
  return draws;
}

}  // namespace

void replay_far(const Invocation& invocation) {
  Case c(invocation, "far");
  FarRecipe recipe;
  recipe.settings.apply(
      {{"train.steps", c.steps},
       {"compat.window_loss", true},
       {"loss.clean_context_ratio", 0},
       {"schedule.shape", shape_of_far_schedule(c.take("schedule.lr_scheduler", "constant_with_warmup"))}});
  for (const char* shown : {"model.out_channels", "optimizer.optim_g.type", "sampling.context_length",
                            "sampling.unroll_length", "sampling.sample_size", "sampling.use_kv_cache"})
    c.take(shown, io::Object());
  for (Assignment& a : c.settings) a.key = key_for(a.key);
  recipe.settings.apply(c.settings);
  recipe.build({.device = c.device, .synthetic = true});
  recipe.model().load(c.group("weight").under("model."), "the case");

  const StateDict input = c.input();
  const Tensor conditions = recipe.conditions_of(input);
  const auto train = [&] {
    const int64_t frames = input.at("latent").size(1), window = recipe.network().config().short_term_ctx_winsize;
    c.train(recipe, {nullptr, [&](int64_t step) { return our_draws(c.draws(step), frames, window); },
                     [&](int64_t step) { c.put_output(step, "total_loss", c.output(step, "loss")); }, "model."});
  };
  const auto forward = [&] {
    const Tensor times = input.at("timestep"),
                 each = input.contains("label") ? conditions.unsqueeze(1).expand(times.shape()) : conditions;
    c.put_output(0, "prediction", recipe.network()(input.at("latent"), times, each));
  };
  const auto sample = [&] {
    const far::SamplerOptions options = recipe.sampling();
    const double scale = recipe.vae.config().scaling_factor;
    const Tensor noise = c.group("random/0").at("noise").to(c.device);
    const Tensor context = input.contains("context") ? input.at("context") * scale : noise.narrow(1, 0, 0);
    c.put_output(0, "sigmas", from_vector(options.flow.sigmas(options.num_inference_steps)));
    c.put_output(0, "latent",
                 far::Sampler(recipe.network(), options).continue_clips(context, noise, conditions) / scale);
  };
  c.run({{"train", train}, {"forward", forward}, {"sample", [&] { Case::infer(recipe, sample); }}});
}

}  // namespace kinema::trainers
