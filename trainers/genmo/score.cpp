#include <fmt/format.h>

#include <numeric>

#include "engine/core/precision.h"
#include "engine/core/random.h"
#include "engine/ops/ops.h"
#include "models/metrics/pose.h"
#include "trainers/core/log.h"
#include "trainers/genmo/inputs.h"
#include "trainers/genmo/recipe.h"

namespace kinema::trainers {

using namespace genmo;

namespace {

using Family = Bodies::Family;

/// A body as the metrics see it: SMPL's vertices, and joints that are regressed from them.
class Surface {
 public:
  Surface(const Bodies& bodies, const BodyArrays& arrays, Family family, Bodies::Map joints, Device device)
      : device_(device) {
    const SparseMatrix to_joints = bodies.matrix(joints);
    std::vector<int64_t> all = arange(to_joints.columns).to_vector<int64_t>(), computed;
    if (family == Family::smplx) to_smpl_.emplace(bodies.matrix(Bodies::Map::to_smpl), computed, device);
    to_joints_.emplace(to_joints, all, device);
    mesh_.emplace(arrays, to_smpl_ ? computed : all, device,
                  to_smpl_ ? int64_t{kBodyJoints} : std::ssize(arrays.parents));
  }

  /// At those frames. With `cameras`, in their axes.
  BodyTrack operator()(const BodyParams& params, const Tensor& frames, const Tensor& cameras = {}) const {
    constexpr int64_t kAtOnce = 64;
    std::vector<Tensor> joints, vertices;
    for (int64_t start = 0; start < frames.size(0); start += kAtOnce) {
      const Tensor some = frames.narrow(0, start, std::min(kAtOnce, frames.size(0) - start));
      const auto rows = [&](const Tensor& all) { return index_select(all, 0, some).to(device_); };
      const BodyParams part{rows(params.global_orient), rows(params.body_pose), rows(params.betas)};
      Tensor points = (*mesh_)(part.rotations(), part.betas).vertices + rows(params.transl).unsqueeze(1);
      if (to_smpl_) points = (*to_smpl_)(points);
      if (cameras.defined()) {
        const PrecisionScope exact(Precision::fp32);
        const Tensor upper = rows(cameras).narrow(1, 0, 3).transpose(1, 2);
        points = matmul(points, upper.narrow(1, 0, 3)) + upper.narrow(1, 3, 1);
      }
      vertices.push_back(points);
      joints.push_back((*to_joints_)(points));
    }
    return {cat(joints, 0), cat(vertices, 0)};
  }

 private:
  Device device_;
  std::optional<Mesh> mesh_;
  std::optional<Regressor> to_smpl_, to_joints_;
};

/// Keeps SMPL's toes and heels or, of another mesh, the joints of the feet.
BodyTrack with_feet(const BodyTrack& track) {
  const bool is_smpl = track.surface.size(1) == 6890;
  const auto feet =
      is_smpl ? std::vector<int64_t>{3216, 3387, 6617, 6787} : std::vector(kContactJoints, kContactJoints + 4);
  return {track.joints,
          index_select(is_smpl ? track.surface : track.joints, 1, from_vector(feet, track.joints.device()))};
}

double mean_of(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

class Scorer {
 public:
  Scorer(const TestSet& set, const Bodies& bodies, Device device)
      : set_(set),
        bodies_(bodies),
        device_(device),
        joints_(set.name == "3dpw" ? Bodies::Map::joints_of_3dpw : Bodies::Map::joints),
        predicted_(bodies, predicted_body(), Family::smplx, joints_, device) {}

  /// `mean_pose` may be left out.
  void add(const std::string& name, const Sequence& sequence, const Tensor& valid, const Estimate& estimate,
           const Tensor& mean_pose) {
    const Tensor frames = places_of_true(valid), cameras = matrices_of(sequence.cameras);
    if (frames.numel() == 0) return;
    const Surface& truth = truths_
                               .try_emplace(sequence.gender, bodies_, bodies_.arrays(set_.truth, sequence.gender),
                                            set_.truth, joints_, device_)
                               .first->second;

    PoseErrors errors;
    if (set_.in_camera) {
      const Dims pelvis = set_.name == "3dpw" ? Dims{2, 3} : Dims{1, 2};
      const BodyTrack want = truth(sequence.truth, frames, cameras);
      errors = camera_errors(predicted_(estimate.in_camera, frames), want, pelvis, kFps);
      if (mean_pose.defined()) {
        BodyParams average = sequence.truth;
        average.body_pose = mean_pose.expand(average.body_pose.shape());
        errors.emplace_back("mean_pose_mpjpe",
                            camera_errors(truth(average, frames, cameras), want, pelvis, kFps)[0].second);
      }
    }
    if (set_.in_world) {
      for (auto& error :
           world_errors(with_feet(predicted_(estimate.in_world, frames)), with_feet(truth(sequence.truth, frames))))
        errors.push_back(std::move(error));
    }

    ranking_.emplace_back(mean_of(errors[0].second), name);
    pool(totals_, errors);
  }

  void report(int64_t worst, Metrics& metrics) {
    for (const auto& [metric, values] : totals_) metrics.emplace_back(concat(set_.name, '/', metric), mean_of(values));
    std::ranges::sort(ranking_,
                      [](const auto& a, const auto& b) { return std::is_gt(std::strong_order(a.first, b.first)); });
    if (worst == 0 || ranking_.empty()) return;
    note(concat("the worst sequences of ", set_.name, ", by ", totals_[0].first, ":"));
    for (const auto& [error, name] : std::span(ranking_).first(std::min(worst, std::ssize(ranking_))))
      note(fmt::format("  {:8.1f}  {}", error, name));
  }

 private:
  /// For 3DPW the authors keep the hands flat.
  BodyArrays predicted_body() const {
    BodyArrays arrays = bodies_.arrays();
    if (set_.name == "3dpw") arrays.idle_pose = zeros_like(arrays.idle_pose);
    return arrays;
  }

  const TestSet& set_;
  const Bodies& bodies_;
  Device device_;
  Bodies::Map joints_;
  Surface predicted_;
  std::map<std::string, Surface> truths_;
  PoseErrors totals_;
  std::vector<std::pair<double, std::string>> ranking_;
};

}  // namespace

void GenmoRecipe::fit_baselines(const std::function<Recipe&()>& run) {
  if (options->scores_mean_pose && std::ranges::count(options->data.test_sets, kOwnSet) > 0)
    mean_pose_ = dynamic_cast<GenmoRecipe&>(run()).own_set().mean_pose();
}

Metrics GenmoRecipe::score(data::Split split) {
  Metrics metrics;
  for (const TestSet& set : test_sets(split)) {
    Scorer scorer(set, *bodies_, model().device());
    const Tensor mean_pose = set.name == kOwnSet ? mean_pose_ : Tensor();
    for (const auto& [sequence_name, load] : set.sequences) {
      // Each sequence gets the same noise, whichever others are scored.
      const RandomScope draws({random_state().clock});
      const Sequence sequence = load();
      const StateDict inputs = inputs_of(sequence.conditions, sequence.truth.frames(), *options);
      scorer.add(sequence_name, sequence, inputs.at("mask/valid"), estimate(inputs), mean_pose);
    }
    scorer.report(options->worst, metrics);
  }
  return metrics;
}

}  // namespace kinema::trainers
