#pragma once

#include "engine/core/state_dict.h"

namespace kinema::far {

/// The keys of the authors' `init_cfg`, with their defaults.
struct Config {
  /// In the order of kTypeNames and kConditionNames.
  enum class Type { plain, b, m, l, xl, plain_long, b_long, m_long };
  enum class Condition { none, label, action };

  Type type = Type::plain;
  int64_t num_layers = 0, num_attention_heads = 0;  ///< 0: as the type has them
  int64_t attention_head_dim = 64;
  int64_t in_channels = 32;
  int64_t patch_size = 1, context_patch_size = 4;
  Dims axes_dims_rope{16, 24, 24};  ///< of a head's channels, those that turn with the frame, the row and the column
  double slope_scale = 0;           ///< what a logit loses for each frame of distance
  int64_t short_term_ctx_winsize = 16;
  Condition condition = Condition::none;
  int64_t num_classes = 0;  ///< of labels or of actions. The number itself stands for none.
  /// Round as the published training runs did.
  bool bf16_positions = false, bf16_timesteps = false;

  /// Whether frames before the window are long-term: cut into larger patches, with attention weights of their own.
  bool is_long() const { return type >= Type::plain_long; }
  int64_t width() const { return num_attention_heads * attention_head_dim; }
  /// With the type's sizes filled in. An error unless the keys fit together.
  Config settled() const;
};

inline constexpr const char* kTypeNames[] = {"FAR",    "FAR_B",    "FAR_M",      "FAR_L",
                                             "FAR_XL", "FAR_Long", "FAR_B_Long", "FAR_M_Long"};
inline constexpr const char* kConditionNames[] = {"none", "label", "action"};

/// A network whose weights have these names, with their depth, heads and classes. Nothing shows its patch sizes, window
/// and slope, nor its rotary split, which is left all to the frame.
Config config_of(const StateDict& weights);

}  // namespace kinema::far
