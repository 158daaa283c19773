// GENMO's reference cases.
#include "trainers/genmo/replay.h"

#include "data/genmo/sets.h"
#include "engine/ops/ops.h"
#include "models/genmo/world.h"
#include "models/metrics/pose.h"
#include "trainers/genmo/options.h"
#include "trainers/genmo/recipe.h"

namespace kinema::trainers {
namespace {

using namespace genmo;

class Replay {
 public:
  explicit Replay(const Invocation& invocation)
      : case_(invocation, "genmo"), bodies_(case_.group("weight").under("body."), "the case's body") {
    const KeyTable keys{{"optimizer.gradient_clip_val", "optimizer.max_norm"}};
    if (case_.task != "metrics") recipe_.settings.apply(keys.renamed(case_.settings));
    case_.run({{"forward", [&] { forward(); }},
               {"train", [&] { train(); }},
               {"sample", [&] { sample(); }},
               {"codec", [&] { codec(); }},
               {"camera", [&] { camera(); }},
               {"metrics", [&] { metrics(); }}});
  }

 private:
  StateDict input(int64_t step) const { return case_.group(concat("input/", step)); }

  void put(const Prediction& prediction, int64_t step = 0) {
    case_.put_outputs(
        step,
        {{"pred_x", prediction.motion}, {"pred_cam", prediction.camera}, {"static_conf_logits", prediction.contacts}});
  }

  void build() {
    recipe_.build({case_.device});
    recipe_.model().load(case_.weights_without("body."), "the case");
  }

  void forward() {
    const nn::Weights weights({.device = case_.device, .frozen = true});
    const Denoiser denoiser(weights.root() / kDenoiserScope, options_.model);
    weights.load(case_.group("weight"), "the case");
    for (int64_t step = 0; step < case_.steps; ++step) {
      const StateDict in = case_.input(step), many = in.under("multi_text_data/");
      const auto floats = [&](const char* name) { return in.contains(name) ? in.at(name).to(DType::f32) : Tensor(); };
      const std::vector<Text> texts =
          many.empty() ? std::vector<Text>{{floats("encoded_text")}}
                       : texts_on_windows(floats("multi_text_data/text_embed"), many.at("window_start"),
                                          many.at("window_end"), in.at("xt").size(1));
      const Prediction prediction = denoiser(floats("xt"), in.at("t"), floats("f_cond"), in.at("length"), texts);
      put(prediction, step);
      case_.put_output(step, "pred_context", prediction.context);
    }
  }

  void train() {
    recipe_.loop.batch_size = input(0).at("length").size(0);
    options_.data.motion_frames = input(0).at("kp2d").size(1);
    // The batches of a case are its epoch.
    recipe_.loop.train_samples = case_.steps * recipe_.loop.batch_size;
    build();
    recipe_.use_body(bodies_.training_body(case_.device));
    case_.train(recipe_, {});
  }

  void sample() {
    build();
    StateDict supplied = case_.draws(0);
    for (const auto& [name, noise] : case_.draws(0)) {
      for (int64_t i = 0; name.ends_with("step_noise") && i < noise.size(0); ++i)
        supplied.set(concat(name, '/', i), noise[i]);
    }
    Estimate result;
    Case::infer(
        recipe_, [&] { result = estimate(options_, recipe_.network(), bodies_.skeletons(), case_.input()); }, supplied);
    put(result.prediction);
    case_.put_outputs(0, result.in_camera.named(), "incam/");
    case_.put_outputs(0, result.in_world.named(), "global/");
    if (!options_.model.regression_only) case_.put_output(0, "timesteps", from_vector(options_.sampling.timesteps()));
  }

  void codec() {
    const Codec codec(options_.compat, case_.device);
    const Body body = bodies_.training_body(case_.device);
    std::map<std::string, std::vector<Tensor>> results;
    for (int64_t clip = 0; clip < input(0).at("x").size(0); ++clip) {
      StateDict in;
      for (const auto& [name, value] : input(0)) in.set(name, value[clip]);
      StateDict out = encode(codec, body, in);
      out.merge(decode(codec, in, out.at("cam_angvel")));
      for (const auto& [name, value] : out) results[name].push_back(value);
    }
    for (const auto& [name, values] : results) case_.put_output(0, name, stack(values, 0));
  }

