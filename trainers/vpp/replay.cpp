// The reference cases. They put the cameras' clips one whole batch after the other, and ours are together by sample.
#include "trainers/vpp/replay.h"

#include "engine/autograd/autograd.h"
#include "engine/ops/ops.h"
#include "trainers/vpp/instructions.h"
#include "trainers/vpp/recipe.h"

namespace kinema::trainers {
namespace {

/// [cameras * batch, ...] to [batch, cameras, ...].
Tensor by_sample(const Tensor& clips) { return clips.unflatten(0, {2, -1}).transpose(0, 1); }

class Replay {
 public:
  explicit Replay(Case& c) : case_(c) {
    c.take("model.timestep", 0);  // the authors' step count changes nothing
    recipe_.settings.apply(kVppAsPublished.read("the authors' code"));
    recipe_.settings.apply({{"pretrained.precision", "fp32"}, {"schedule.total_steps", 50'000}, {"ema.decay", 0}});
    const KeyTable keys{{"optimizer.learning_rate", "optimizer.lr"},
                        {"optimizer.transformer_weight_decay", "optimizer.weight_decay"},
                        {"model.act_window_size", "model.action_seq_len"}};
    c.settings = keys.renamed(c.settings);
    configure(0);
  }

  void text() { case_.put_outputs(0, InstructionEncoder(config(), sources(), case_.device)(input(0))); }

  void vae() {
    const vpp::VaeEncoder vae(frozen_scope(sources().vae, case_.device), config().vae);
    case_.put_output(0, "latent", vae(input(0).at("image")));
  }

  void features() {
    const vpp::UnetConfig& c = config().unet;
    const Tensor latents = input(0).at("latent");
    const Tensor features =
        empty({latents.size(0), vpp::kFrames, c.feature_side(), c.feature_side(), c.feature_channels()}, DType::f32,
              case_.device);
    vpp::VideoUnet(frozen_scope(sources().unet, case_.device), c)
        .extract(features, latents, case_.group("random/0").at("latent_noise").to(case_.device),
                 input(0).at("context"));
    case_.put_output(0, "features", features.movedim(-1, 2));
  }

  void transforms() {
    for (int64_t step = 0; step < case_.steps; ++step) {
      configure(step);
      const Tensor images = case_.group(concat("input/", step)).at("image"), shifts = case_.draws(step).find("shift");
      std::vector<Tensor> results;
      for (int64_t i = 0; i < images.size(0); ++i) {
        data::ItemRandom random;
        if (shifts.defined()) random.supply(".dx", shifts[i][0].item()).supply(".dy", shifts[i][1].item());
        results.push_back(config().calvin.transform(images[i], &random));
      }
      case_.put_output(step, "image", stack(results, 0));
    }
  }

  void train() {
    build();
    case_.train(recipe_, {[&](int64_t step) { return batch(step); }, [&](int64_t step) { return draws(step); }});
  }

  void sample() {
    build();
    for (int64_t step = 0; step < case_.steps; ++step) {
      configure(step);
      infer(step, [&] {
        const StateDict results = recipe_.forward(batch(0));
        case_.put_output(step, "sigmas", from_vector(config().sampler.sigmas()).to(DType::f32));
        case_.put_output(step, "actions", results.at("actions"));
        case_.put_output(step, "validation_loss", results.at("action_mse"));
      });
    }
  }

  void rollout() {
    build();
    vpp::PlanFollower follower(recipe_.multistep());
    for (int64_t step = 0; step < case_.steps; ++step) {
      if (input(step).at("reset").item() != 0) follower.reset();
      infer(step, [&] {
        case_.put_output(step, "action", follower.next([&] { return recipe_.plan_for_control(batch(step))[0]; }));
      });
    }
  }

 private:
  const VppConfig& config() const { return *recipe_.config; }
  StateDict input(int64_t step) const { return case_.input(step); }

  /// Some keys may list a value for each step.
  void configure(int64_t step) {
    for (Assignment a : case_.settings) {
      const bool may_vary = a.key.starts_with("sampling.") || a.key == "transforms.size" || a.key == "transforms.pad";
      if (may_vary && a.value.is_sequence()) a.value = a.value[step];
      recipe_.settings.apply({a});
    }
    recipe_.config->rollout_sigma_min = config().sampler.sigma_min;
  }

  FrozenSources sources() const {
    const auto under = [&](const std::string& prefix) {
      return nn::pretrained(case_.group("weight").under(prefix), "the case");
    };
    return {under("vae."), under("unet."), under(kContextPrefix), under(kGoalPrefix)};
  }

  void build() {
    if (!input(0).contains("features")) recipe_.adopt_frozen(sources(), case_.device);
    recipe_.do_without_frozen();
    recipe_.build({case_.device});
    StateDict weights;
    for (const char* prefix : {"Video_Former.", "model."}) weights.merge(case_.group("weight").under(prefix), prefix);
    recipe_.model().load(weights, "the case");
  }

  StateDict batch(int64_t step) const {
    StateDict given = input(step);
    if (given.contains("features")) {  // to [batch, frames, cameras * pixels, channels]
      given.set("features", by_sample(given.at("features")).flatten(4).permute({0, 2, 1, 4, 3}).flatten(2, 3));
    } else {
      given.set("images", cat({given.at("rgb_static"), given.at("rgb_gripper")}, 1));
      given.merge(recipe_.instructions()(given));
    }
    return given;
  }

  StateDict draws(int64_t step) const {
    StateDict given = case_.draws(step);
    if (const Tensor noise = given.find("latent_noise"); noise.defined())
      given.set("latent_noise", by_sample(noise).contiguous());
    const Tensor step_noise = given.find("step_noise");
    for (int64_t i = 0; step_noise.defined() && i < step_noise.size(0); ++i)
      given.set(concat("step_noise.", i), step_noise[i]);
    return given;
  }

  void infer(int64_t step, const std::function<void()>& work) const { Case::infer(recipe_, work, draws(step)); }

  Case& case_;
  VppRecipe recipe_;
};

}  // namespace

void replay_vpp(const Invocation& invocation) {
  Case c(invocation, "vpp");
  c.take("case.input", "");  // the tensors show it
  Replay replay(c);
  c.run({{"text", [&] { replay.text(); }},
         {"vae", [&] { replay.vae(); }},
         {"features", [&] { replay.features(); }},
         {"train", [&] { replay.train(); }},
         {"sample", [&] { replay.sample(); }},
         {"rollout", [&] { replay.rollout(); }},
         {"transforms", [&] { replay.transforms(); }}});
}

}  // namespace kinema::trainers
