// EgoAllo's own settings, and the authors' names for them.
#pragma once

#include "data/motion/prepare.h"
#include "models/egoallo/diffusion.h"
#include "trainers/interop/key_table.h"

namespace kinema::trainers {

struct EgoAlloConfig {
  enum class Guidance { off, no_hands };

  egoallo::DenoiserConfig model;
  egoallo::LossConfig loss;

  std::filesystem::path data_path, data_files;
  bool generate = false;
  data::SplitRules splits;
  data::WindowOptions windows;
  data::PrepareOptions prepare;

  std::filesystem::path body_path;
  bool generic_body = false;
  Dims eye_vertices = geometry::SkinnedModel::Options().eye_vertices;

  egoallo::SamplerConfig sampler;
  int64_t num_samples = 1;
  Guidance guidance = Guidance::no_hands;
  bool guidance_inner = false, guidance_post = true;
  int64_t scored_frames = 128;
  bool scores_mean_pose = false;

  std::string clip;
  std::filesystem::path head;
  std::vector<double> device_from_cpf;
  double glasses_x_angle_offset = 0;
  int64_t start_index = 0, traj_length = 0;
  int64_t video_size = 320, video_frames = 900;

  void declare(Settings& settings);
};

/// Each field of the authors' EgoAlloTrainConfig that is a setting here, as in "loss.cond_dropout_prob", and its key.
KeyTable authors_fields();

}  // namespace kinema::trainers
