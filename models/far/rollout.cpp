#include "models/far/rollout.h"

#include "engine/autograd/autograd.h"
#include "engine/core/random.h"
#include "engine/ops/finite.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"

namespace kinema::far {

Rollout::Rollout(const Network& network, dcae::Autoencoder autoencoder, const Options& options)
    : network_(network), autoencoder_(std::move(autoencoder)), options_(options), sampler_(network, options.sampler) {}

Tensor Rollout::checked(const Tensor& action) const {
  if (!action.defined()) return action;
  const Config& c = network_.config();
  require(c.condition != Config::Condition::none, "this network takes neither labels nor actions");
  require(action.dtype() == DType::i64 || action.dtype() == DType::i32, "an action is int64 or int32, got ", action);
  for (const int64_t value : action.to_vector<int64_t>()) {
    require(value >= 0 && value <= c.num_classes, c.condition == Config::Condition::label ? "labels" : "actions",
            " go from 0 to ", c.num_classes - 1, ", and ", c.num_classes, " is none; got ", value);
  }
  return action.to(network_.device()).to(DType::i64);
}

Tensor Rollout::decoded(const Tensor& latents) const {
  const Tensor images = autoencoder_.decode(latents / autoencoder_.config().scaling_factor);
  return clamp((require_finite<NotFinite>(images, "the frame that was made") + 1) / 2, 0, 1);
}

Tensor Rollout::observe(const Tensor& frame, const Tensor& action) {
  const NoGrad no_grad;
  const PrecisionScope precision(options_.precision);
  require(is_floating(frame.dtype()), "a frame has floating-point values in [0, 1], got ", frame);
  const Tensor images = 2 * require_finite(frame, "the frame").to(network_.device()).to(DType::f32) - 1;
  return observe_latents(autoencoder_.encode(images), action);
}

Tensor Rollout::observe_latents(const Tensor& latents, const Tensor& action) {
  const NoGrad no_grad;
  const PrecisionScope precision(options_.precision);
  const Tensor scaled = latents.to(network_.device()).to(DType::f32) * autoencoder_.config().scaling_factor;
  sampler_.observe(scaled, checked(action));
  ++frames_;
  Tensor frame = decoded(scaled);
  options_.frame_shape = frame.shape();
  return frame;
}

Tensor Rollout::step(const Tensor& action) {
  const NoGrad no_grad;
  const PrecisionScope precision(options_.precision);
  const Dims& frame = options_.frame_shape;
  const int64_t side = autoencoder_.config().compression();
  require(frame.size() == 4, "a roll-out must observe a frame first, or be given frame_shape");
  require(frame[2] % side == 0 && frame[3] % side == 0, "frames are ", frame[3], 'x', frame[2],
          ", and this autoencoder needs multiples of ", side);
  const RandomScope draws({from_vector<int64_t>({options_.seed, frames_}, network_.device()), options_.first_sample});
  const Dims shape{frame[0], network_.config().in_channels, frame[2] / side, frame[3] / side};
  const Tensor latents = sampler_.generate(random_normal("frame", shape), checked(action));
  ++frames_;
  return decoded(latents);
}

Tensor Rollout::continue_clips(const Tensor& given, int64_t count, const Tensor& actions, bool are_latents) {
  require(given.rank() == 5 && count >= 0 && given.size(1) + count > 0,
          "a roll-out continues clips [batch, frames, 3, H, W], got ", given, " and ", count, " frames to make");
  const int64_t total = given.size(1) + count;
  require(!actions.defined() || actions.rank() == 1 || (actions.rank() == 2 && actions.size(1) == total),
          "expected a label for each clip, or an action for each of its ", total, " frames, got ", actions);
  const int64_t side = are_latents ? autoencoder_.config().compression() : 1;
  options_.frame_shape = {given.size(0), 3, given.size(3) * side, given.size(4) * side};
  const auto take = are_latents ? &Rollout::observe_latents : &Rollout::observe;
  std::vector<Tensor> frames;
  for (int64_t i = 0; i < total; ++i) {
    const Tensor action = actions.defined() && actions.rank() == 2 ? actions.select(1, i) : actions;
    frames.push_back(i < given.size(1) ? (this->*take)(given.select(1, i), action) : step(action));
  }
  return stack(frames, 1);
}

}  // namespace kinema::far
