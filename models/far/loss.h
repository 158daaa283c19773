#pragma once

#include "models/diffusion/flow.h"
#include "models/far/network.h"

namespace kinema::far {

/// Flow matching with a noise level for each frame, and some frames left clean, as they are in sampling.
struct Loss {
  enum class TrainingType { base, long_context };

  /// "loss", and the "prediction" of the frames that count. `latents` are scaled. `conditions` are labels [batch],
  /// actions [batch, frames] or undefined. The draws are "length", "start", "noise", "time", "clean" and "drop".
  StateDict operator()(const Network& network, Tensor latents, Tensor conditions) const;

  diffusion::Flow flow;
  diffusion::Flow::Weighting weighting = diffusion::Flow::Weighting::uniform;
  double clean_context_ratio = 0;
  /// `long_context` cuts each batch to a random length, and leaves all frames before the window clean.
  TrainingType training_type = TrainingType::base;
  /// Those lengths are padded to so many different ones. With 1 a step asks nothing of the host, and can be one graph.
  /// 0 is that on a GPU, and 8 on the CPU.
  int64_t length_buckets = 0;
  bool window_loss = false;  ///< only the window counts, even in a plain network, as in the authors' code
};

}  // namespace kinema::far
