#include "trainers/core/continuation.h"

#include <cmath>

#include "data/media.h"
#include "data/resizer.h"
#include "engine/io/npy.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "models/metrics/image.h"
#include "trainers/core/artefacts.h"

namespace kinema::trainers {

Continuation::Continuation(Settings& s) {
  s.add("sample.video", video_, "a video to continue from its first frames; none: held-out clips");
  s.add("sample.context", context_, "the frames that a continuation is given; -1: as many as the run's own")
      .at_least(-1)
      .below(1 << 20);
  s.add("sample.frames", frames_, "the frames that it makes; 0: the rest of a clip").at_least(0).below(1 << 20);
}

std::vector<Alias> Continuation::with_flags(std::vector<Alias> others) {
  for (const char* name : {"video", "context", "frames"})
    others.push_back({Alias::sample, concat("--", name), concat("sample.", name)});
  return others;
}

int64_t Continuation::frames(int64_t context, int64_t clip_frames) const {
  require(frames_ > 0 || context < clip_frames, "a context of ", context, " frames leaves nothing of a clip of ",
          clip_frames, ". Set sample.frames");
  return frames_ > 0 ? frames_ : clip_frames - context;
}

/// At the size that training would give its frames, and cropped at the centre.
StateDict Continuation::read(const Shape& shape, int64_t context, int64_t count) const {
  const auto video = data::open_video(video_);
  const int64_t frames = std::min(context + count, ceil_div(video->frames, shape.frame_interval));
  require(frames >= std::max<int64_t>(context, 1), video_, " has ", video->frames, " frames, too few to give ", context,
          " that are ", shape.frame_interval, " apart. Lower --context");
  using Filter = data::Resizer::Filter;
  const data::Resizer resizer(*video, {shape.height, shape.width},
                              shape.antialiases ? Filter::antialiased : Filter::plain);
  const Tensor whole = from_vector(resizer.read(*video, 0, frames, shape.frame_interval))
                           .reshape({1, frames, resizer.height(), resizer.width(), 3});
  const Tensor centre = whole.narrow(2, (resizer.height() - shape.height) / 2, shape.height)
                            .narrow(3, (resizer.width() - shape.width) / 2, shape.width);
  StateDict clip{{"video", (centre / 255).movedim(-1, 2)}};
  if (data::extension_of(video_) != ".npz" || !io::Npz(video_).contains("actions")) return clip;
  const Tensor actions = io::Npz(video_)["actions"];
  require(actions.shape() == Dims{video->frames}, video_, ": expected an action for each frame, got ", actions);
  clip.set("action", index_select(actions.to(DType::i64), 0, arange(frames) * shape.frame_interval).unsqueeze(0));
  return clip;
}

std::filesystem::path Continuation::sample(const SampleRequest& request, const Model& model) const {
  const auto files = sample_files(request, {".mp4", ".gif", ".png", ".npy"}, "continued", {".png", video_type()});
  const int64_t context = context_ >= 0 ? context_ : std::max<int64_t>(model.shape.context, video_.empty() ? 0 : 1);
  const int64_t count = frames(context, model.shape.n_frames), total = context + count;
  const StateDict clips = video_.empty() ? model.held_out(context) : read(model.shape, context, count);
  const Tensor truth = clips.at("video").to(Device::cpu());
  require(truth.size(1) >= context, "held-out clips have ", truth.size(1), " frames, too few to give ", context,
          ". Lower --context, or name a longer --video");

  std::vector<Tensor> panels{model.roll_out(clips, context, count).to(Device::cpu())};
  if (context > 0) {
    panels.insert(panels.begin(), held_still(truth, context, total));
    const int64_t known = std::min(total, truth.size(1));
    panels.push_back(cat({truth.narrow(1, 0, known), zeros(truth.shape().with(1, total - known))}, 1));
  }
  const Tensor all = to_bytes(stack(panels, 1)).movedim(3, -1);  // [clips, panels, frames, H, W, 3]
  const Artefacts made{.sheet = [&] { return data::tile_frames(all.flatten(0, 1)); },
                       .video = [&] { return data::tile_clips(all.flatten(0, 1), context > 0 ? all.size(1) : 0); },
                       .fps = model.fps,
                       .sheet_tag = "continued/frames",
                       .video_tag = "continued/video",
                       .array = all};
  return made.write(request, files);
}

Tensor held_still(const Tensor& clips, int64_t context, int64_t total) {
  const Tensor last = clips.narrow(1, context - 1, 1).expand(clips.shape().with(1, total - context));
  return cat({clips.narrow(1, 0, context), last}, 1);
}

Tensor chosen_actions(const StateDict& clips, const std::vector<double>& asked, int64_t context, int64_t count,
                      int64_t none) {
  for (const double action : asked) require(action == std::floor(action), "actions are whole numbers, got ", action);
  Tensor actions = full({clips.at("video").size(0), context + count}, static_cast<double>(none), DType::i64);
  if (const Tensor own = clips.find("action"); own.defined()) {
    const int64_t known = std::min(own.size(1), context + count);
    actions.narrow(1, 0, known).copy_(own.narrow(1, 0, known));
  }
  for (int64_t i = 0; i < count && !asked.empty(); ++i) actions.select(1, context + i).fill_(asked[i % asked.size()]);
  return actions;
}

StateDict spread_batch(const data::Dataset& items, int64_t count, int64_t first, int64_t most, int64_t shift) {
  count = std::min(count, items.size());
  std::map<std::string, std::vector<Tensor>> parts;
  for (int64_t i = first; i < std::min(first + most, count); ++i) {
    const int64_t index = (i + shift) % count * items.size() / count;
    data::ItemRandom random(0, 0, index);
    for (const auto& [name, value] : items.get(index, random)) parts[name].push_back(value);
  }
  StateDict batch;
  for (const auto& [name, values] : parts) batch.set(name, stack(values, 0));
  return batch;
}

}  // namespace kinema::trainers
