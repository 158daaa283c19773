#include "models/egoallo/diffusion.h"

#include <algorithm>
#include <numbers>

#include "engine/core/random.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "models/geometry/tensors.h"

namespace kinema::egoallo {
namespace {

using geometry::Pose;

/// In f32, as the authors compute it: in f64 the weights differ by up to 6e-4.
Tensor level_table() {
  const auto ratio = [](float share) { return share / (1 - share); };
  const float first = ratio(static_cast<float>(signal_shares()[1]));
  std::vector<float> rows{1, 0, 0};
  for (int64_t level = 1; level <= kLevels; ++level) {
    const auto share = static_cast<float>(signal_shares()[level]);
    rows.insert(rows.end(), {std::sqrt(share), std::sqrt(1 - share), ratio(share) / first * 0.99F + 0.01F});
  }
  return from_vector(rows).reshape({-1, 3});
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

/// 1000, 29^2, 28^2, ..., 1, 0.
std::vector<int64_t> sampled_levels() {
  std::vector<int64_t> levels{kLevels};
  for (int64_t root = 29; root >= 0; --root) levels.push_back(root * root);
  return levels;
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
Tensor blended_prediction(const Denoiser& denoiser, const Tensor& noisy, int64_t level, const Observation& observed,
                          const SamplerConfig& config) {
  const int64_t frames = noisy.size(1);
  const Device device = noisy.device();
  std::vector<float> ramp(std::min(frames, config.window_size));
  for (int64_t k = 0; k < std::ssize(ramp); ++k)
    ramp[k] = static_cast<float>(std::min({config.overlap_size, k + 1, frames - k}));
  const Tensor weights = from_vector(ramp, device).unsqueeze(1),
               levels = full({noisy.size(0)}, static_cast<double>(level), DType::i64, device);

  const Tensor total = zeros_like(noisy), total_weight = zeros({frames, 1}, DType::f32, device);
  for (int64_t start = 0; start < frames; start += config.window_size - config.overlap_size) {
    const int64_t length = std::min(config.window_size, frames - start);
    const auto window = [&](const Tensor& x) { return x.narrow(-2, start, length); };
    const Tensor weight = weights.narrow(0, 0, length);
    const Observation seen{window(observed.world_from_cpf), window(observed.previous_from_cpf)};
    window(total).add_(denoiser(window(noisy), levels, seen) * weight);
    window(total_weight).add_(weight);
  }
  return total / total_weight;
}

}  // namespace

const std::vector<double>& signal_shares() {
  static const std::vector<double> kShares = [] {
    const auto curve = [](double level) {
      return std::pow(std::cos((level / kLevels + 0.008) / 1.008 * std::numbers::pi / 2), 2);
    };
    std::vector<double> shares{1};
    for (int level = 1; level <= kLevels; ++level)
      shares.push_back(shares.back() * std::max(curve(level) / curve(level - 1), 0.001));
    return shares;
  }();
  return kShares;
}

std::vector<double> LossConfig::harmonic() {
  std::vector<double> weights(kBetas);
  for (int k = 0; k < kBetas; ++k) weights[k] = 1.0 / (k + 1);
  return weights;
}

Loss::Loss(const LossConfig& config, Device device)
    : config_(config),
      by_level_(level_table().to(device)),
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
  const Tensor levels = floor(random_uniform("t", {count}) * kLevels).to(DType::i64) + 1;
  const Tensor factors = index_select(by_level_, 0, levels).unsqueeze(1);
  const Tensor noisy = factors.narrow(2, 0, 1) * clean + factors.narrow(2, 1, 1) * random_normal("eps", clean.shape());

  Observation observed{batch.at("T_world_cpf"), batch.at("T_cpf_tm1_cpf_t"), {}, batch.find("mask")};
  if (denoiser.config().include_hand_positions_cond) observed.wrists = some_wrists(batch.at("joints_wrt_cpf"));
  if (config_.cond_dropout_prob > 0) observed.keep = random_uniform("cond_keep_u", {count}) > config_.cond_dropout_prob;
  const Tensor prediction = denoiser(noisy, levels, observed), error = prediction - clean;

  const Tensor real = real_frames(clean, observed.mask);
  const StateDict whole = batch.under("whole/");
  const Tensor zero = zeros({}, DType::f32, clean.device());
  StateDict results{{"loss", zero}};
  for (const Part& part : kParts) {
    Tensor term = zero;
    if (part.end() <= clean.size(2)) {
      const Tensor own = part.of(error);
      const Tensor squares = &part == &kShape ? sum(own * own * beta_weights_, {2}) : sum_of_squares(own, {2});
      const Tensor counted = &part == &kHands ? where(hands_move(clean, real), real, 0) : real;
      Tensor frames = whole.empty() ? sum(counted) : whole.at(&part == &kHands ? "frames_with_hands" : "frames");
      if (&part == &kHands) frames = clamp(frames, 256, INFINITY);
      if (!whole.empty()) frames = frames * count / whole.at("samples");
      term = sum(squares * (counted * factors.select(2, 2))) / (frames * part.width);
      results.set("loss", results.at("loss") + term * config_.loss_weights[&part - kParts]);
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
  config.check();
  const Observation observed = observe(paths, config.floor_z, denoiser.device());
  const std::vector<int64_t> levels = sampled_levels();
  const std::vector<double>& shares = signal_shares();
  Tensor x = random_normal("x", observed.world_from_cpf.shape().with(2, denoiser.config().state_width()));
  for (size_t step = 1; step < levels.size(); ++step) {
    const int64_t level = levels[step - 1];
    const Tensor clean = blended_prediction(denoiser, x, level, observed, config);
    project_matrices(clean, kBody, config.proper_rotations);
    if (refine) refine(clean);

    // Not quite DDIM, but what the published results use: the deviation is that of one level, and the 0.1 is theirs.
    const double now = shares[level], before = shares[level - 1], next = shares[levels[step]];
    const double deviation = 0.8 * std::sqrt((1 - now / before) * (1 - before) / (1 - now));
    const double kept = std::sqrt((1 - next - deviation * deviation) / (1 - now + 0.1));
    x = (std::sqrt(next) - kept * std::sqrt(now)) * clean + kept * x +
        deviation * random_normal(concat("z.", step), x.shape());
  }
  if (config.proper_rotations && has_hands(x)) project_matrices(x, kHands, true);
  return x;
}

}  // namespace kinema::egoallo
