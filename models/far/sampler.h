#pragma once

#include "engine/core/graphed.h"
#include "models/diffusion/flow.h"
#include "models/far/network.h"

namespace kinema::far {

struct SamplerOptions {
  diffusion::Flow flow;
  int64_t num_inference_steps = 50;
  /// Above 1, classifier-free guidance. With -1, a network that takes actions is given none.
  double guidance_scale = 1;
  /// The most earlier frames that a new one sees; 0: all. A plain network has learnt no longer clips than it was shown.
  int64_t max_context = 0;
};

/// Grows a batch of clips one frame at a time. Frames are scaled latents [batch, channels, H, W], and conditions are
/// i64 [batch], or undefined for none. Call it without gradients, and always in one precision.
///
/// Earlier frames' keys and values are cached, both halves of guidance share a batch, and on a GPU all the steps of a
/// frame are one graph.
class Sampler {
 public:
  Sampler(Network network, const SamplerOptions& options);

  /// Appends a frame that is known.
  void observe(const Tensor& frame, const Tensor& conditions = {});
  /// Appends the frame that standard normal `noise` flows to, and returns it.
  Tensor generate(const Tensor& noise, const Tensor& conditions = {});

  /// Observes `context`, and returns a new frame for each of `noise`; all three are [batch, frames, channels, H, W].
  /// `conditions` are [batch], or [batch, all the frames].
  Tensor continue_clips(const Tensor& context, const Tensor& noise, const Tensor& conditions = {});

  /// Whether the latest frame was the launch of one graph.
  bool has_replayed() const { return graphed_.has_replayed(); }

 private:
  struct Frame {
    Tensor latents, conditions;  ///< with the unguided half of the batch first, if there is one
  };

  Frame as_seen(const Tensor& frame, const Tensor& conditions) const;
  Network::Place place_of(const Dims& frame, int64_t first, int64_t count);
  void remember(int64_t first, int64_t end);
  void catch_up();
  Tensor denoise(const Frame& start, const Network::Place& place);

  Network network_;
  SamplerOptions options_;
  bool is_guided_;
  Tensor times_, strides_;  ///< of each step

  std::vector<Frame> frames_;
  int64_t long_term_ = 0, cached_ = 0;  ///< counts of frames
  std::vector<nn::KeyValueCache> cache_;
  Graphed graphed_;
};

}  // namespace kinema::far