  StateDict encode(const Codec& codec, const Body& body, const StateDict& in) const {
    const std::vector<double> gravity = in.at("gravity_vec").to_vector<double>();
    const Clip clip =
        options_.clip_maker(bodies_).seen_by(BodyParams::of(in.under("smpl_params_w/")), poses_in(in.at("T_w2c")),
                                             {gravity.at(0), gravity.at(1), gravity.at(2)});
    const auto batched = [&](const Tensor& x) { return x.to(case_.device).unsqueeze(0); };
    const auto on_device = [&](const BodyParams& p) {
      return BodyParams{batched(p.global_orient), batched(p.body_pose), batched(p.betas), batched(p.transl)};
    };
    const BodyParams seen = on_device(clip.in_camera), world = on_device(clip.in_world);
    const Tensor encoded = codec.encode(seen.rotations(), seen.betas, batched(clip.to_gravity_view),
                                        world.rotations().select(2, 0), world.transl)[0];
    const Body::Points points = body(world.rotations(), world.betas, world.transl);
    return {{"global_orient_c", clip.in_camera.global_orient},
            {"transl_c", clip.in_camera.transl},
            {"R_c2gv", clip.to_gravity_view},
            {"cam_angvel", clip.camera_turns},
            {"encoded", encoded},
            {"encoded_velocity", encoded.narrow(1, kVelocityAt, 3)},
            {"joints22", points.joints[0]},
            {"verts437", points.vertices[0]},
            {"coco17", points.keypoints[0]},
            {"static_gt", contacts_of(points.joints, options_.loss.vel_thr)[0]}};
  }

  StateDict decode(const Codec& codec, const StateDict& in, const Tensor& camera_turns) const {
    const Decoded decoded = codec.decode(in.at("x").to(case_.device));
    const BodyParams rolled = roll_out(decoded, camera_turns, options_.compat.gv_y_up);
    BodyParams steadied = rolled;
    steadied.transl = steady_translation(rolled, in.at("static_conf_logits"), bodies_.skeletons());
    return {{"decoded/body_pose", decoded.body_pose},
            {"decoded/betas", decoded.betas},
            {"decoded/global_orient", decoded.global_orient},
            {"decoded/global_orient_gv", decoded.global_orient_gv},
            {"decoded/local_transl_vel", decoded.local_transl_vel},
            {"rollout/global_orient", rolled.global_orient},
            {"rollout/transl", rolled.transl},
            {"post/transl", steadied.transl},
            {"post/body_pose", pinned_pose(steadied, in.at("static_conf_logits"), bodies_.skeletons())}};
  }

  void camera() {
    for (int64_t step = 0; step < case_.steps; ++step) {
      RecordedDraws recorded(case_.draws(step));
      const auto cameras =
          synthetic_camera(input(step).at("w_j3d"), options_.data.camera, options_.data.focal_rule, recorded);
      case_.put_output(step, "T_w2c", matrices_of(cameras));
    }
  }

  void metrics() {
    Dims pelvis;
    for (const int64_t joint : case_.take("metrics.pelvis_idxs").as_ints()) pelvis.push_back(joint);
    const double fps = case_.take("metrics.fps", kFps).as_double();
    recipe_.settings.apply(case_.settings);
    std::map<std::string, std::vector<double>> totals;
    for (int64_t step = 0; step < case_.steps; ++step) {
      const Tensor frames = places_of_true(input(step).at("valid"));
      const auto track = [&](const char* joints, const char* surface) {
        const auto kept = [&](const char* name) {
          return index_select(input(step).at(name).to(DType::f32), 0, frames).to(case_.device);
        };
        return BodyTrack{kept(joints), kept(surface)};
      };
      for (const PoseErrors& errors :
           {camera_errors(track("pred_j3d", "pred_verts"), track("target_j3d", "target_verts"), pelvis, fps),
            world_errors(track("pred_j3d_glob", "pred_feet_glob"), track("target_j3d_glob", "target_feet_glob"))}) {
        for (const auto& [name, values] : errors) {
          case_.put_output(step, name, from_vector(values));
          totals[name].insert(totals[name].end(), values.begin(), values.end());
        }
      }
    }
    for (const auto& [name, values] : totals)
      case_.put_output(case_.steps - 1, "mean/" + name, mean(from_vector(values)));
  }

  Case case_;
  Bodies bodies_;
  GenmoRecipe recipe_;
  Options& options_ = *recipe_.options;
};

}  // namespace

void replay_genmo(const Invocation& invocation) { const Replay replay(invocation); }

}  // namespace kinema::trainers
