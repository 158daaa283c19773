// The training step: each clip once for regression and once for diffusion, through the network as one batch.
#pragma once

#include "models/genmo/codec.h"
#include "models/genmo/observer.h"

namespace kinema::genmo {

class Objective {
 public:
  /// All three outlive it.
  Objective(const Config& config, const Network& network, const Body& body, int64_t frames, Device device);

  /// "loss" and, under "MODE/", each mode's loss, its unweighted terms and its predictions.
  StateDict operator()(const StateDict& batch, bool training) const;

 private:
  struct Targets;

  Targets targets_of(const StateDict& batch) const;
  StateDict inputs_of(const StateDict& batch, const Targets& targets, const ModeDraws& draws, bool training) const;
  StateDict losses(const StateDict& batch, const Targets& targets, const Box& box, const Prediction& prediction) const;

  const Config& config_;
  const Network& network_;
  const Body& body_;
  Codec codec_;
  Observer observer_;
  diffusion::Noising noising_;
  Tensor earlier_;         ///< [frames, frames]: 1 below the diagonal
  Tensor world_channels_;  ///< 1 for those that a clip without a world leaves unsupervised
};

}  // namespace kinema::genmo
