#include "models/genmo/sampler.h"

#include "engine/autograd/autograd.h"
#include "engine/core/graphed.h"
#include "engine/core/random.h"
#include "engine/ops/ops.h"
#include "models/genmo/objective.h"
#include "models/genmo/world.h"
#include "models/geometry/fit.h"

namespace kinema::genmo {
namespace {

/// The denoiser under a batch's conditions. With guidance it also runs without the text and the sound, in the
/// same batch; where there is none of them, the two would agree.
class Guided {
 public:
  Guided(const Config& config, const Network& network, const StateDict& inputs)
      : denoiser_(network.denoiser), strength_(config.sampling.guidance_param), length_(inputs.at("length")) {
    const ModelConfig& model = config.model;
    const auto mask = [&](const char* name) { return flag(inputs.at(concat("mask/", name))); };
    const Box box = Box::of(inputs.at("bbx_xys"));
    const Planes keypoints = Planes::of(inputs.at("kp2d"));
    const BoxedPoints boxed = in_box(keypoints, box);
    Conditions given{{"f_cam_angvel", inputs.at("cam_angvel")},
                     {"has/f_cam_angvel", mask("has_cam_mask")},
                     {"has/f_imgseq", mask("has_img_mask")},
                     {"has/encoded_music", mask("has_music_mask")},
                     {"has/encoded_audio", mask("has_audio_mask")}};
    set_keypoints(given, boxed.points,
                  flag(keypoints.z > config.sampling.keypoint_threshold) * mask("has_2d_mask").unsqueeze(-1),
                  boxed.inside * mask("valid").unsqueeze(-1), Lens(inputs.at("K_fullimg")).describe(box));
    if (inputs.contains("f_imgseq")) given.set("f_imgseq", inputs.at("f_imgseq").to(DType::f32));
    if (inputs.contains("music_embed")) given.set("encoded_music", inputs.at("music_embed").to(DType::f32));
    if (inputs.contains("audio_array") && model.takes("encoded_audio"))
      given.set("encoded_audio", network.encode_audio(inputs.at("audio_array").to(DType::f32)));
    conditions_ = network.embed(given);

    if (const StateDict many = inputs.under("multi_text_data/"); !many.empty()) {
      require(length_.size(0) == 1, "texts on windows are for one sequence, got ", length_.size(0));
      texts_ = texts_on_windows(many.at("text_embed").to(DType::f32), many.at("window_start"), many.at("window_end"),
                                conditions_.size(1));
    } else if (inputs.contains("text_embed")) {
      texts_ = {{inputs.at("text_embed").to(DType::f32)}};
    }
    const bool generates = !texts_.empty() || amax(mask("has_music_mask") + mask("has_audio_mask")).item() > 0;
    if (texts_.empty())
      texts_ = {{zeros({length_.size(0), model.max_text_len, model.encoded_text_dim}, DType::f32, length_.device())}};
    if (generates && !model.regression_only && config.sampling.use_cfg_sampler_for_gen) {
      for (const char* name : {"has/encoded_music", "has/encoded_audio"}) given.set(name, zeros_like(given.at(name)));
      conditions_ = cat({conditions_, network.embed(given)}, 0);
      length_ = cat({length_, length_}, 0);
      for (Text& text : texts_) text.embedding = cat({text.embedding, zeros_like(text.embedding)}, 0);
    }
    for (Text& text : texts_) denoiser_.prepare(text);
  }

  Prediction operator()(const Tensor& noisy, int64_t timestep) {
    const int64_t batch = noisy.size(0), rows = length_.size(0);
    const auto guide = [&](const Tensor& x) {
      if (rows == batch) return x;
      return diffusion::classifier_free_guidance(x.narrow(0, 0, batch), x.narrow(0, batch, batch), strength_);
    };
    const auto denoise = [&](const StateDict& in) {
      const Tensor& x = in.at("noisy");
      const Prediction all =
          denoiser_(rows == batch ? x : cat({x, x}, 0), in.at("timesteps"), conditions_, length_, texts_);
      return StateDict{{"motion", guide(all.motion)}, {"camera", guide(all.camera)}, {"contacts", guide(all.contacts)}};
    };
    const Tensor timesteps = full({rows}, static_cast<double>(timestep), DType::i64, noisy.device());
    const StateDict out = graphed_.compiled(denoise, {{"noisy", noisy}, {"timesteps", timesteps}});
    return {out.at("motion"), out.at("camera"), out.at("contacts")};
  }

