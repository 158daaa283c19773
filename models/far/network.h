// FAR, the frame-autoregressive video transformer (Gu, Mao and Shou, 2025).
#pragma once

#include <memory>

#include "engine/nn/attention.h"
#include "models/far/config.h"

namespace kinema::far {

/// The time of a frame without noise. Pure noise is at 1000.
inline constexpr double kClean = -1;

/// Latents are [batch, frames, channels, H, W]. Times are [batch, frames], and so are conditions: each frame's action,
/// or its clip's label, as i64. `num_classes` is no condition, and a network without any ignores them.
class Network {
 public:
  Network(const nn::Scope& s, const Config& config);

  /// The velocity of each frame, which sees itself and those before it. A Long network gives only the window's.
  ///
  /// With `padding`, a number on the device, so many frames at the start are unseen and the next is frame 0. Clips of
  /// many lengths can then have one shape.
  Tensor operator()(const Tensor& latents, const Tensor& times, const Tensor& conditions,
                    const Tensor& padding = {}) const;

  /// What the times and conditions make of every norm, as [batch, frames, many]. The frames' contents play no part.
  Tensor modulation(const Tensor& times, const Tensor& conditions, bool is_long_term = false) const;

  /// Where frames join those that a cache holds.
  struct Place {
    bool is_long_term = false;
    Tensor first_frame;     ///< f32 []: its number in the clip
    Tensor key_frames;      ///< f32 [keys]: the frame of each key, for as much of the cache as is to be read
    Tensor slots;           ///< i64 [tokens]: where these frames' keys go
    bool sees_all = false;  ///< no key is from a later frame, so none need be hidden
  };
  /// Adds frames to a cache, which is [batch, keys, heads, head size] for each layer, and gives their velocity unless
  /// they are long-term.
  Tensor extend(const std::vector<nn::KeyValueCache>& cache, const Place& place, const Tensor& latents,
                const Tensor& modulation) const;

  /// Of a clip of so many frames, those at the start that are long-term.
  int64_t long_term_frames(int64_t frames) const;
  /// Of one frame whose last two sizes are H and W. An error unless its patches tile it.
  int64_t tokens_of(const Dims& frame, bool is_long_term) const;
  /// f32 [frames]: 0, 1 and so on. Unlike `arange`, it is copied from the host only once.
  Tensor frame_numbers(int64_t frames) const;

  const Config& config() const;
  Device device() const;

 private:
  struct Layers;
  std::shared_ptr<const Layers> layers_;
};

}  // namespace kinema::far
