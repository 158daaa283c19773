// GENMO (Li et al., "GENMO: A GENeralist Model for Human MOtion", 2025): its settings, under the authors' names.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "models/diffusion/ddpm.h"
#include "models/geometry/body_params.h"

namespace kinema::genmo {

using namespace geometry;

inline constexpr int64_t kContacts = 6;
inline constexpr int64_t kContactJoints[kContacts]{7, 10, 8, 11, 20, 21};
inline constexpr int64_t kTimesteps = 1000;

/// Where each part of a frame's motion starts. It opens with the 21 joints below the root.
enum Channel : int64_t { kBetasAt = 126, kOrientAt = 136, kGravityOrientAt = 142, kVelocityAt = 148, kChannels = 151 };

struct ModelConfig {
  int64_t latent_dim = 1024, num_layers = 16, num_heads = 8;
  double mlp_ratio = 4, dropout = 0.1;
  int64_t max_len = 120;
  bool avgbeta = true;

  bool encode_text = true, use_text_pos_enc = true;
  std::string text_encoder_mode = "all";
  int64_t encoded_text_dim = 1024, max_text_len = 50;
  double text_mask_prob = 0.1;

  std::vector<std::string> in_attr{"obs", "f_cliffcam", "f_imgseq", "f_cam_angvel", "encoded_music", "encoded_audio"};
  int64_t imgseq_dim = 1024, encoded_music_dim = 35;
  Dims audio_channels{32, 64, 128};
  bool use_cond_exists_as_input = true, normalize_cam_angvel = true;

  std::vector<std::string> train_modes{"regression", "diffusion"};
  bool regression_only = false;

  bool takes(std::string_view condition) const {
    return std::find(in_attr.begin(), in_attr.end(), condition) != in_attr.end();
  }
};

/// Where the authors' two branches differ, or are at fault. docs/genmo.md has the table.
struct Compat {
  bool clip_std = true, local_vel_transpose = true, gv_y_up = true;
  int64_t incam_only_from = kOrientAt;
};

/// Stretches of frames in which keypoints are hidden.
struct SpanMask {
  double drop_prob = 0.75, joint_drop_prob = 0.25;
  int64_t max_num_drops = 3, min_drop_nframes = 1, max_drop_nframes = 30;
};

struct MaskConfig {
  SpanMask whole_body, joints;
  double mask_img_prob = 0.5, mask_cam_prob = 1, music_mask_prob = 0.1, audio_mask_prob = 0.1, uncond_prob = 0.1;
  bool regression_no_img_mask = true;
};

struct LossConfig {
  double simple = 1, cr_j3d = 500, transl_c = 1, j2d = 1000, cr_verts = 500, verts2d = 1000, shape_loss = 0;
  double transl_w = 1, static_conf_bce = 1;
  double vel_thr = 0.15;
};

struct SamplingConfig {
  std::string respacing = "50";
  double ddim_eta = 0, guidance_param = 2.5, keypoint_threshold = 0.5;
  bool use_cfg_sampler_for_gen = true, flip_test = true, postproc = true;

  std::vector<int64_t> timesteps() const { return diffusion::respaced_timesteps(respacing, kTimesteps); }
};

struct Config {
  ModelConfig model;
  Compat compat;
  MaskConfig masks;
  LossConfig loss;
  diffusion::BetaSchedule noise_schedule = diffusion::BetaSchedule::cosine;
  SamplingConfig sampling;
};

}  // namespace kinema::genmo
