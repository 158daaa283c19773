// The authors' evaluation: a body is sampled for the head's path in each held-out window, and compared with the true
// one.
#include <algorithm>
#include <numeric>

#include "engine/core/random.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "models/egoallo/metrics.h"
#include "models/geometry/tensors.h"
#include "models/metrics/pose.h"
#include "trainers/core/log.h"
#include "trainers/core/loop.h"
#include "trainers/egoallo/config.h"
#include "trainers/egoallo/recipe.h"

namespace kinema::trainers {
namespace {

using namespace geometry;

/// Each mean, and its standard error.
Metrics summarise(const egoallo::Figures& figures) {
  Metrics metrics;
  for (const auto& [name, values] : figures) {
    const auto count = static_cast<double>(values.size());
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
    double squares = 0;
    for (double value : values) squares += (value - mean) * (value - mean);
    metrics.insert(metrics.end(), {{name, mean}, {name + "_stderr", std::sqrt(squares) / count}});
  }
  return metrics;
}

}  // namespace

/// Over the training clips' frames, with each rotation's mean made a rotation again.
Tensor EgoAlloRecipe::mean_state() {
  Tensor total = zeros({egoallo::kContacts.end()}, DType::f64);
  int64_t frames = 0;
  for (const data::MotionClip& clip : clips_in(data::Split::train).clips) {
    const StateDict arrays{{"betas", clip.read("betas").expand({clip.frames, -1})},
                           {"body_quats", clip.read("body_quats")},
                           {"contacts", clip.read("contacts")}};
    total = total + sum(egoallo::state_of(arrays, false), {0});
    frames += clip.frames;
  }
  total = total / frames;
  egoallo::project_matrices(total, egoallo::kBody, true);
  return total;
}

void EgoAlloRecipe::fit_baselines(const std::function<Recipe&()>& run) {
  if (config->scores_mean_pose) mean_state_ = dynamic_cast<EgoAlloRecipe&>(run()).mean_state();
}

Metrics EgoAlloRecipe::score(data::Split split) {
  const data::MotionSet clips = clips_in(split);
  const BodyModel& model_of_body = body_of(clips);
  const int64_t frames = config->scored_frames, samples = config->num_samples;
  const int64_t longest = std::ranges::max(clips.clips, {}, &data::MotionClip::frames).frames;
  require(longest > frames, "scoring needs clips of more than ", frames, " frames, and the longest held-out one of ",
          clips.source, " has ", longest, ". Lower --subseq-len");
  const data::MotionWindows windows(clips, {.length = frames + 1,
                                            .strategy = data::WindowOptions::Strategy::deterministic,
                                            .arrays = {"T_world_cpf", "T_world_root", "body_quats", "betas"}});
  std::optional<egoallo::Sequence> mean_pose;
  if (mean_state_.defined()) mean_pose.emplace(mean_state_.expand({frames, -1}));

  const int64_t at_once = std::max<int64_t>(loop.batch_size / loop.accumulate / samples, 1);
  const int64_t count = settings.is_given("eval.max_batches") && loop.eval_batches > 0
                            ? std::min(windows.size(), loop.eval_batches * loop.batch_size)
                            : windows.size();
  egoallo::Figures figures;
  double reported = seconds_now();
  for (int64_t first = 0; first < count; first += at_once) {
    Paths paths;
    std::vector<Motion> labels;
    for (int64_t i = first; i < std::min(first + at_once, count); ++i) {
      data::ItemRandom unused;
      const StateDict window = windows.get(i, unused);
      paths.insert(paths.end(), samples, unpack<Pose>(window.at("T_world_cpf")));
      labels.push_back(true_motion(window.rows(1, frames), model_of_body));
    }
    const RandomScope draws({random_state().clock, first * samples});
    const Tensor state = generate(paths, 0);
    for (int64_t i = 0; i < std::ssize(labels); ++i) {
      const auto cpf = std::span(paths[i * samples]).subspan(1);
      std::vector<Motion> bodies;
      for (int64_t k = 0; k < samples; ++k)
        bodies.push_back(egoallo::Sequence(state[i * samples + k]).under(cpf, model_of_body));
      egoallo::Figures own = egoallo::body_metrics(bodies, labels[i]);
      if (mean_pose)
        own.push_back({"mean_pose_mpjpe", {1000 * mpjpe(mean_pose->under(cpf, model_of_body), labels[i])}});
      pool(figures, own);
    }
    if (seconds_now() - reported < 10) continue;
    reported = seconds_now();
    note(concat("sampled ", first + std::ssize(labels), "/", count, " windows"));
  }
  Metrics metrics = summarise(figures);
  metrics.emplace_back("windows", count);
  return metrics;
}

}  // namespace kinema::trainers
