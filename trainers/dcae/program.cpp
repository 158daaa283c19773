// The authors' flags, `encode` and `decode`. A file of latents is what FAR's transformer reads: torch.save of f32
// [frames, channels, h, w], not yet multiplied by scaling_factor.
#include <fmt/core.h>

#include <cmath>

#include "engine/ops/finite.h"
#include "engine/ops/ops.h"
#include "models/metrics/image.h"
#include "trainers/core/latent_files.h"
#include "trainers/core/restored.h"
#include "trainers/dcae/frames.h"
#include "trainers/dcae/option_files.h"
#include "trainers/dcae/recipe.h"

namespace kinema::trainers {
namespace {

int64_t frames_at_once(const DcaeRecipe& recipe) {
  return recipe.loop.batch_size * recipe.frames->n_frames(data::Split::train);
}

void encode_videos(Recipe& any, const Invocation& invocation) {
  auto& recipe = dynamic_cast<DcaeRecipe&>(any);
  const Restored restored(recipe, invocation);
  const FrameSource& source = *recipe.frames;
  const int64_t step = recipe.autoencoder().config().compression();
  for (const auto& [key, side] : {std::pair("data.resolution", source.resolution()), {"data.width", source.width()}})
    require(side % step == 0, key, " is ", side, ", and this autoencoder needs a multiple of ", step);

  double frames = 0, count = 0, total = 0, squares = 0;
  const auto encode = [&](const data::Video& video) {  // at the size that training would give its frames
    using Size = data::Resizer::Size;
    const Size size =
        source.resizes() ? Size(source.resolution(), source.width()) : std::min(video.height, video.width);
    const Stretches stretches{size, data::Resizer::Filter::antialiased, frames_at_once(recipe)};
    Tensor latents = stretches.encode(video, [&](const Tensor& some) {
      return recipe.encode(2 * some.to(recipe.model().device()).movedim(-1, 1) - 1);
    });
    frames += static_cast<double>(latents.size(0));
    count += static_cast<double>(latents.numel());
    total += sum(latents.to(DType::f64)).item();
    squares += sum_of_squares(latents.to(DType::f64)).item();
    return latents;
  };
  without_training(recipe, restored.precision(), [&] { encode_files(source.files(), invocation.out, encode); });
  const double mean = total / count, deviation = std::sqrt(squares / count - mean * mean);
  fmt::print("frames {:.0f}\nmean {:.6g}\nstd {:.6g}\nscaling_factor {:.6g}\n", frames, mean, deviation, 1 / deviation);
}

void decode_latents(Recipe& any, const Invocation& invocation) {
  auto& recipe = dynamic_cast<DcaeRecipe&>(any);
  const Restored restored(recipe, invocation);
  const auto decode = [&](const Tensor& latents, const std::filesystem::path& file) {
    const int64_t channels = recipe.autoencoder().config().latent_channels;
    require(latents.rank() == 4 && latents.size(1) == channels && latents.numel() > 0 && is_floating(latents.dtype()),
            file, ": expected latents [frames, ", channels, ", h, w], got ", latents);
    return in_groups(recipe, {{"latents", require_finite(latents, file)}}, frames_at_once(recipe),
                     [&](const StateDict& part) {
                       return to_bytes((recipe.decode(part.at("latents").to(DType::f32)) + 1) / 2).movedim(1, -1);
                     });
  };
  without_training(recipe, restored.precision(), [&] { decode_files(recipe, invocation, decode); });
}

}  // namespace

Program dcae_program() {
  return {
      .summary =
          "FAR's deep-compression autoencoder. The authors' command line works too:\n"
          "  -opt FILE.yml [--resume_from_checkpoint latest|checkpoint-N|PATH] [--checkpoints_total_limit N]",
      .make_recipe = [] { return std::make_unique<DcaeRecipe>(); },
      .aliases = {{Alias::train | Alias::eval, "--metrics", "metrics.names"},
                  {Alias::train | Alias::eval, "--pretrained", "pretrained.folder"},
                  {Alias::train | Alias::eval, "--i3d", "pretrained.i3d"},
                  {Alias::sample, "-n", "sample.count"}},
      .other_networks = {{"discriminator", [](const nn::Scope& s) { const dcae::Discriminator network(s, 3, {}); }},
                         {"lpips", [](const nn::Scope& s) { const Lpips network(s, Lpips::Trunk::vgg); }}},
      .own_commands = coding_commands("latents", "Turn the videos of --data into latents, and measure scaling_factor",
                                      encode_videos, decode_latents),
      .read_authors_config = read_far_options,
      .translate_command_line = translate_far_command_line,
  };
}

}  // namespace kinema::trainers
