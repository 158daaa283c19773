// From the names of the reference cases to the recipe's.
#include "trainers/egoallo/replay.h"

#include <algorithm>

#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "models/egoallo/metrics.h"
#include "models/geometry/tensors.h"
#include "trainers/egoallo/config.h"
#include "trainers/egoallo/recipe.h"

namespace kinema::trainers {
namespace {

using namespace geometry;

void build(EgoAlloRecipe& recipe, const Case& c) {
  recipe.build({.device = c.device, .synthetic = true});
  recipe.model().load(c.group("weight"), "the case");
}

void replay_train(EgoAlloRecipe& recipe, Case& c) {
  build(recipe, c);
  const auto draws = [&](int64_t step) {
    StateDict given = c.draws(step);
    given.set("t", (given.at("t") - 0.5) / egoallo::kTimesteps);  // a uniform draw that picks that timestep
    return given;
  };
  const auto rename = [&](int64_t step) {
    c.put_output(step, "train_loss", c.output(step, "loss"));
    c.put_output(step, "learning_rate", c.output(step, "lr"));
  };
  c.train(recipe, {.draws = draws, .after_step = rename});
}

void replay_forward(EgoAlloRecipe& recipe, Case& c, bool projects) {
  build(recipe, c);
  Case::infer(recipe, [&] {
    const StateDict in = c.input();
    const egoallo::Observation observed{in.at("T_world_cpf"), in.at("T_cpf_tm1_cpf_t"),
                                        in.find("hand_positions_wrt_cpf"), in.find("mask")};
    const Tensor prediction = recipe.denoiser()(in.at("x_t_packed").to(DType::f32), in.at("t"), observed);
    for (const egoallo::Part& part : {egoallo::kBody, egoallo::kHands}) {
      if (projects && part.end() <= prediction.size(2))
        egoallo::project_matrices(prediction, part, recipe.config->sampler.proper_rotations);
    }
    c.put_output(0, "cond", egoallo::conditioning(recipe.config->model, observed));
    c.put_output(0, "x_0_packed_pred", prediction);
  });
}

void replay_sample(EgoAlloRecipe& recipe, Case& c) {
  build(recipe, c);
  const EgoAlloConfig* config = recipe.config.get();
  const EgoAlloRecipe::Paths paths(config->num_samples, unpack<Pose>(c.group("input/0").at("Ts_world_cpf")));
  const Dims shape{config->num_samples, std::ssize(paths[0]) - 1, config->model.state_width()};
  const StateDict given = c.draws();
  StateDict draws;
  for (int64_t offset : given.at("noise_offsets").to_vector<int64_t>())
    draws.set(draws.empty() ? "x" : concat("z.", draws.size()),
              given.at("noise_pool").narrow(0, offset, shape.product()).reshape(shape));
  const auto sample = [&] {
    const Tensor state = recipe.generate(paths, config->sampler.floor_z);
    for (const egoallo::Part& part : egoallo::parts_of(config->model.include_hands)) {
      const bool holds_matrices = std::string_view(part.name).ends_with("rotmats");
      c.put_output(0, part.name, holds_matrices ? part.of(state).unflatten(2, {-1, 3, 3}) : part.of(state));
    }
  };
  Case::infer(recipe, sample, draws);
}

void replay_body(const SkinnedModel& model, Case& c) {
  const StateDict in = c.group("input/0");
  std::map<std::string, std::vector<Tensor>> results;
  for (int64_t i = 0; i < in.at("betas").size(0); ++i) {
    const std::vector<double> betas = in.at("betas")[i].to_vector<double>();
    const Pose root = unpack<Pose>(in.at("T_world_root"))[i], cpf = unpack<Pose>(in.at("Ts_world_cpf"))[i];
    std::vector<Quat> rotations, recovered;
    std::vector<Mat3> matrices;
    for (const Vec3& angle : unpack<Vec3>(in.at("local_axis_angle")[i]))
      recovered.push_back(
          to_quaternion(matrices.emplace_back(to_matrix(rotations.emplace_back(from_axis_angle(angle))))));
    const Skeleton skeleton = model.body().skeleton(betas);
    const auto without_root = [](const Tensor& joints) { return joints.narrow(0, 1, joints.size(0) - 1); };
    const StateDict own{{"verts_zero", pack(model.rest_vertices(betas), {-1, 3})},
                        {"joints_zero", without_root(pack(skeleton.rest(), {-1, 3}))},
                        {"t_parent_joint", without_root(pack(skeleton.offsets, {-1, 3}))},
                        {"local_quats", pack(rotations, {-1, 4})},
                        {"local_rotmats", pack(matrices, {-1, 3, 3})},
                        {"quats_from_rotmats", pack(recovered, {-1, 4})},
                        {"Ts_world_joint", without_root(pack(skeleton.pose(root, rotations), {-1, 7}))},
                        {"verts", pack(model.skin(betas, root, rotations), {-1, 3})},
                        {"T_head_cpf", pack<Pose>({Pose{{}, skeleton.eyes}}, {7})},
                        {"T_world_root_from_cpf", pack(skeleton.pose_under(cpf, rotations), {-1, 7})[0]}};
    for (const auto& [name, value] : own) results[name].push_back(value);
  }
  for (const auto& [name, values] : results) c.put_output(0, name, stack(values, 0));
}

void replay_preprocess(const BodyModel& body, Case& c, double fps, bool fix_hands) {
  const StateDict in = c.group("input/0"), weights = c.group("weight");
  const auto betas = data::convert_betas(in.at("betas").to_vector<double>(), weights.at("A"), weights.at("b"));
  const data::Capture capture = data::capture_of_amass(in.at("poses"), in.at("trans"), betas, fps, body);
  for (const bool mirror : {false, true}) {
    auto [arrays, floor] = data::prepare_clip(capture, body, {mirror, fix_hands});
    arrays.set("floor_height", full({}, floor));
    c.put_outputs(0, arrays, mirror ? "reflect/" : "plain/");
  }
}

Motion motion_of(const Tensor& roots, const Tensor& joints) {
  Motion motion;
  for (int64_t t = 0; t < roots.size(0); ++t)
    motion.push_back(unpack<Pose>(cat({roots.narrow(0, t, 1), joints[t]}, 0)));
  return motion;
}

/// The cases give the plain name of PA-MPJPE to the authors' figure.
void replay_metrics(Case& c, int64_t step) {
  const StateDict in = c.group(concat("input/", step));
  std::vector<Motion> samples;
  for (int64_t i = 0; i < in.at("pred_T_world_root").size(0); ++i)
    samples.push_back(motion_of(in.at("pred_T_world_root")[i], in.at("pred_Ts_world_joint")[i]));
  for (const auto& [name, values] :
       egoallo::body_metrics(samples, motion_of(in.at("label_T_world_root"), in.at("label_Ts_world_joint"))))
    c.put_output(step,
                 name == "pampjpe"           ? "pampjpe_standard"
                 : name == "pampjpe_authors" ? "pampjpe"
                                             : name,
                 pack(values, {-1}));
}

}  // namespace

void replay_egoallo(const Invocation& invocation) {
  Case c(invocation, "egoallo");
  const bool projects = c.task == "forward" && c.take("forward.project_output_rotmats", false).as_bool();
  const double fps = c.task == "preprocess" ? c.take("preprocess.mocap_framerate").as_double() : 0;
  const KeyTable keys{{"optimizer.learning_rate", "optimizer.lr"},
                      {"optimizer.max_grad_norm", "optimizer.max_norm"},
                      {"sampling.", "sample."}};
  EgoAlloRecipe recipe;
  recipe.settings.apply(keys.renamed(c.settings));
  const auto body = [&] {
    return SkinnedModel(c.group("weight"), invocation.source, {.eye_vertices = recipe.config->eye_vertices});
  };
  const auto metrics = [&] {
    for (int64_t step = 0; step < c.steps; ++step) replay_metrics(c, step);
  };
  c.run({{"train", [&] { replay_train(recipe, c); }},
         {"forward", [&] { replay_forward(recipe, c, projects); }},
         {"sample", [&] { replay_sample(recipe, c); }},
         {"body", [&] { replay_body(body(), c); }},
         {"preprocess", [&] { replay_preprocess(body().body(), c, fps, recipe.config->prepare.fix_hands); }},
         {"metrics", metrics}});
}

}  // namespace kinema::trainers
