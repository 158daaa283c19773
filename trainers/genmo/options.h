// The settings of kinema-genmo beyond those of the shared loop.
#pragma once

#include "data/genmo/clips.h"
#include "models/genmo/config.h"
#include "trainers/core/settings.h"

namespace kinema::genmo {

struct SampleOptions {
  std::filesystem::path input, audio, music, text_model;
  std::string prompt, clip;
  int64_t frames = 0, video_size = 320, video_frames = 900;
};

struct Options : Config {
  void declare(trainers::Settings& settings);
  /// What no single key can check.
  void check() const;
  /// Of clips with the conditions that the model takes. It refers to these options.
  ClipMaker clip_maker(const Bodies& bodies) const;

  DataOptions data;
  SampleOptions sample;

  std::optional<bool> postproc;
  int64_t worst = 5;
  bool scores_mean_pose = false;
};

}  // namespace kinema::genmo
