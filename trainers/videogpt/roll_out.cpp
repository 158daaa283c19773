// Continuing a video past the prior's clip: each clip is given the last frames of the one before.
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "trainers/videogpt/prior_recipe.h"

namespace kinema::trainers {

Tensor PriorRecipe::roll_out(Tensor video, int64_t count, const Tensor& label) const {
  require_takes("video");
  const int64_t given = config_.n_cond_frames, clip = clip_shape()[0];
  require(given < clip, "this prior is given all the ", clip, " frames of its clips, so it makes no new ones");
  require(video.rank() == 5 && video.size(2) >= given, "this prior continues at least ", given,
          " frames, as [clips, 3, frames, H, W]; got ", video, ". Raise --context");
  require(!class_cond_ || label.defined(), "this prior needs a class. Give --label");
  const int64_t total = video.size(2) + count;
  video = video.to(Device::cpu());
  while (video.size(2) < total) {
    StateDict condition{{"video", video.narrow(2, video.size(2) - given, given) - 0.5}};
    if (class_cond_) condition.set("label", label);
    video = cat({video, generate_all(condition).narrow(2, given, clip - given)}, 2);
  }
  return video.narrow(2, 0, total);
}

std::filesystem::path PriorRecipe::continue_video(const SampleRequest& request) {
  require_takes("video");
  const auto held_out = [&](int64_t) {
    StateDict clips = pick_clips(request.split, sample_count(), loop.seed);
    clips.set("video", clips.at("video").transpose(1, 2) + 0.5);
    return clips;
  };
  const auto make = [&](const StateDict& clips, int64_t context, int64_t count) {
    const Tensor given = clips.at("video").narrow(1, 0, context).transpose(1, 2);
    const Tensor label =
        sample_label_ >= 0 ? from_vector(std::vector(given.size(0), sample_label_)) : clips.find("label");
    return roll_out(given, count, label).transpose(1, 2);
  };
  const Dims clip = clip_shape();
  const Continuation::Shape shape{clip[1],
                                  clip[2],
                                  settings.value("data.frame_interval").as_int(),
                                  clip[0],
                                  config_.n_cond_frames,
                                  /*antialiases=*/false};
  return continuation_.sample(request, {shape, held_out, make, settings.value("sample.fps").as_double()});
}

}  // namespace kinema::trainers
