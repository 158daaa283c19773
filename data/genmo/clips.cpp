#include "data/genmo/clips.h"

#include <numbers>

#include "engine/ops/ops.h"
#include "models/geometry/tensors.h"

namespace kinema::genmo {

Tensor padded(const Tensor& rows, int64_t frames, bool with_zeros) {
  const int64_t count = rows.size(0);
  if (count >= frames) return rows.narrow(0, 0, frames).contiguous();
  const Dims rest = rows.shape().with(0, frames - count);
  return cat({rows.contiguous(), with_zeros ? zeros(rest, rows.dtype()) : rows.narrow(0, count - 1, 1).expand(rest)},
             0);
}

Clip ClipMaker::seen_by(const BodyParams& world, const std::vector<Pose>& cameras, const Vec3& gravity) const {
  const std::vector<Quat> rotations = rotations_of(cameras);
  return {.in_camera = in_camera(world, cameras, bodies.skeletons()),
          .in_world = world,
          .camera_turns = camera_turns(rotations),
          .to_gravity_view = to_gravity_view(rotations, gravity, format.gv_y_up)};
}

Clip ClipMaker::filmed(const BodyParams& world, CameraKind kind, const std::string& gender, DrawStream& draws) const {
  const FocalRule rule = options.focal_rule;
  Clip clip =
      seen_by(world, synthetic_camera(bodies.joints_for_camera(world, gender), kind, rule, draws), kGravityAlongY);
  clip.intrinsics = synthetic_intrinsics(rule).unsqueeze(0);
  return clip;
}

BodyParams ClipMaker::varied(BodyParams world, DrawStream& draws) {
  std::vector<double> change(kSmplxBetas);
  for (double& beta : change) beta = 0.1 * draws.normal();
  world.betas = world.betas + geometry::pack(change, {kSmplxBetas});
  return turned(world, geometry::from_axis_angle({0, 2 * std::numbers::pi * draws.uniform(), 0}));
}

StateDict ClipMaker::item(const Clip& clip) const {
  const int64_t length = clip.length > 0 ? clip.length : clip.in_camera.frames();
  const bool has_world = clip.in_world.transl.defined();
  StateDict item{{"length", full({}, static_cast<double>(length), DType::i64)}};
  const auto put = [&](const std::string& name, const Tensor& value, const Dims& shape) {
    require(!value.defined() || value.shape().with(0, shape[0]) == shape, name, " is ", value.shape(),
            ", but the model's settings call for ", shape);
    const bool is_per_frame = name != "audio_array" && name != "text_embed";
    item.set(name, value.defined() ? padded(value, shape[0], !is_per_frame) : zeros(shape));
  };
  const StateDict world = clip.in_world.named();
  for (const auto& [name, value] : clip.in_camera.named()) {
    put("smpl_params_c/" + name, value, value.shape().with(0, frames()));
    put("smpl_params_w/" + name, world.at(name), value.shape().with(0, frames()));
  }
  put("R_c2gv", clip.to_gravity_view, {frames(), 3, 3});
  put("K_fullimg", clip.intrinsics, {frames(), 3, 3});
  put("cam_angvel", clip.camera_turns, {frames(), 6});
  put("bbx_xys", clip.boxes, {frames(), 3});
  put("kp2d", clip.keypoints, {frames(), kCocoKeypoints, 3});
  if (format.imgseq_dim > 0) put("f_imgseq", clip.image_features, {frames(), format.imgseq_dim});
  if (format.music_dim > 0) put("music_embed", clip.music, {frames(), format.music_dim});
  if (format.has_audio) put("audio_array", clip.audio, {frames() * kAudioPerFrame});
  if (format.text_dim > 0) put("text_embed", clip.text, {format.text_length, format.text_dim});

  const Tensor valid = arange(frames()) < length, never = zeros({frames()}, DType::boolean);
  for (const auto& [name, holds] : {std::pair{"valid", true},
                                    {"has_2d_mask", true},
                                    {"has_img_mask", clip.image_features.defined()},
                                    {"has_cam_mask", clip.has_camera},
                                    {"has_audio_mask", clip.audio.defined()},
                                    {"has_music_mask", clip.music.defined()}})
    item.set(concat("mask/", name), holds ? valid : never);
  for (const auto& [name, holds] : {std::pair{"has_text", clip.text.defined()},
                                    {"mask/bbx_xys", clip.boxes.defined()},
                                    {"mask/vitpose", clip.keypoints.defined()},
                                    {"mask/spv_incam_only", !has_world},
                                    {"mask/invalid_contact", !has_world || !clip.has_contacts}})
    item.set(name, full({}, holds ? 1 : 0, DType::boolean));
  return item;
}

void Clips::add(const std::string& set, const std::string& sequence, int64_t count, Make make) {
  if (counts_.empty() || counts_.back().first != set) counts_.emplace_back(set, 0);
  counts_.back().second += count;
  items_.insert(items_.end(), count, sequences_.size());
  sequences_.emplace_back(concat(set, ": ", sequence), std::move(make));
}

StateDict Clips::get(int64_t index, data::ItemRandom& random) const {
  DrawStream draws(random.below("clip", int64_t{1} << 62));
  return get(index, draws);
}

StateDict Clips::get(int64_t index, DrawStream& draws) const {
  try {
    return maker_.item(sequences_[sequence_of(index)].second(draws));
  } catch (const InputError& error) {
    fail(item_name(index), ": ", error.what());
  }
}

std::string Clips::describe() const {
  std::string sets;
  for (const auto& [set, count] : counts_) sets += concat(sets.empty() ? "" : ", ", set, ' ', count * repeats_);
  return concat(size(), " clips of ", maker_.frames(), " frames (", sets, ")");
}

}  // namespace kinema::genmo
