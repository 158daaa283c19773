#include "trainers/genmo/inputs.h"

#include "engine/ops/ops.h"
#include "models/geometry/view.h"

namespace kinema::genmo {
namespace {

using io::Object;

/// One text applies everywhere, and several each within its window.
StateDict texts_of(const Object& conditions, const ModelConfig& model) {
  const Object given = conditions["text_embed"];
  require(given.as_tensor().numel() > 0, given.where(), " is empty");
  const Tensor all = given.as_tensor().rank() == 2 ? read_array(given, {-1, model.encoded_text_dim}).unsqueeze(0)
                                                   : read_array(given, {-1, -1, model.encoded_text_dim});
  const Tensor texts = padded(all.transpose(0, 1), model.max_text_len, true).transpose(0, 1).contiguous();
  if (!conditions.contains("window_start")) return {{"text_embed", texts.narrow(0, 0, 1)}};
  const Tensor starts = read_array(conditions["window_start"], {texts.size(0)}),
               ends = read_array(conditions["window_end"], {texts.size(0)});
  for (int64_t i = 0; i < texts.size(0); ++i) {
    require(starts[i].item() < std::min(ends[i].item(), 1.0), conditions.where(), ": window ", i,
            " covers nothing. Windows are shares of the length, from 0 to 1");
  }
  return {{"multi_text_data/text_embed", texts},
          {"multi_text_data/window_start", starts},
          {"multi_text_data/window_end", ends}};
}

/// A fifth larger than the confident keypoints [frames, 17, 3].
Tensor boxes_around(const Tensor& keypoints, double threshold) {
  const Planes points = Planes::of(keypoints);
  // A keypoint that is not confident moves to the middle of those that are.
  const Tensor confident = points.z > threshold, count = clamp(sum(flag(confident), {-1}, true), 1, INFINITY);
  const auto kept = [&](const Tensor& x) { return where(confident, x, sum(x * confident, {-1}, true) / count); };
  const Box tight = Box::around({kept(points.x), kept(points.y)});
  return Box{tight.x, tight.y, clamp(1.2 * tight.side, 1, INFINITY)}.packed();
}

}  // namespace

int64_t frames_in_conditions(const Object& conditions) {
  int64_t frames =
      conditions.contains("audio_array") ? ceil_div(count_rows(conditions["audio_array"]), kAudioPerFrame) : 0;
  for (const char* name : {"kp2d", "bbx_xys", "f_imgseq", "cam_angvel", "music_embed"}) {
    if (conditions.contains(name)) frames = std::max(frames, count_rows(conditions[name]));
  }
  return frames;
}

StateDict inputs_of(const Object& given, int64_t frames, const Options& options) {
  const ModelConfig& model = options.model;
  if (frames == 0) frames = frames_in_conditions(given);
  if (frames == 0) frames = options.data.motion_frames;
  Object conditions = given;
  const auto rows = [&](const char* name) { return conditions.contains(name) ? count_rows(conditions[name]) : 0; };
  if (conditions.contains("kp2d")) {
    require(conditions.contains("K_fullimg"), given.where(), " has keypoints, so it needs the camera's K_fullimg too");
    if (!conditions.contains("bbx_xys")) {
      const Tensor keypoints = read_array(given["kp2d"], {-1, kCocoKeypoints, 3});
      conditions.set("bbx_xys", boxes_around(keypoints, options.sampling.keypoint_threshold));
    }
  }
  if (conditions.contains("T_w2c") && !conditions.contains("cam_angvel")) {
    const Range all{0, given["T_w2c"].as_tensor().rank() == 2 ? frames : rows("T_w2c")};
    conditions.set("cam_angvel", camera_turns(rotations_of(poses_in(read_steady(given["T_w2c"], all, {4, 4})))));
  }

  StateDict inputs{{"length", full({}, static_cast<double>(frames), DType::i64)},
                   {"kp2d", zeros({frames, kCocoKeypoints, 3})},
                   {"bbx_xys", ones({frames, 3})},
                   {"K_fullimg", padded(synthetic_intrinsics(options.data.focal_rule).unsqueeze(0), frames)},
                   {"cam_angvel", camera_turns(std::vector<Quat>(frames))}};
  const auto put = [&](const std::string& name, const Dims& row) {
    if (!conditions.contains(name)) return;
    const Tensor values = read_rows(conditions[name], {0, rows(name.c_str())}, row);
    inputs.set(name, padded(values, frames));
  };
  for (const std::string pass : {"", "flip_test/"}) {
    put(pass + "kp2d", {kCocoKeypoints, 3});
    put(pass + "bbx_xys", {3});
    put(pass + "cam_angvel", {6});
    if (model.takes("f_imgseq")) put(pass + "f_imgseq", {model.imgseq_dim});
  }
  if (conditions.contains("K_fullimg")) {
    const Object lens = conditions["K_fullimg"];
    inputs.set("K_fullimg",
               padded(read_steady(lens, {0, std::min(frames, std::max<int64_t>(rows("kp2d"), 1))}, {3, 3}), frames));
    for (const double focal : inputs.at("K_fullimg").select(1, 0).select(1, 0).to_vector<double>())
      require(focal > 0, lens.where(), " needs a positive focal length");
  }
  if (model.takes("encoded_music")) put("music_embed", {model.encoded_music_dim});
  if (conditions.contains("audio_array"))
    inputs.set("audio_array", audio_of(read_array(given["audio_array"], {-1}), {0, frames}));

  const Tensor frame = arange(frames), has_camera = frame < rows("cam_angvel");
  // A camera that is no longer known stands still.
  inputs.set("cam_angvel", where(has_camera.unsqueeze(1), inputs.at("cam_angvel"), camera_turns({Quat{}})));
  inputs.merge(
      {{"valid", conditions.contains("valid") ? padded(read_array(given["valid"], {-1}), frames) > 0 : frame >= 0},
       {"has_2d_mask", frame < rows("kp2d")},
       {"has_img_mask", frame < rows("f_imgseq")},
       {"has_cam_mask", has_camera},
       {"has_music_mask", frame < rows("music_embed")},
       {"has_audio_mask", frame * kAudioPerFrame < rows("audio_array")}},
      "mask/");

  StateDict batch = conditions.contains("text_embed") && model.encode_text ? texts_of(conditions, model) : StateDict();
  for (const auto& [name, value] : inputs) batch.set(name, value.unsqueeze(0));
  return batch;
}

}  // namespace kinema::genmo
