// The trained part of Video Prediction Policy (Hu, Guo et al., arXiv:2412.14803): from the video model's features and
// a goal to the next few actions.
#pragma once

#include <utility>

#include "engine/compiler/compiler.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "models/diffusion/edm.h"
#include "models/diffusion/solvers.h"
#include "models/vpp/action_transformer.h"
#include "models/vpp/video_former.h"

namespace kinema::vpp {

class Planner {
 public:
  struct Config {
    FormerConfig former;
    ActionConfig actions;
    diffusion::Edm edm;
    int64_t state_dim = 0;  ///< of the robot's own state, which becomes one more token
  };

  Planner(const nn::Scope& s, const Config& c)
      : config_(c),
        former_(s / "Video_Former", c.former),
        transformer_(s / "model.inner_model", c.actions, c.former.latent_dim, c.former.num_latents) {
    if (c.state_dim == 0) return;
    const int64_t width = c.former.latent_dim;
    state_in_ = {{s / "state_emb.0", c.state_dim, 2 * width}, gelu, {s / "state_emb.2", 2 * width, width}, {}, {}};
  }

  /// All that the plan depends on, from features [batch, frames, pixels, channels], a goal [batch, 1, goal_dim] and, if
  /// it has one, the robot's state [batch, state_dim].
  Tensor memory(const Tensor& features, const Tensor& goal, const Tensor& state = {}) const {
    const Tensor tokens = former_(features);
    if (config_.state_dim == 0) return transformer_.encode(goal, tokens);
    return transformer_.encode(goal, cat({state_in_(state).unsqueeze(1).to(tokens.dtype()), tokens}, 1));
  }

  diffusion::Edm::Loss loss(const Tensor& memory, const Tensor& actions) const {
    return config_.edm.loss(network(memory), actions);
  }

  /// [batch, action_seq_len, action_dim]
  Tensor plan(const Tensor& memory, const diffusion::Solver& solver) const {
    const Dims shape{memory.size(0), config_.actions.action_seq_len, config_.actions.action_dim};
    return compiler_for(memory.device())([&] { return solver(config_.edm.denoiser(network(memory)), shape); });
  }

 private:
  diffusion::Edm::Network network(const Tensor& memory) const {
    return [this, memory](const Tensor& x, const Tensor& sigma) { return transformer_.decode(x, sigma, memory); };
  }

  Config config_;
  VideoFormer former_;
  ActionTransformer transformer_;
  nn::Mlp state_in_;
};

/// Closed-loop control: carries out the first `multistep` actions of a plan, then asks for another.
class PlanFollower {
 public:
  explicit PlanFollower(int64_t multistep) : multistep_(multistep) {}

  void reset() { position_ = 0; }

  /// `make_plan` gives [length, ...], and is called only when one is needed.
  Tensor next(const std::function<Tensor()>& make_plan) {
    if (position_ == 0) plan_ = make_plan();
    return plan_[std::exchange(position_, (position_ + 1) % multistep_)];
  }

 private:
  int64_t multistep_, position_ = 0;
  Tensor plan_;
};

}  // namespace kinema::vpp
