#include "trainers/dcae/validator.h"

#include "data/media.h"
#include "data/resizer.h"
#include "engine/core/precision.h"
#include "engine/io/temporary.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "models/metrics/frechet.h"
#include "models/metrics/image.h"
#include "trainers/core/log.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

/// u8 [frames, H, W, 3] to f32 in [0, 1], through H.264 with imageio's defaults.
Tensor through_mp4(const Tensor& video) {
  const io::ScratchFolder folder;
  const fs::path scratch = folder.path() / "measured.mp4";
  io::write_file_atomically(scratch, data::encode_mp4(video.contiguous().to(Device::cpu()), 8, 25));
  const auto coded = data::open_video(scratch);
  const data::Resizer unchanged(*coded, std::min(coded->height, coded->width), data::Resizer::Filter::antialiased);
  const Tensor read = from_vector(unchanged.read(*coded, 0, video.size(0)), video.device());
  const Tensor frames = read.reshape({-1, coded->height, coded->width, 3});  // an odd side has grown
  return frames.narrow(1, 0, video.size(1)).narrow(2, 0, video.size(2)) / 255;
}

}  // namespace

Validator::Validator(Settings& s, const PretrainedFiles& files) : files_(files) {
  s.add("metrics.names", metrics.names, "any of mse, psnr, ssim, lpips and fvd");
  s.add("metrics.context_length", metrics.context_length, "a clip's first frames, which only fvd counts").at_least(0);
  s.add("metrics.fvd_clips", fvd_clips, "the most clips that fvd compares").at_least(2);
  s.add("compat.metrics_from_mp4", from_mp4_, "measure both clips after truncating them and coding them as H.264");
  s.add("compat.lpips_metric_unit_range", metrics.lpips_unit_range, "give the metric lpips [0, 1], not [-1, 1]");
}

bool Validator::measures(std::string_view name) const {
  return std::find(metrics.names.begin(), metrics.names.end(), name) != metrics.names.end();
}

void Validator::prepare(Device device, int64_t n_frames) {
  device_ = device;
  for (const std::string& name : metrics.names) {
    require(name == "mse" || name == "psnr" || name == "ssim" || name == "lpips" || name == "fvd",
            "metrics.names has '", name, "', expected mse, psnr, ssim, lpips or fvd");
  }
  require(metrics.context_length < n_frames, "metrics.context_length is ", metrics.context_length,
          ", which leaves nothing of a clip of ", n_frames, " frames");
  require(!from_mp4_ || data::has_ffmpeg(), "compat.metrics_from_mp4 needs a build with FFmpeg");
  if (n_frames < I3d::kFewestFrames && std::erase(metrics.names, "fvd") > 0) {
    note(concat("warning: fvd is left out. It needs clips of ", I3d::kFewestFrames, " frames, and these have ",
                n_frames, "; set test_data.n_frames"));
  }
}

void Validator::load_networks() {
  if (measures("lpips") && !metrics.lpips) metrics.lpips = files_.lpips(Lpips::Trunk::alexnet, device_);
  if (measures("fvd") && !i3d_) i3d_ = files_.i3d(device_);
}

std::pair<Tensor, Tensor> Validator::as_measured(const Tensor& reconstruction, const Tensor& truth) const {
  if (!from_mp4_) return {clamp(reconstruction, 0, 1), truth};
  const Tensor videos = to_bytes(dcae::side_by_side(reconstruction, truth, metrics.context_length), true);
  std::vector<Tensor> coded;
  for (int64_t i = 0; i < videos.size(0); ++i) coded.push_back(through_mp4(videos[i]));
  const Tensor both = stack(coded, 0).movedim(-1, 2);
  const int64_t width = truth.size(-1);
  return {both.narrow(-1, 0, width), both.narrow(-1, width, width)};
}

StateDict Validator::compare(const Tensor& reconstruction, const Tensor& truth, int64_t tries) {
  load_networks();
  const PrecisionScope exact(Precision::fp32);
  const auto [made, real] = as_measured(reconstruction, truth);
  return metrics(made.unflatten(0, {-1, tries}), real.unflatten(0, {-1, tries}));
}

std::pair<Tensor, Tensor> Validator::features(const Tensor& reconstruction, const Tensor& truth) {
  load_networks();
  const auto of = [&](const Tensor& clips) { return i3d_->features(to_bytes(clips).movedim(2, -1)); };
  const auto [made, real] = as_measured(reconstruction, truth);
  return {of(made), of(real)};
}

void ClipScores::add(const Tensor& made, const Tensor& truth) {
  const Tensor all = made.flatten(0, 1), real = truth.unsqueeze(1).expand(made.shape()).flatten(0, 1);
  for (const auto& [name, value] : validator_.compare(all, real, made.size(1)))
    sums_[name] += value.item() * static_cast<double>(made.size(0));
  if (validator_.measures("fvd") && count_ < validator_.fvd_clips)
    std::tie(made_features_.emplace_back(), real_features_.emplace_back()) = validator_.features(all, real);
  count_ += made.size(0);
}

Metrics ClipScores::after(Metrics others, const std::string& prefix) const {
  for (const auto& [name, sum] : sums_) others.emplace_back(prefix + name, sum / static_cast<double>(count_));
  if (!made_features_.empty())
    others.emplace_back(prefix + "fvd", frechet_distance(cat(made_features_, 0), cat(real_features_, 0)));
  return others;
}

}  // namespace kinema::trainers
