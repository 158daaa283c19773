// The frozen networks, from the files in which users download them.
#pragma once

#include <map>

#include "trainers/vpp/config.h"

namespace kinema::trainers {

/// Where the authors' checkpoints keep the two text encoders.
inline const std::string kContextPrefix = "TVP_encoder.text_encoder.", kGoalPrefix = "language_goal.clip_rn50.";

/// Where each network's weights come from.
struct FrozenSources {
  nn::Init vae, unet, context, goal;

  struct File {
    std::string path;
    StateDict weights;
  };
  /// Those that were read, by network. Both text encoders count as one.
  std::map<std::string, File> files{{"text_encoders", {}}, {"unet", {}}, {"vae", {}}};

  /// Random numbers, for each that has none.
  void make_up_the_rest();
};

/// Maps the files that `config.pretrained` names, and settles the keys that those decide.
FrozenSources open_pretrained(const VppConfig& config, Settings& settings);

/// Both text encoders, whole, under the keys of the authors' checkpoints. Empty if no file is named.
StateDict read_text_encoders(const VppConfig::Pretrained& files);

/// For a network whose weights all come from `source`, with its matrices and filters in `dtype`.
nn::Scope frozen_scope(const nn::Init& source, Device device, DType dtype = DType::f32);

vpp::Foresight make_foresight(const VppConfig& config, const FrozenSources& sources, Device device,
                              Precision precision);

}  // namespace kinema::trainers
