#include "models/egoallo/diffusion.h"

#include <algorithm>
#include <map>

#include "engine/autograd/autograd.h"
#include "engine/core/graphed.h"
#include "engine/core/random.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "models/geometry/tensors.h"

namespace kinema::egoallo {
namespace {

using geometry::Pose;

/// Its timesteps count from 0, and the denoiser's from 1.
diffusion::NoiseSchedule cosine_schedule() { return {diffusion::BetaSchedule::cosine, kTimesteps}; }

/// By the signal-to-noise ratio. In f32, as the authors compute it: in f64 the weights differ by up to 6e-4.
Tensor timestep_weights(const diffusion::NoiseSchedule& schedule) {
  const auto snr = [&](int64_t timestep) {
    const auto alpha_bar = static_cast<float>(schedule.alpha_bar(timestep));
    return alpha_bar / (1 - alpha_bar);
  };
  std::vector<float> weights(kTimesteps);
  for (int64_t t = 0; t < kTimesteps; ++t) weights[t] = snr(t) / snr(0) * 0.99F + 0.01F;
  return from_vector(weights);
}

/// The wrists of a random share of each sequence's frames, and zeros for the rest.
Tensor some_wrists(const Tensor& joints) {
  const int64_t batch = joints.size(0), frames = joints.size(1);
  const Tensor seen = random_uniform("hand_keep_u", {batch, frames, 1}) < random_uniform("hand_keep_p", {batch, 1, 1});
  return where(seen, joints.narrow(2, geometry::kLeftWrist - 1, 2).flatten(2), 0);
}

/// [batch, 1]. Most data sets did not capture the hands, and hold them still.
Tensor hands_move(const Tensor& clean, const Tensor& mask) {
  const Tensor hands = kHands.of(clean);
  return sum(sum(abs(hands - hands.narrow(1, 0, 1)), {2}) * mask, {1}, true) > 1e-5;
}

/// [batch, frames]: 1 unless a frame is padding.
Tensor real_frames(const Tensor& clean, const Tensor& mask) {
  return mask.defined() ? mask.to(DType::f32) : ones(clean.shape().slice(0, 2), DType::f32, clean.device());
}

/// One less than the denoiser's 1000, 29^2, 28^2, ..., 1, 0.
std::vector<int64_t> quadratic_timesteps() {
  std::vector<int64_t> timesteps{kTimesteps - 1};
  for (int64_t root = 29; root >= 0; --root) timesteps.push_back(root * root - 1);
  return timesteps;
}

Observation observe(const std::vector<std::vector<Pose>>& paths, double floor, Device device) {
  std::vector<Pose> poses, steps;
  for (const std::vector<Pose>& path : paths) {
    require(path.size() > 1 && path.size() == paths[0].size(), "sampling needs paths of one length, at least 2 poses");
    for (size_t i = 1; i < path.size(); ++i) {
      poses.push_back({path[i].rotation, path[i].position - geometry::Vec3{0, 0, floor}});
      steps.push_back(inverse(path[i - 1]) * path[i]);
    }
  }
  const Dims shape{std::ssize(paths), -1, 7};
  return {geometry::pack(poses, shape).to(device), geometry::pack(steps, shape).to(device)};
}

/// The weighted mean of the windows' predictions. As in the authors' code, the weights follow the ramps of the whole
/// sequence from each window's start, so the windows of a long one fade in but not out.
class Windows {
 public:
  Windows(const Denoiser& denoiser, const Observation& observed, const SamplerConfig& config) : denoiser_(denoiser) {
    const int64_t frames = observed.world_from_cpf.size(1);
    const Device device = denoiser.device();
    std::vector<float> ramp(std::min(frames, config.window_size));
    for (int64_t k = 0; k < std::ssize(ramp); ++k)
      ramp[k] = static_cast<float>(std::min({config.overlap_size, k + 1, frames - k}));
    weights_ = from_vector(ramp, device).unsqueeze(1);
    total_weight_ = zeros({frames, 1}, DType::f32, device);
    for (int64_t start = 0; start < frames; start += config.window_size - config.overlap_size) {
      Window& window = windows_.emplace_back(Window{start, std::min(config.window_size, frames - start)});
      window.path = denoiser.embed({window.of(observed.world_from_cpf), window.of(observed.previous_from_cpf)});
      window.of(total_weight_).add_(weights_.narrow(0, 0, window.length));
      graphs_.try_emplace(window.length, device);
    }
  }

  Tensor predict(const Tensor& noisy, int64_t timestep) {
    const Tensor timesteps = full({noisy.size(0)}, static_cast<double>(timestep), DType::i64, noisy.device()),
                 total = zeros_like(noisy);
    const auto weighted = [&](const StateDict& in) {
      const Tensor x_0 = denoiser_.denoise(in.at("noisy"), in.at("timesteps"), in.at("path"));
      return StateDict{{"x_0", x_0 * weights_.narrow(0, 0, x_0.size(1))}};
    };
    for (const Window& window : windows_) {
      const StateDict inputs{{"noisy", window.of(noisy).clone()}, {"timesteps", timesteps}, {"path", window.path}};
      window.of(total).add_(graphs_.at(window.length).compiled(weighted, inputs).at("x_0"));
    }
    return total / total_weight_;
  }

