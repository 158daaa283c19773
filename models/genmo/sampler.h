// Estimating or generating one sequence of any length.
#pragma once

#include "models/genmo/codec.h"
#include "models/genmo/network.h"

namespace kinema::genmo {

struct Estimate {
  Prediction prediction;  ///< of the first pass, with a batch of one
  BodyParams in_camera, in_world;
};

/// `inputs` have a batch of one and the names of docs/genmo.md: length, kp2d, bbx_xys, K_fullimg, cam_angvel and
/// mask/...; any of f_imgseq, music_embed and audio_array; text_embed or multi_text_data/...; and flip_test/... for a
/// second pass on the mirrored video. The network is in evaluation mode.
Estimate estimate(const Config& config, const Network& network, const geometry::BodyModel& body,
                  const StateDict& inputs);

/// The network's part of `estimate`: one pass of diffusion, with guidance. It takes a batch of any size, unless there
/// is multi_text_data/.... The names of its random numbers start with `pass`.
Prediction predict(const Config& config, const Network& network, const StateDict& inputs, const std::string& pass = "");

}  // namespace kinema::genmo
