// The loss and the sampler, on the cosine schedule.
#pragma once

#include <functional>

#include "models/diffusion/ddpm.h"
#include "models/egoallo/denoiser.h"

namespace kinema::egoallo {

struct LossConfig {
  enum class Weighting { emulate_eps_pred };

  double cond_dropout_prob = 0;
  std::vector<double> beta_coeff_weights = harmonic();
  std::array<double, 4> loss_weights{0.1, 1, 0.1, 0.01};  ///< of kParts
  Weighting weight_loss_by_t = Weighting::emulate_eps_pred;

  static std::vector<double> harmonic();
};

class Loss {
 public:
  Loss(const LossConfig& config, Device device);

  /// "loss", "loss_term/PART" and "x_0_packed_pred", for a batch of the data set's arrays. "mask" is optional. So are
  /// the `counts` of a larger batch that this is a part of, under "whole/".
  StateDict operator()(const Denoiser& denoiser, const StateDict& batch) const;
  /// What the terms are divided by: "samples", "frames" and "frames_with_hands".
  static StateDict counts(const StateDict& batch, bool with_hands);

 private:
  LossConfig config_;
  diffusion::Noising noising_;
  Tensor timestep_weights_;
  Tensor beta_weights_;
};

struct SamplerConfig {
  int64_t window_size = 128, overlap_size = 32;
  double floor_z = 0;
  bool proper_rotations = true;  ///< the authors allow reflections, and leave the hands' matrices as they come

  void check() const;
};

/// A state [paths, frames, width] on the denoiser's device, for each path of the CPF. A path has frames + 1 poses, of
/// which the first only says how the head moved into the second. `refine` may change each estimate of the clean state
/// in place. The draws are "x" and then "z.STEP".
Tensor sample(const Denoiser& denoiser, const std::vector<std::vector<geometry::Pose>>& paths,
              const SamplerConfig& config, const std::function<void(const Tensor&)>& refine = {});

}  // namespace kinema::egoallo