 private:
  const Denoiser& denoiser_;
  double strength_;
  Tensor length_, conditions_;
  std::vector<Text> texts_;
  Graphed graphed_{length_.device()};
};

Tensor halfway(const Tensor& a, const Tensor& b) {
  std::vector<Quat> means = rotations_in(a);
  for (size_t i = 0; const Quat& other : rotations_in(b)) {
    means[i] = to_quaternion(geometry::nearest_rotation(to_matrix(means[i]) + to_matrix(other)));
    ++i;
  }
  return axis_angles_of(means, a.size(0));
}

}  // namespace

Prediction predict(const Config& config, const Network& network, const StateDict& inputs, const std::string& pass) {
  const NoGrad no_grad;
  Guided denoise(config, network, inputs);
  const Dims shape{inputs.at("kp2d").size(0), inputs.at("kp2d").size(1), kChannels};
  if (config.model.regression_only)
    return denoise(zeros(shape, DType::f32, inputs.at("kp2d").device()), kTimesteps - 1);

  const diffusion::NoiseSchedule schedule(config.noise_schedule, kTimesteps);
  const diffusion::Ddim ddim{
      .deviation = [&](int64_t from,
                       int64_t to) { return config.sampling.ddim_eta * schedule.posterior_deviation(from, to); },
      .noise_name = [&](int64_t step) { return concat(pass, "step_noise/", step); }};
  const std::vector<int64_t> timesteps = config.sampling.timesteps();
  const auto motion = [&](const Tensor& x_t, int64_t timestep) { return denoise(x_t, timestep).motion; };
  return denoise(ddim(schedule, motion, random_normal(pass + "noise", shape), timesteps), timesteps.back());
}

Estimate estimate(const Config& config, const Network& network, const geometry::BodyModel& body,
                  const StateDict& inputs) {
  const Codec codec(config.compat, inputs.at("kp2d").device());
  const Prediction prediction = predict(config, network, inputs);
  const Decoded motion = codec.decode(prediction.motion[0]);
  const Tensor translation = Lens(inputs.at("K_fullimg")).translation(prediction.camera, Box::of(inputs.at("bbx_xys")));
  BodyParams seen{motion.global_orient, motion.body_pose, motion.betas, translation[0].to(Device::cpu())};
  BodyParams world = roll_out(motion, inputs.at("cam_angvel"), config.compat.gv_y_up);

  const bool flips = config.sampling.flip_test && inputs.contains("flip_test/kp2d");
  if (flips) {
    StateDict flipped;
    for (const auto& [name, value] : inputs) {
      if (name != "music_embed" && name != "audio_array") flipped.set(name, value);
    }
    flipped.merge(inputs.under("flip_test/"));
    const Decoded second = codec.decode(predict(config, network, flipped, "flip_test/").motion[0]);
    const BodyParams other = mirrored({second.global_orient, second.body_pose, second.betas, seen.transl});
    seen.global_orient = halfway(seen.global_orient, other.global_orient);
    world.body_pose = seen.body_pose = halfway(seen.body_pose, other.body_pose);
    world.betas = seen.betas = (seen.betas + other.betas) / 2;
  }
  if (config.sampling.postproc) {
    world.transl = steady_translation(world, prediction.contacts, body);
    world.body_pose = pinned_pose(world, prediction.contacts, body);
    if (!flips) seen.body_pose = world.body_pose;
  }
  return {prediction, seen, world};
}

}  // namespace kinema::genmo