 private:
  struct Window {
    int64_t start, length;
    Tensor path;

    Tensor of(const Tensor& x) const { return x.narrow(-2, start, length); }
  };

  const Denoiser& denoiser_;
  Tensor weights_, total_weight_;
  std::vector<Window> windows_;
  std::map<int64_t, Graphed> graphs_;  ///< by length
};

}  // namespace

std::vector<double> LossConfig::harmonic() {
  std::vector<double> weights(kBetas);
  for (int k = 0; k < kBetas; ++k) weights[k] = 1.0 / (k + 1);
  return weights;
}

Loss::Loss(const LossConfig& config, Device device)
    : config_(config),
      noising_(cosine_schedule(), device),
      timestep_weights_(timestep_weights(cosine_schedule()).to(device)),
      beta_weights_(from_vector(config.beta_coeff_weights).to(DType::f32).to(device)) {}

StateDict Loss::counts(const StateDict& batch, bool with_hands) {
  const Tensor clean = with_hands ? state_of(batch, true) : batch.at("contacts"),
               real = real_frames(clean, batch.find("mask"));
  StateDict counts{{"samples", full({}, static_cast<double>(real.size(0)), DType::f32, real.device())},
                   {"frames", sum(real)}};
  if (with_hands) counts.set("frames_with_hands", sum(where(hands_move(clean, real), real, 0)));
  return counts;
}

StateDict Loss::operator()(const Denoiser& denoiser, const StateDict& batch) const {
  const Tensor clean = state_of(batch, denoiser.config().include_hands);
  const int64_t count = clean.size(0);
  const Tensor timesteps = floor(random_uniform("t", {count}) * kTimesteps).to(DType::i64);
  const Tensor noisy = noising_(clean, timesteps, random_normal("eps", clean.shape()));
  const Tensor weights = index_select(timestep_weights_, 0, timesteps).unsqueeze(1);

  Observation observed{batch.at("T_world_cpf"), batch.at("T_cpf_tm1_cpf_t"), {}, batch.find("mask")};
  if (denoiser.config().include_hand_positions_cond) observed.wrists = some_wrists(batch.at("joints_wrt_cpf"));
  if (config_.cond_dropout_prob > 0) observed.keep = random_uniform("cond_keep_u", {count}) > config_.cond_dropout_prob;
  const Tensor prediction = denoiser(noisy, timesteps + 1, observed), error = prediction - clean;

  const Tensor real = real_frames(clean, observed.mask);
  const StateDict whole = batch.under("whole/");
  const Tensor zero = zeros({}, DType::f32, clean.device());
  StateDict results{{"loss", zero}};
  for (size_t i = 0; i < std::size(kParts); ++i) {
    const Part& part = kParts[i];
    const bool is_shape = part.start == kShape.start, is_hands = part.start == kHands.start;
    Tensor term = zero;
    if (part.end() <= clean.size(2)) {
      const Tensor own = part.of(error);
      const Tensor squares = is_shape ? sum(own * own * beta_weights_, {2}) : sum_of_squares(own, {2});
      const Tensor counted = is_hands ? where(hands_move(clean, real), real, 0) : real;
      Tensor frames = whole.empty() ? sum(counted) : whole.at(is_hands ? "frames_with_hands" : "frames");
      if (is_hands) frames = clamp(frames, 256, INFINITY);
      if (!whole.empty()) frames = frames * count / whole.at("samples");
      term = sum(squares * (counted * weights)) / (frames * part.width);
      results.set("loss", results.at("loss") + term * config_.loss_weights[i]);
    }
    results.set(concat("loss_term/", part.name), term);
  }
  results.set("x_0_packed_pred", prediction);
  return results;
}

void SamplerConfig::check() const {
  require(overlap_size > 0 && overlap_size < window_size, "sample.overlap_size (", overlap_size,
          ") must be positive and less than sample.window_size (", window_size, ")");
}

Tensor sample(const Denoiser& denoiser, const std::vector<std::vector<Pose>>& paths, const SamplerConfig& config,
              const std::function<void(const Tensor&)>& refine) {
  const NoGrad no_grad;
  config.check();
  const Observation observed = observe(paths, config.floor_z, denoiser.device());
  Windows windows(denoiser, observed, config);
  const auto denoise = [&](const Tensor& x_t, int64_t timestep) {
    Tensor x_0 = windows.predict(x_t, timestep + 1);
    project_matrices(x_0, kBody, config.proper_rotations);
    if (refine) refine(x_0);
    return x_0;
  };
  const diffusion::NoiseSchedule schedule = cosine_schedule();
  // As in the published results, the deviation is that of one timestep, however many a step spans.
  const diffusion::Ddim ddim{
      .deviation = [&](int64_t from, int64_t) { return 0.8 * schedule.posterior_deviation(from, from - 1); },
      .epsilon = 0.1,
      .noise_name = [](int64_t step) { return concat("z.", step + 1); }};
  const Tensor noise = random_normal("x", observed.world_from_cpf.shape().with(2, denoiser.config().state_width()));
  Tensor x = ddim(schedule, denoise, noise, quadratic_timesteps());
  if (config.proper_rotations && has_hands(x)) project_matrices(x, kHands, true);
  return x;
}

}  // namespace kinema::egoallo
