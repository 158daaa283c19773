#include "models/genmo/observer.h"

#include "engine/core/random.h"
#include "engine/ops/ops.h"
#include "models/genmo/statistics.h"

namespace kinema::genmo {
namespace {

constexpr double kNearest = 0.3;  ///< a point closer to the camera is out of sight
constexpr int64_t kFirstLegKeypoint = 11;

/// [keypoint, itself and those that it hangs from]. The face hangs from both shoulders.
Tensor lineage() {
  constexpr std::pair<int, int> kHangsFrom[]{{0, 5}, {0, 6}, {1, 0},  {2, 0},   {3, 1},   {4, 2},   {7, 5},
                                             {8, 6}, {9, 7}, {10, 8}, {13, 11}, {14, 12}, {15, 13}, {16, 14}};
  const Tensor table = flag(equal(arange(kCocoKeypoints).unsqueeze(1), arange(kCocoKeypoints)));
  for (const auto& [child, parent] : kHangsFrom) table[child].add_(table[parent].clone());
  return table;
}

Tensor per_clip(const Tensor& x) { return x.reshape({-1, 1, 1}); }

/// The data set's box where it has one, and else one drawn around the body.
Box choose_box(const StateDict& batch, const Lens& lens, const Tensor& vertices, const ModeDraws& draws) {
  Planes points = Planes::of(vertices);
  points.z = clamp(points.z, kNearest, INFINITY);
  const Box tight = Box::around(lens.project(points));
  const auto draw = [&](const char* name) { return draws.uniform(name, vertices.shape().slice(0, 2)).unsqueeze(-1); };
  const Tensor slack = tight.side * (0.05 + 0.3 * draw("bbx_scale_u"));
  const Box drawn{tight.x + slack * (0.8 * draw("bbx_x_u") - 0.4), tight.y + slack * (0.8 * draw("bbx_y_u") - 0.4),
                  tight.side + slack};
  return Box::of(where(per_clip(batch.at("mask/bbx_xys")), batch.at("bbx_xys"), drawn.packed()));
}

}  // namespace

Tensor ModeDraws::uniform(const std::string& name, const Dims& shape) const {
  return random_uniform(concat(mode, '/', name), shape);
}

Tensor ModeDraws::normal(const std::string& name, const Dims& shape) const {
  return random_normal(concat(mode, '/', name), shape);
}

Tensor ModeDraws::chance(const std::string& name, const Dims& shape, double probability) const {
  return flag(uniform(name, shape) < probability);
}

Tensor ModeDraws::integer(const std::string& name, const Dims& shape, const Operand& low, const Operand& high) const {
  const Tensor drawn = uniform(name, shape);
  // A supplied draw is the number itself.
  return random_state().supplied.contains(concat(mode, '/', name)) ? drawn : low + floor(drawn * high - drawn * low);
}

void set_keypoints(Conditions& conditions, const Tensor& points, const Tensor& visible, const Tensor& trusted,
                   const Tensor& box_description) {
  conditions.merge({{"obs", points},
                    {"has/obs", visible * trusted},
                    {"f_cliffcam", box_description},
                    {"has/f_cliffcam", flag(sum(visible, {-1}) > 3)}});
}

Observer::Observer(const Config& config, int64_t frames, Device device)
    : config_(config),
      frames_(arange(frames, device).to(DType::f32)),
      slots_(arange(std::max(config.masks.whole_body.max_num_drops, config.masks.joints.max_num_drops), device)),
      lineage_(lineage().to(device)),
      legs_(flag(arange(kCocoKeypoints, device) >= kFirstLegKeypoint)),
      bias_(constant(kKeypointBias, device).unsqueeze(1) * 0.1),
      jitter_(constant(kKeypointJitter, device).unsqueeze(1) * 0.05),
      peak_(constant(kKeypointPeak, device).unsqueeze(1) * 0.3),
      peak_rarity_(constant(kKeypointPeakRarity, device)) {}

Tensor Observer::jittered(const Tensor& keypoints, const ModeDraws& draws) const {
  const Dims& shape = keypoints.shape();
  const Tensor outlier = flag(draws.uniform("peak_u", shape.slice(0, 3)) * peak_rarity_ < 0.005).unsqueeze(-1);
  return keypoints + (bias_ * draws.normal("bias", {shape[0], kCocoKeypoints, 3})).unsqueeze(1) +
         jitter_ * draws.normal("jitter", shape) +
         peak_ * random_normal(draws.mode + "/peak", {3}, Per::batch) * outlier;
}

Tensor Observer::between(const Tensor& start, const Tensor& count) const {
  return flag(frames_ >= start.unsqueeze(-1)) * flag(frames_ < (start + count).unsqueeze(-1));
}

Tensor Observer::with_whole_limb(const Tensor& hidden) const { return flag(linear(hidden, lineage_) < 0.5); }

Tensor Observer::spans(const std::string& name, const SpanMask& mask, const Tensor& length,
                       const ModeDraws& draws) const {
  const Dims clips = length.shape(), shape{length.size(0), mask.max_num_drops};
  const Tensor frames = length.to(DType::f32).unsqueeze(1);
  const Tensor count = draws.integer(name + "/count", clips, 1, mask.max_num_drops + 1) *
                       draws.chance(name + "/u", clips, mask.drop_prob);
  const Tensor longest =
      clamp(frames, static_cast<double>(mask.min_drop_nframes), static_cast<double>(mask.max_drop_nframes));
  const Tensor size = draws.integer(name + "/len", shape, mask.min_drop_nframes, longest + 1);
  const Tensor start = draws.integer(name + "/start", shape, 0, clamp(frames - size, 1, INFINITY));
  return between(start, size * flag(slots_.narrow(0, 0, mask.max_num_drops) < count.unsqueeze(1)));
}

Tensor Observer::unhidden(const Tensor& length, const ModeDraws& draws) const {
  const MaskConfig& masks = config_.masks;
  const int64_t clips = length.size(0), frames = frames_.size(0);
  const Tensor flicker = draws.chance("visible_u", {clips, frames, kCocoKeypoints}, 0.03);
  const Tensor joints = draws.chance("body_mask_cfg/joint_u", {clips, masks.joints.max_num_drops, kCocoKeypoints},
                                     masks.joints.joint_drop_prob);
  const Tensor limbs =
      sum(spans("body_mask_cfg", masks.joints, length, draws).unsqueeze(-1) * joints.unsqueeze(2), {1});
  const Tensor legs = between(draws.integer("legs_start", {clips}, 0, std::max<int64_t>(frames - 90, 1)),
                              draws.integer("legs_len", {clips}, 30, 90) * draws.chance("legs_u", {clips}, 0.03));
  const Tensor whole = sum(spans("mask_cfg", masks.whole_body, length, draws), {1});
  return with_whole_limb(flicker + limbs + legs.unsqueeze(-1) * legs_ + whole.unsqueeze(-1));
}

Observer::Observation Observer::operator()(const StateDict& batch, const Body::Points& truth,
                                           const ModeDraws& draws) const {
  const MaskConfig& masks = config_.masks;
  const auto mask = [&](const char* name) { return flag(batch.at(concat("mask/", name))); };
  const auto clips = [&](const char* name, double probability) {
    return draws.chance(name, batch.at("length").shape(), probability).unsqueeze(1);
  };
  const Lens lens(batch.at("K_fullimg"));
  const Box box = choose_box(batch, lens, truth.vertices, draws);

  const Planes made = lens.project(Planes::of(jittered(truth.keypoints, draws))), found = Planes::of(batch.at("kp2d"));
  const Tensor detected = per_clip(mask("vitpose").unsqueeze(1) * clips("vitpose_u", 0.5)) > 0;
  const BoxedPoints boxed = in_box({where(detected, found.x, made.x), where(detected, found.y, made.y)}, box);
  const Tensor visible = where(detected, flag(found.z > 0.5), flag(made.z >= kNearest)) *
                         unhidden(batch.at("length"), draws) * mask("has_2d_mask").unsqueeze(-1);

  // A clip with text or sound may lose its video and its camera, so that it teaches generation.
  const Tensor generates =
      flag(flag(batch.at("has_text")).unsqueeze(1) + mask("has_audio_mask") + mask("has_music_mask") > 0);
  Tensor has_video = flag(sum(visible, {-1}) > 3), shown = visible * mask("valid").unsqueeze(-1);
  if (draws.mode != "regression" || !masks.regression_no_img_mask) {
    has_video = has_video * (1 - generates * clips("mask_img_u", masks.mask_img_prob));
    shown = shown * has_video.unsqueeze(-1);
  }

  Conditions conditions{
      {"f_cam_angvel", batch.at("cam_angvel")},
      {"has/f_cam_angvel", mask("has_cam_mask") * (1 - generates * clips("mask_cam_u", masks.mask_cam_prob))},
      {"has/f_imgseq", mask("has_img_mask") * has_video},
      {"has/encoded_music", mask("has_music_mask") * (1 - clips("music_u", masks.music_mask_prob))},
      {"has/encoded_audio", mask("has_audio_mask") * (1 - clips("audio_u", masks.audio_mask_prob))}};
  set_keypoints(conditions, boxed.points, shown, boxed.inside, lens.describe(box));
  if (config_.model.takes("f_imgseq")) conditions.set("f_imgseq", batch.at("f_imgseq").to(DType::f32));
  if (config_.model.takes("encoded_music")) conditions.set("encoded_music", batch.at("music_embed").to(DType::f32));
  for (const std::string& name : config_.model.in_attr) {
    if (name == "obs") continue;
    const Tensor present = conditions.at("has/" + name);
    conditions.set("has/" + name, present * (1 - draws.chance("null_u/" + name, present.shape(), masks.uncond_prob)));
  }
  return {box, conditions};
}

}  // namespace kinema::genmo
