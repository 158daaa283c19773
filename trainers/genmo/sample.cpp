// From any mix of conditions to files: SMPL-X's parameters, BVH, a video and a sheet of frames.
#include <numbers>
#include <numeric>

#include "data/genmo/plain_layout.h"
#include "data/media.h"
#include "data/motion/bvh.h"
#include "data/motion/skeleton_video.h"
#include "data/video.h"
#include "data/wav.h"
#include "engine/io/npy.h"
#include "engine/io/torch_file.h"
#include "engine/ops/ops.h"
#include "trainers/core/log.h"
#include "trainers/core/output_names.h"
#include "trainers/genmo/inputs.h"
#include "trainers/genmo/recipe.h"
#include "trainers/genmo/text.h"

namespace kinema::trainers {

namespace fs = std::filesystem;
using namespace genmo;
using namespace geometry;
using io::Object;

namespace {

/// What the user gave, in the plain layout. One that the model cannot take is an error.
Object given_conditions(const Options& options) {
  const SampleOptions& sample = options.sample;
  Object conditions = sample.input.empty() ? Object::dict() : read_plain_arrays(sample.input);
  require(sample.input.empty() || frames_in_conditions(conditions) > 0 || conditions.contains("text_embed") ||
              conditions.contains("T_w2c"),
          sample.input, " holds no condition, such as kp2d or text_embed");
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
StateDict requested_inputs(const Options& options, Device device) {
  const SampleOptions& sample = options.sample;
  Object conditions = given_conditions(options);
  const std::vector<Prompt> prompts = parse_prompts(sample.prompt);
  if (prompts.empty()) return inputs_of(conditions, sample.frames, options);
  require(!sample.text_model.empty(),
          "a prompt needs a text encoder: give --text-model with the Hugging Face folder of the T5 model that the "
          "weights were "
          "trained with, which is google-t5/t5-3b for the published ones");
  require(!conditions.contains("text_embed"), sample.input, " has its own text_embed, so it cannot take a prompt too");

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

class Results {
 public:
  /// `truth` may be left out.
  Results(const Estimate& estimate, bool has_box, const BodyParams& truth, const BodyModel& body,
          const SampleOptions& options)
      : options_(options),
        world_(estimate.in_world.named()),
        seen_(has_box ? estimate.in_camera.named() : StateDict()) {
    // A BVH file has one skeleton, so it takes the mean shape.
    BodyParams world = estimate.in_world;
    world.betas = mean(world.betas, {0}, true).expand(world.betas.shape());
    skeleton_ = body.skeleton(world.betas[0].to_vector<double>());
    motion_ = upright(joints_of(world, body));
    if (truth.transl.defined()) truth_ = started_like(upright(joints_of(truth, body)), motion_);
  }

  void write(const fs::path& file) const {
    const std::string type = data::extension_of(file);
    if (type == ".bvh") return data::write_bvh(file, skeleton_, motion_, kFps);
    if (type == ".png") return data::write_png(file, sheet());
    if (type == ".pt")
      return io::write_torch(file, Object::dict({{"body_params_global", world_}, {"body_params_incam", seen_}}));
    if (type != ".npz") return data::write_video(file, video(), kFps);
    StateDict arrays = world_;
    arrays.merge(seen_, "incam/");
    write_plain_arrays(file, arrays);
  }

  Tensor sheet() const {
    constexpr int64_t kColumns = 6;
    std::vector<int64_t> frames;
    for (int64_t i = 0; i < kColumns; ++i) frames.push_back((2 * i + 1) * std::ssize(motion_) / (2 * kColumns));
    const int64_t margin = options_.video_size / 6;
    return data::tile_frames(draw(frames).narrow(2, margin, options_.video_size - 2 * margin).unsqueeze(0), 0);
  }

 private:
  Tensor video() const {
    std::vector<int64_t> frames(std::min(std::ssize(motion_), options_.video_frames));
    std::iota(frames.begin(), frames.end(), 0);
    if (frames.size() < motion_.size())
      note(concat("the video shows the first ", frames.size(), " frames; see sample.video_frames"));
    return draw(frames);
  }

  Tensor draw(const std::vector<int64_t>& frames) const {
    return data::draw_skeletons({&motion_, truth_.empty() ? nullptr : &truth_}, frames, options_.video_size);
  }

  const SampleOptions& options_;
  StateDict world_, seen_;
  Skeleton skeleton_;
  Motion motion_, truth_;
};

std::pair<Sequence, bool> find_sequence(const std::vector<TestSet>& sets, const std::string& wanted) {
  for (const TestSet& set : sets) {
    for (const auto& [name, load] : set.sequences) {
      if (wanted.empty() || name == wanted) return {load(), set.name == kOwnSet};
    }
  }
  fail("no test sequence is named '", wanted, "'; the first is '", sets[0].sequences[0].first, "'");
}

}  // namespace

fs::path GenmoRecipe::sample(const SampleRequest& request) {
  const std::vector<fs::path> files = sample_files(request, {".npz", ".pt", ".bvh", ".mp4", ".gif", ".png"}, "motion",
                                                   {".npz", ".bvh", ".png", video_type()});

  const SampleOptions& asked = options.sample;
  const bool is_free =
      !asked.input.empty() || !asked.audio.empty() || !asked.music.empty() || !asked.prompt.empty() || asked.frames > 0;
  require(!is_free || asked.clip.empty(), "give either --clip, or conditions and --frames");
  StateDict inputs;
  BodyParams truth;
  if (is_free) {
    inputs = requested_inputs(options, model().device());
    require(!options.model.regression_only ||
                amax(flag(inputs.at("mask/has_2d_mask")) + inputs.at("mask/has_img_mask")).item() > 0,
            "this model only estimates (model.regression_only), so it needs keypoints or image features: give --input");
  } else {
    const auto [sequence, is_own] = find_sequence(test_sets(request.split), asked.clip);
    inputs = inputs_of(sequence.conditions, sequence.truth.frames(), options);
    if (is_own) truth = sequence.truth;
  }
  const bool has_box = amax(inputs.at("bbx_xys")).item() > 1;
  const Results results(estimate(inputs), has_box, truth, bodies_->skeletons(), asked);

  if (request.events != nullptr) request.events->image("samples/frames", results.sheet(), request.step);
  for (const fs::path& file : files) results.write(file);
  return files.back();
}

}  // namespace kinema::trainers
