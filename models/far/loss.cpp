#include "models/far/loss.h"

#include "engine/core/buckets.h"
#include "engine/core/random.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"

namespace kinema::far {
namespace {

constexpr double kConditionDropout = 0.1;

/// A random stretch of a clip, after as much padding as brings it to one of a few lengths.
struct Cut {
  Tensor frames;   ///< i64 [padded length]
  Tensor padding;  ///< f32 []
};

Cut random_cut(const Tensor& frame_numbers, int64_t shortest, int64_t buckets) {
  const int64_t all = frame_numbers.numel();
  const auto below = [](const char* name, const Operand& count) {
    return floor(random_uniform(name, {}, Per::batch) * count);
  };
  const Tensor length = shortest + below("length", all - shortest + 1), start = below("start", all - length + 1);
  const int64_t padded = bucket_of(length, shortest, all, buckets);
  const Tensor padding = padded - length;
  const Tensor frames = clamp(frame_numbers.narrow(0, 0, padded) - padding + start, 0, static_cast<double>(all));
  return {frames.to(DType::i64), padding};
}

Tensor last(const Tensor& clips, int64_t frames) { return clips.narrow(1, clips.size(1) - frames, frames); }

}  // namespace

StateDict Loss::operator()(const Network& network, Tensor latents, Tensor conditions) const {
  const Config& c = network.config();
  require(latents.rank() == 5, "FAR expects latents [batch, frames, channels, H, W], got ", latents);
  const int64_t batch = latents.size(0), window = std::min(latents.size(1), c.short_term_ctx_winsize);
  if (c.condition != Config::Condition::none) {
    const bool is_label = c.condition == Config::Condition::label;
    require(conditions.defined() && conditions.shape() == latents.shape().slice(0, is_label ? 1 : 2),
            "this network needs ", is_label ? "a label for each clip" : "an action for each frame", " of ", latents);
    conditions = where(random_uniform("drop", conditions.shape()) < kConditionDropout, c.num_classes, conditions);
    if (is_label) conditions = conditions.unsqueeze(1).expand(latents.shape().slice(0, 2));
  }

  const bool cuts = training_type == TrainingType::long_context;
  Cut cut;
  if (cuts && latents.size(1) > window) {
    cut = random_cut(network.frame_numbers(latents.size(1)), window, length_buckets);
    latents = index_select(latents, 1, cut.frames);
    if (c.condition != Config::Condition::none) conditions = index_select(conditions, 1, cut.frames);
  }

  const int64_t noised = cuts || c.is_long() ? window : latents.size(1), early = latents.size(1) - noised;
  const Tensor data = last(latents, noised), noise = random_normal("noise", data.shape());
  const Tensor drawn = flow.draw_sigmas({batch, noised}, weighting);
  const Tensor is_clean = random_uniform("clean", drawn.shape()) < clean_context_ratio;
  Tensor input = lerp(data, noise, where(is_clean, 0, drawn).reshape({batch, noised, 1, 1, 1}));
  Tensor times = where(is_clean, kClean, drawn * flow.num_train_timesteps);
  if (early > 0) {
    input = cat({latents.narrow(1, 0, early), input}, 1);
    times = cat({full({batch, early}, kClean, DType::f32, times.device()), times}, 1);
  }

  const int64_t counted = window_loss ? window : noised;
  const Tensor prediction = last(network(input, times, conditions, cut.padding), counted);
  const Tensor miss = prediction - last(noise - data, counted), counts = 1 - last(is_clean, counted).to(DType::f32);
  const Tensor errors = mean(miss * miss, {2, 3, 4}) * counts;
  return {{"loss", mean(sum(errors, {1}) / (sum(counts, {1}) + 1e-9))}, {"prediction", prediction}};
}

}  // namespace kinema::far
