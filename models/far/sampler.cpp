#include "models/far/sampler.h"

#include <numeric>

#include "engine/compiler/compiler.h"
#include "engine/core/buckets.h"
#include "engine/core/precision.h"
#include "engine/ops/index.h"
#include "models/diffusion/denoiser.h"

namespace kinema::far {

Sampler::Sampler(Network network, const SamplerOptions& options)
    : network_(std::move(network)),
      options_(options),
      is_guided_(options.guidance_scale > 1 && network_.config().condition != Config::Condition::none),
      cache_(network_.config().num_layers),
      graphed_(network_.device()) {
  require(options.num_inference_steps > 0, "num_inference_steps must be positive, got ", options.num_inference_steps);
  const Tensor sigmas = from_vector(options.flow.sigmas(options.num_inference_steps), network_.device());
  const Tensor from = sigmas.narrow(0, 0, options.num_inference_steps);
  times_ = (from * options.flow.num_train_timesteps).to(DType::f32);
  strides_ = (sigmas.narrow(0, 1, options.num_inference_steps) - from).to(DType::f32);
}

Sampler::Frame Sampler::as_seen(const Tensor& frame, const Tensor& conditions) const {
  const Config& c = network_.config();
  require(frame.rank() == 4 && frame.size(1) == c.in_channels && frame.numel() > 0, "FAR expects a frame [batch, ",
          c.in_channels, ", H, W], got ", frame);
  const Tensor none = full({frame.size(0)}, static_cast<double>(c.num_classes), DType::i64, frame.device());
  const bool is_withheld = options_.guidance_scale == -1 && c.condition == Config::Condition::action;
  const Tensor given = conditions.defined() && !is_withheld ? conditions : none;
  require(given.shape() == none.shape() && given.dtype() == DType::i64, "FAR expects one i64 for each clip of ", frame,
          ", got ", given);
  Frame seen = is_guided_ ? Frame{cat({frame, frame}, 0), cat({none, given}, 0)} : Frame{frame.clone(), given.clone()};
  require(frames_.empty() || seen.latents.shape() == frames_[0].latents.shape(), "the frame ", frame,
          " is not shaped like the earlier ones");
  return seen;
}

void Sampler::observe(const Tensor& frame, const Tensor& conditions) { frames_.push_back(as_seen(frame, conditions)); }

/// Also makes room in the cache.
Network::Place Sampler::place_of(const Dims& frame, int64_t first, int64_t count) {
  const Device device = network_.device();
  std::vector<float> key_frames;
  int64_t first_slot = 0;
  for (int64_t i = 0; i < first + count; ++i) {
    if (i == first) first_slot = std::ssize(key_frames);
    key_frames.insert(key_frames.end(), network_.tokens_of(frame, i < long_term_), static_cast<float>(i));
  }
  std::vector<int64_t> slots(key_frames.size() - first_slot);
  std::iota(slots.begin(), slots.end(), first_slot);

  // The cache grows by eight frames at a time. The keys that pad a bucket are of a later frame, so none sees them.
  const int64_t used = std::ssize(key_frames), growth = 8 * network_.tokens_of(frame, false);
  const int64_t room = round_up(used, growth), bucket = bucket_width(device, growth);
  key_frames.resize(round_up(used, bucket), static_cast<float>(first + count));
  const Config& c = network_.config();
  for (nn::KeyValueCache& layer : cache_) {
    for (Tensor* held : {&layer.keys, &layer.values}) {
      if (held->defined() && held->size(1) >= room) continue;
      const Tensor larger =
          zeros({frame[0], room, c.num_attention_heads, c.attention_head_dim}, dtype_of(current_precision()), device);
      if (held->defined()) larger.narrow(1, 0, held->size(1)).copy_(*held);
      *held = larger;
    }
  }
  return {.is_long_term = first < long_term_,
          .first_frame = full({}, static_cast<double>(first), DType::f32, device),
          .key_frames = from_vector(key_frames, device),
          .slots = from_vector(slots, device),
          .sees_all = count == 1 && bucket == 1};
}

/// The clean pass. Its velocity is dropped, so the compiler leaves out all that follows the last keys and values.
void Sampler::remember(int64_t first, int64_t end) {
  if (first == end) return;
  std::vector<Tensor> latents, conditions;
  for (int64_t i = first; i < end; ++i) {
    latents.push_back(frames_[i].latents);
    conditions.push_back(frames_[i].conditions);
  }
  const Network::Place place = place_of(latents[0].shape(), first, end - first);
  const Tensor clips = stack(latents, 1), given = stack(conditions, 1);
  compiler_for(network_.device())([&] {
    const Tensor times = full(given.shape(), kClean, DType::f32, given.device());
    network_.extend(cache_, place, clips, network_.modulation(times, given, place.is_long_term));
  });
  cached_ = end;
}

/// Long-term keys and values hold for good. The window's depend on where it begins, and are made again when it moves.
void Sampler::catch_up() {
  if (options_.max_context > 0 && std::ssize(frames_) > options_.max_context) {
    frames_.erase(frames_.begin(), frames_.end() - options_.max_context);
    long_term_ = cached_ = 0;
  }
  const int64_t known = std::exchange(long_term_, network_.long_term_frames(std::ssize(frames_) + 1));
  remember(known, long_term_);
  remember(cached_, std::ssize(frames_));
}

/// Euler's method. What differs between the steps is copied into tensors of its own, so that all have one plan.
Tensor Sampler::denoise(const Frame& start, const Network::Place& place) {
  const Dims steps{start.latents.size(0), times_.numel()};
  const Tensor modulation = compiler_for(network_.device())(
      [&] { return network_.modulation(times_.expand(steps), start.conditions.unsqueeze(1).expand(steps)); });
  Tensor x = start.latents.unsqueeze(1);
  for (int64_t i = 0; i < times_.numel(); ++i) {
    const Tensor of_step = modulation.narrow(1, i, 1).clone(), stride = strides_[i].clone();
    x = compiler_for(network_.device())([&] {
      const Tensor velocity = network_.extend(cache_, place, x, of_step);
      if (!is_guided_) return x + stride * velocity;
      const Tensor halves = velocity.unflatten(0, {2, -1});
      const Tensor guided = diffusion::classifier_free_guidance(halves[1], halves[0], options_.guidance_scale);
      return (x.unflatten(0, {2, -1}) + stride * guided).flatten(0, 1);
    });
  }
  return x.squeeze(1);
}

Tensor Sampler::generate(const Tensor& noise, const Tensor& conditions) {
  const Frame start = as_seen(noise, conditions);
  catch_up();
  const Network::Place place = place_of(start.latents.shape(), cached_, 1);
  const auto all_steps = [&](const StateDict& in) {
    const Network::Place here{false, in.at("first_frame"), in.at("key_frames"), in.at("slots"), place.sees_all};
    return StateDict{{"latents", denoise({in.at("noise"), in.at("conditions")}, here)}};
  };
  const StateDict inputs{{"noise", start.latents},
                         {"conditions", start.conditions},
                         {"first_frame", place.first_frame},
                         {"key_frames", place.key_frames},
                         {"slots", place.slots}};
  const Tensor made = graphed_(all_steps, inputs, /*variant=*/cache_[0].keys.size(1)).at("latents");
  frames_.push_back({made, start.conditions});
  return made.narrow(0, 0, noise.size(0)).clone();
}

Tensor Sampler::continue_clips(const Tensor& context, const Tensor& noise, const Tensor& conditions) {
  const auto of_frame = [&](int64_t i) { return conditions.rank() == 2 ? conditions.select(1, i) : conditions; };
  for (int64_t i = 0; i < context.size(1); ++i) observe(context.select(1, i), of_frame(i));
  std::vector<Tensor> made;
  for (int64_t i = 0; i < noise.size(1); ++i)
    made.push_back(generate(noise.select(1, i), of_frame(context.size(1) + i)));
  return stack(made, 1);
}

}  // namespace kinema::far
