#include "models/genmo/objective.h"

#include "engine/core/precision.h"
#include "engine/core/random.h"
#include "engine/ops/ops.h"
#include "models/geometry/tensors.h"

namespace kinema::genmo {
namespace {

constexpr double kNearest = 0.3;

/// Masked elements count in the denominator.
Tensor masked_square(const Tensor& error, const Tensor& mask) { return sum_of_squares(error * mask) / error.numel(); }

Tensor within(const Tensor& x, double low, double high) { return flag(x > low) * flag(x < high); }

/// The squared distance in box sides, of the points that are in front of the camera and truly in the box.
Tensor reprojection_loss(const Tensor& predicted, const Tensor& truth, const Lens& lens, const Box& box,
                         const Tensor& frames) {
  const Planes want = lens.project(Planes::of(truth));
  Planes points = Planes::of(predicted);
  const Tensor counts = frames * flag(want.z > kNearest) * flag(points.z.detach() > kNearest) *
                        within((want.x - box.x) / box.side, -0.5, 0.5) * within((want.y - box.y) / box.side, -0.5, 0.5);
  const Tensor counted = counts > 0, weight = where(counted, 1 / box.side, 0);
  points.z = where(counted, points.z, 1);
  const Planes got = lens.project(points);
  return (masked_square(got.x - want.x, weight) + masked_square(got.y - want.y, weight)) / 2;
}

Tensor crop_camera_loss(const Tensor& predicted, const Tensor& target, const Tensor& keypoints, const Box& box,
                        const Tensor& frames) {
  const Tensor counts = frames * flag(amin(keypoints.select(-1, 2), {-1}, true) > kNearest) * flag(box.side > 0) *
                        within(target.narrow(-1, 0, 1), 0.3, 5) * within(target.narrow(-1, 1, 1), -3, 3) *
                        within(target.narrow(-1, 2, 1), -3, 3);
  return masked_square(predicted - where(counts > 0, target, 0), counts);
}

/// Each clip's modes follow one another, so that dropout does not depend on how ranks share the batch.
StateDict interleaved(const std::vector<StateDict>& modes) {
  StateDict joined;
  for (const auto& [name, first] : modes[0]) {
    std::vector<Tensor> parts;
    for (const StateDict& mode : modes) parts.push_back(mode.at(name));
    joined.set(name, parts.size() == 1 ? first : stack(parts, 1).flatten(0, 1));
  }
  return joined;
}

}  // namespace

struct Objective::Targets {
  Tensor valid;  ///< [batch, frames, 1]
  Tensor encoded, contacts, betas, translation, world_orientation, world_translation;
  Body::Points points;  ///< in the camera's frame
};

Objective::Objective(const Config& config, const Network& network, const Body& body, int64_t frames, Device device)
    : config_(config),
      network_(network),
      body_(body),
      codec_(config.compat, device),
      observer_(config, frames, device),
      noising_({config.noise_schedule, kTimesteps}, device),
      earlier_(flag(arange(frames, device) < arange(frames, device).unsqueeze(1))),
      world_channels_(flag(arange(kChannels, device) >= config.compat.incam_only_from)) {}

Objective::Targets Objective::targets_of(const StateDict& batch) const {
  const BodyParams seen = BodyParams::of(batch.under("smpl_params_c/")),
                   world = BodyParams::of(batch.under("smpl_params_w/"));
  const Tensor rotations = seen.rotations(), world_rotations = world.rotations();
  const Tensor orientation = world_rotations.select(2, 0);
  return {
      flag(batch.at("mask/valid")).unsqueeze(-1),
      codec_.encode(rotations, seen.betas, batch.at("R_c2gv"), orientation, world.transl),
      contacts_of(body_.mesh.joints(world_rotations, world.betas) + world.transl.unsqueeze(2), config_.loss.vel_thr),
      seen.betas,
      seen.transl,
      orientation,
      world.transl,
      body_(rotations, seen.betas, seen.transl)};
}

StateDict Objective::inputs_of(const StateDict& batch, const Targets& targets, const ModeDraws& draws,
                               bool training) const {
  const Dims clips = batch.at("length").shape();
  auto [box, inputs] = observer_(batch, targets.points, draws);
  inputs.merge({{"box", box.packed()}, {"length", batch.at("length")}});
  if (draws.mode == "regression") {
    inputs.set("timestep", full(clips, kTimesteps - 1, DType::i64, earlier_.device()));
    inputs.set("noisy", zeros_like(targets.encoded));
  } else {
    const Tensor timestep = draws.integer("t", clips, 0, kTimesteps).to(DType::i64);
    inputs.set("timestep", timestep);
    inputs.set("noisy",
               noising_(targets.valid * targets.encoded, timestep, draws.normal("noise", targets.encoded.shape())));
  }
  if (config_.model.encode_text) {
    const Tensor kept = 1 - draws.chance("text_u", clips, training ? config_.model.text_mask_prob : 0);
    inputs.set("text", batch.at("text_embed") * kept.reshape({-1, 1, 1}));
  }
  return inputs;
}

StateDict Objective::losses(const StateDict& batch, const Targets& targets, const Box& box,
                            const Prediction& prediction) const {
  const LossConfig& weights = config_.loss;
  const auto clips_with = [&](const char* mask) { return flag(batch.at(concat("mask/", mask))).reshape({-1, 1, 1}); };
  const Tensor &valid = targets.valid, without_world = clips_with("spv_incam_only"),
               in_world = valid * (1 - without_world);
  const Lens lens(batch.at("K_fullimg"));

  const Tensor plain = codec_.restore(prediction.motion), betas = plain.narrow(-1, kBetasAt, kSmplxBetas);
  const Tensor rows = cat({plain.narrow(-1, kOrientAt, 6), plain.narrow(-1, 0, kBetasAt)}, -1);
  const Box safe_box{box.x, box.y, where(box.side > 0, box.side, 1)};
  const Body::Points got = body_(rotation_from_6d(rows.unflatten(-1, {kBodyJoints, 6})), betas,
                                 lens.translation(prediction.camera, safe_box));
  const Body::Points& want = targets.points;
  const auto from_root = [](const Body::Points& p) { return (p.joints - p.joints.narrow(2, 0, 1)).flatten(2); };
  const auto from_hips = [](const Body::Points& p) {
    return (p.vertices - mean(p.keypoints.narrow(2, 11, 2), {2}, true)).flatten(2);
  };

  StateDict terms;
  Tensor total = zeros({}, DType::f32, valid.device());
  const auto add = [&](const char* name, double weight, const std::function<Tensor()>& term) {
    if (weight == 0) return;
    terms.set(name, term());
    total = total + weight * terms.at(name);
  };
  add("simple_loss", weights.simple, [&] {
    return masked_square(prediction.motion - targets.encoded, valid * (1 - without_world * world_channels_));
  });
  add("cr_j3d_loss", weights.cr_j3d, [&] { return masked_square(from_root(got) - from_root(want), valid); });
  add("transl_c_loss", weights.transl_c, [&] {
    return crop_camera_loss(prediction.camera, lens.crop_camera(targets.translation, box), want.keypoints, box, valid);
  });
  add("j2d_loss", weights.j2d, [&] { return reprojection_loss(got.joints, want.joints, lens, box, in_world); });
  add("cr_vert_loss", weights.cr_verts, [&] { return masked_square(from_hips(got) - from_hips(want), valid); });
  add("verts2d_loss", weights.verts2d,
      [&] { return reprojection_loss(got.vertices, want.vertices, lens, box, in_world); });
  add("shape_loss", weights.shape_loss, [&] { return masked_square(betas - targets.betas, valid); });
  add("transl_w_loss", weights.transl_w, [&] {
    const Tensor steps =
        geometry::small_product(targets.world_orientation, plain.narrow(-1, kVelocityAt, 3).unsqueeze(-1));
    const Tensor travelled = linear(steps.squeeze(-1).transpose(1, 2), earlier_).transpose(1, 2);
    return mean(abs(targets.world_translation.narrow(1, 0, 1) + travelled - targets.world_translation) * in_world);
  });
  add("static_conf_loss", weights.static_conf_bce, [&] {
    const Tensor &logits = prediction.contacts, softplus = logsumexp(stack({logits, zeros_like(logits)}, -1), -1);
    return mean((softplus - logits * targets.contacts) * (in_world * (1 - clips_with("invalid_contact"))));
  });
  terms.set("loss", total);
  return terms;
}

StateDict Objective::operator()(const StateDict& batch, bool training) const {
  const std::vector<std::string>& modes = config_.model.train_modes;
  const int64_t count = std::ssize(modes);
  const Precision of_network = current_precision();
  const PrecisionScope exact(Precision::fp32);

  const Targets targets = targets_of(batch);
  std::vector<StateDict> inputs;
  for (const std::string& mode : modes) {
    inputs.push_back(inputs_of(batch, targets, {mode}, training));
    // Batch norm keeps the modes apart.
    const PrecisionScope rounded(of_network);
    if (config_.model.takes("encoded_audio"))
      inputs.back().set("encoded_audio", network_.encode_audio(batch.at("audio_array").to(DType::f32)));
  }

  const Prediction all = [&] {
    const StateDict joined = interleaved(inputs);
    const PrecisionScope rounded(of_network);
    const RandomScope draws({random_state().clock, random_state().first_sample * count});
    return network_.denoiser(joined.at("noisy"), joined.at("timestep"), network_.embed(joined), joined.at("length"),
                             {{joined.find("text")}});
  }();

  StateDict results{{"loss", zeros({}, DType::f32, earlier_.device())}};
  for (int64_t i = 0; i < count; ++i) {
    const auto own = [&](const Tensor& x) { return x.unflatten(0, {x.size(0) / count, count}).select(1, i); };
    const Prediction prediction{own(all.motion), own(all.camera), own(all.contacts)};
    StateDict terms = losses(batch, targets, Box::of(inputs[i].at("box")), prediction);
    terms.merge(
        {{"pred_x", prediction.motion}, {"pred_cam", prediction.camera}, {"static_conf_logits", prediction.contacts}});
    results.merge(terms, modes[i] + "/");
    results.set("loss", results.at("loss") + terms.at("loss"));
  }
  return results;
}

}  // namespace kinema::genmo
