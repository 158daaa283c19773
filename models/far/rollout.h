#pragma once

#include "engine/core/precision.h"
#include "models/dcae/autoencoder.h"
#include "models/far/sampler.h"

namespace kinema::far {

/// A world model to step through: it takes an action, and returns the next frame. Frames are f32 [batch, 3, H, W] in
/// [0, 1]. An action is i64 [batch]; a network with labels takes the clip's label each time, and undefined is none.
///
///     Rollout world(network, autoencoder, {});
///     world.observe(first_frame);
///     for (const Tensor& action : actions) show(world.step(action));
class Rollout {
 public:
  struct Options {
    SamplerOptions sampler;
    Precision precision = Precision::fp32;
    /// A frame's noise follows from these, its place in the batch and its number.
    int64_t seed = 0, first_sample = 0;
    /// [batch, 3, H, W], for stepping without having observed a frame.
    Dims frame_shape;
  };

  Rollout(const Network& network, dcae::Autoencoder autoencoder, const Options& options);

  /// Appends a true frame, and the action that led to it. Returns it as the autoencoder keeps it.
  Tensor observe(const Tensor& frame, const Tensor& action = {});
  /// The same from its latents, which are not yet scaled.
  Tensor observe_latents(const Tensor& latents, const Tensor& action = {});
  /// Appends the frame that `action` leads to, and returns it.
  Tensor step(const Tensor& action = {});

  /// Observes the clips `given`, [batch, frames, 3, H, W], steps `count` times, and returns all the frames. `actions`
  /// are [batch, all the frames], or labels [batch].
  Tensor continue_clips(const Tensor& given, int64_t count, const Tensor& actions = {}, bool are_latents = false);

 private:
  Tensor checked(const Tensor& action) const;
  Tensor decoded(const Tensor& latents) const;

  Network network_;
  dcae::Autoencoder autoencoder_;
  Options options_;
  Sampler sampler_;
  int64_t frames_ = 0;
};

}  // namespace kinema::far
