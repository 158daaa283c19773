// The settings of kinema-vpp, under the authors' names where they have one.
#pragma once

#include "data/calvin.h"
#include "engine/optim/schedule.h"
#include "models/vpp/clip.h"
#include "models/vpp/foresight.h"
#include "models/vpp/normalizer.h"
#include "models/vpp/planner.h"
#include "trainers/core/preset.h"

namespace kinema::trainers {

/// What the authors' code does otherwise than our defaults.
inline const Preset kVppAsPublished{"vpp/published",
                                    {"schedule.", "ema.", "model.causal_cross_attention", "model.fps"}};

struct VppConfig {
  vpp::Planner::Config planner{.former = {.condition_dim = 0},
                               .actions = {.goal_dim = 0, .causal_cross_attention = false}};
  vpp::UnetConfig unet{.fps = 7};
  vpp::VaeConfig vae;
  vpp::ClipConfig context, goal;
  int64_t max_length = 20;
  bool use_position_encoding = false;

  struct Pretrained {
    enum class Type { automatic, fp32, bf16, fp16, fp8 };

    std::filesystem::path video_model, text_encoder, goal_encoder, checkpoint, vocabulary;
    bool random = false;
    Type precision = Type::automatic;
    int64_t samples_at_once = 0;
  } pretrained;

  std::filesystem::path data_path;
  bool generate = false, cache_latents = true;
  data::CalvinOptions calvin;
  std::optional<bool> normalize;
  vpp::Statistics action_statistics, state_statistics;

  enum class LrSchedule { shared, tri_stage };
  LrSchedule lr_schedule = LrSchedule::tri_stage;
  optim::TriStage tri_stage;
  double peak_lr = 0;

  diffusion::Solver sampler;
  double rollout_sigma_min = 1;
  int64_t multistep = 0;
  bool shuffled_inputs = false;
  int64_t sample_count = 8;

  void declare(Settings& settings);
  /// OpenAI's CLIP has no setting for the width of its MLPs.
  vpp::ClipConfig goal_encoder() const {
    vpp::ClipConfig whole = goal;
    whole.inner = 4 * goal.width;
    return whole;
  }
};

}  // namespace kinema::trainers
