// From any mix of conditions to files: SMPL-X's parameters, BVH, a video and a sheet of frames.
#include <numbers>

#include "data/genmo/plain_layout.h"
#include "data/motion/bvh.h"
#include "data/wav.h"
#include "engine/io/npy.h"
#include "engine/io/torch_file.h"
#include "engine/ops/ops.h"
#include "trainers/core/log.h"
#include "trainers/core/motion_pictures.h"
#include "trainers/genmo/inputs.h"
#include "trainers/genmo/recipe.h"
#include "trainers/genmo/text.h"

namespace kinema::trainers {

namespace fs = std::filesystem;
using namespace genmo;
using namespace geometry;
using io::Object;

namespace {

Object holding_a_condition(Object arrays) {
  require(frames_in_conditions(arrays) > 0 || arrays.contains("text_embed") || arrays.contains("T_w2c"), arrays.where(),
          " holds no condition, such as kp2d or text_embed");
  return arrays;
}

/// Adds the sound that the settings name. A condition that the model cannot take is an error.
Object given_conditions(Object conditions, const Options& options) {
  const SampleOptions& sample = options.sample;
  if (!sample.audio.empty()) conditions.set("audio_array", data::read_wav(sample.audio, kAudioRate));
  if (!sample.music.empty()) {
    const Object music = Object(io::read_npy(sample.music)).from(sample.music);
    conditions.set("music_embed", read_array(music, {-1, options.model.encoded_music_dim}));
  }
  for (const auto& [array, condition] : {std::pair{"kp2d", "obs"},
                                         {"f_imgseq", "f_imgseq"},
                                         {"music_embed", "encoded_music"},
                                         {"audio_array", "encoded_audio"}}) {
    require(!conditions.contains(array) || options.model.takes(condition), "this model cannot use ", array,
            ": it was trained without ", condition, " in model.in_attr");
  }
  const bool reads = options.model.encode_text && options.model.text_encoder_mode != "none";
  require(reads || (sample.prompt.empty() && !conditions.contains("text_embed")),
          "this model was trained without text");
  return conditions;
}

/// The inputs for the user's conditions and prompts. Prompts that end after the other conditions lengthen the sequence.
StateDict inputs_with_prompts(const Object& arrays, const Options& options, Device device) {
  const SampleOptions& sample = options.sample;
  Object conditions = given_conditions(arrays, options);
  const std::vector<Prompt> prompts = parse_prompts(sample.prompt);
  if (prompts.empty()) return inputs_of(conditions, sample.frames, options);
  require(!sample.text_model.empty(),
          "a prompt needs a text encoder: give --text-model with the Hugging Face folder of the T5 model that the "
          "weights were "
          "trained with, which is google-t5/t5-3b for the published ones");
  require(!conditions.contains("text_embed"), arrays.where(),
          " has its own text_embed, so it cannot take a prompt too");

  int64_t frames = sample.frames > 0 ? sample.frames : frames_in_conditions(conditions);
  for (const Prompt& prompt : prompts) {
    if (prompt.seconds && sample.frames == 0)
      frames = std::max<int64_t>(frames, std::lround(prompt.seconds->second * kFps));
  }
  if (frames == 0) frames = options.data.motion_frames;
  const double duration = static_cast<double>(frames) / kFps;
  std::vector<double> starts, ends;
  for (const Prompt& prompt : prompts) {
    const auto [from, to] = prompt.seconds.value_or(std::pair(0.0, duration));
    require(from < duration, "the prompt '", prompt.text, "' starts after the last of ", frames, " frames");
    starts.push_back(from / duration);
    ends.push_back(to / duration);
  }
  const Tensor texts = embed_prompts(sample.text_model, prompts, options.model.max_text_len, device).at("text_embed");
  require(texts.size(2) == options.model.encoded_text_dim, sample.text_model, " has a width of ", texts.size(2),
          ", but the model was trained on text of width ", options.model.encoded_text_dim);
  conditions.set("text_embed", texts).set("window_start", from_vector(starts)).set("window_end", from_vector(ends));
  return inputs_of(conditions, frames, options);
}

/// With +Z up and the lowest joint on the floor, as the writers take it.
Motion upright(Motion motion) {
  double lowest = INFINITY;
  for (const std::vector<Pose>& joints : motion) {
    for (const Pose& joint : joints) lowest = std::min(lowest, joint.position.y);
  }
  for (std::vector<Pose>& joints : motion) {
    for (Pose& joint : joints) joint = Pose{from_axis_angle({std::numbers::pi / 2, 0, 0}), {0, 0, -lowest}} * joint;
  }
  return motion;
}

/// Turned about the vertical and moved over the floor, to start where `other` does.
Motion started_like(Motion motion, const Motion& other) {
  const Pose from = motion[0][0], to = other[0][0];
  const Quat between = to.rotation * inverse(from.rotation), yaw = normalized(Quat{between.w, {0, 0, between.v.z}});
  const Vec3 shift = to.position - yaw * from.position;
  for (std::vector<Pose>& joints : motion) {
    for (Pose& joint : joints) joint = Pose{yaw, {shift.x, shift.y, 0}} * joint;
  }
  return motion;
}

/// Those in the camera's frame mean something only if there was a box.
StateDict arrays_of(const Estimate& estimate, const StateDict& inputs) {
  StateDict arrays = estimate.in_world.named();
  if (amax(inputs.at("bbx_xys")).item() > 1) arrays.merge(estimate.in_camera.named(), "incam/");
  return arrays;
}

std::pair<Sequence, bool> find_sequence(const std::vector<TestSet>& sets, const std::string& wanted) {
  for (const TestSet& set : sets) {
    for (const auto& [name, load] : set.sequences) {
      if (wanted.empty() || name == wanted) return {load(), set.name == kOwnSet};
    }
  }
  fail("no test sequence is named '", wanted, "'; the first is '", sets[0].sequences[0].first, "'");
}

}  // namespace

StateDict GenmoRecipe::requested_inputs(const Object& arrays) const {
  StateDict inputs = inputs_with_prompts(arrays, *options, model().device());
  require(!options->model.regression_only ||
              amax(flag(inputs.at("mask/has_2d_mask")) + inputs.at("mask/has_img_mask")).item() > 0,
          "this model only estimates (model.regression_only), so it needs keypoints or image features: give --input");
  return inputs;
}

StateDict GenmoRecipe::sample_given(const StateDict& conditions) {
  options->sampling.postproc = options->postproc.value_or(true);
  const StateDict inputs = requested_inputs(
      conditions.empty() ? Object::dict() : holding_a_condition(plain_arrays(conditions, "the input")));
  return with_version(arrays_of(estimate(inputs), inputs));
}

fs::path GenmoRecipe::sample(const SampleRequest& request) {
  const std::vector<fs::path> files = sample_files(request, {".npz", ".pt", ".bvh", ".mp4", ".gif", ".png"}, "motion",
                                                   {".npz", ".bvh", ".png", video_type()});

  const SampleOptions& asked = options->sample;
  const bool is_free =
      !asked.input.empty() || !asked.audio.empty() || !asked.music.empty() || !asked.prompt.empty() || asked.frames > 0;
  require(!is_free || asked.clip.empty(), "give either --clip, or conditions and --frames");
  StateDict inputs;
  BodyParams truth;
  if (is_free) {
    inputs =
        requested_inputs(asked.input.empty() ? Object::dict() : holding_a_condition(read_plain_arrays(asked.input)));
  } else {
    const auto [sequence, is_own] = find_sequence(test_sets(request.split), asked.clip);
    inputs = inputs_of(sequence.conditions, sequence.truth.frames(), *options);
    if (is_own) truth = sequence.truth;
  }
  const Estimate result = estimate(inputs);
  const StateDict arrays = arrays_of(result, inputs);

  // A BVH file has one skeleton, so it takes the mean shape.
  const BodyModel& body = bodies_->skeletons();
  BodyParams world = result.in_world;
  world.betas = mean(world.betas, {0}, true).expand(world.betas.shape());
  const Motion motion = upright(joints_of(world, body));
  const Motion ghost = truth.transl.defined() ? started_like(upright(joints_of(truth, body)), motion) : Motion();

  Artefacts made =
      motion_pictures({{&motion, ghost.empty() ? nullptr : &ghost}}, kFps, asked.video_size, asked.video_frames);
  made.others[".npz"] = [&](const fs::path& file) { write_plain_arrays(file, arrays); };
  made.others[".bvh"] = [&](const fs::path& file) {
    data::write_bvh(file, body.skeleton(world.betas[0].to_vector<double>()), motion, kFps);
  };
  made.others[".pt"] = [&](const fs::path& file) {
    io::write_torch(file, Object::dict({{"body_params_global", result.in_world.named()},
                                        {"body_params_incam", arrays.under("incam/")}}));
  };
  return made.write(request, files);
}

}  // namespace kinema::trainers
