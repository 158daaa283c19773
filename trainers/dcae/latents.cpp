// `encode` and `decode`. A file of latents is what FAR's transformer reads: torch.save of f32 [frames, channels, h, w],
// not yet multiplied by scaling_factor.
#include <fmt/core.h>

#include <cmath>

#include "data/media.h"
#include "data/resizer.h"
#include "data/scan.h"
#include "engine/io/npy.h"
#include "engine/io/torch_file.h"
#include "engine/ops/finite.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "models/metrics/image.h"
#include "trainers/core/log.h"
#include "trainers/core/output_names.h"
#include "trainers/core/restored.h"
#include "trainers/dcae/latents.h"
#include "trainers/dcae/recipe.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

bool is_latent_file(const fs::path& path) {
  return data::extension_of(path) == ".pt" || data::extension_of(path) == ".npy";
}

/// Where each input's result goes: `out` if that names one file of `types`, or else below it as the inputs are below
/// their common folder, with the first of the types.
std::vector<fs::path> destinations(const std::vector<fs::path>& inputs, const fs::path& out, const FileTypes& types) {
  for (const fs::path& input : inputs) io::expect_input(input);
  if (names_a_file(out, types)) {
    require(inputs.size() == 1, "there are ", inputs.size(), " inputs, so --out must be a folder, not ", out);
    return {out};
  }
  const auto whole = [](const fs::path& path) { return fs::absolute(path).lexically_normal(); };
  fs::path root = whole(inputs[0]).parent_path();
  for (const fs::path& input : inputs) {
    while (*whole(input).lexically_relative(root).begin() == "..") root = root.parent_path();
  }
  std::vector<fs::path> results;
  std::map<fs::path, fs::path> sources;
  for (const fs::path& input : inputs) {
    const fs::path& result =
        results.emplace_back(out / whole(input).lexically_relative(root).replace_extension(types[0]));
    const fs::path& first = sources.try_emplace(result, input).first->second;
    require(first == input, first, " and ", input, " would both be written to ", result);
    io::expect_output(result);
  }
  return results;
}

int64_t frames_at_once(const DcaeRecipe& recipe) {
  return recipe.loop.batch_size * recipe.frames.n_frames(data::Split::train);
}

/// At the size that training would give its frames, and cropped at the centre.
Tensor encode(const DcaeRecipe& recipe, const data::Video& video) {
  require(video.frames > 0, video.name, " has no frames");
  using Size = data::Resizer::Size;
  const Size size = recipe.frames.resizes() ? Size(recipe.frames.resolution(), recipe.frames.width())
                                            : Size(std::min(video.height, video.width));
  const data::Resizer resizer(video, size, data::Resizer::Filter::antialiased);
  const data::Resizer::Crop centre{(resizer.height() - size.height) / 2, (resizer.width() - size.width) / 2,
                                   size.height, size.width};
  const Tensor held = empty({std::min(frames_at_once(recipe), video.frames), size.height, size.width, 3});
  std::vector<float> resized(resizer.frame_size());
  std::vector<Tensor> parts;
  int64_t seen = 0;
  video.read(0, video.frames, [&](const data::Frame& frame) {
    const int64_t slot = seen++ % held.size(0);
    resizer.resize(frame, resized.data());
    resizer.crop(resized.data(), centre, 0, held[slot].data<float>());
    if (slot + 1 < held.size(0) && seen < video.frames) return;
    const Tensor images = 2 * held.narrow(0, 0, slot + 1).to(recipe.model().device()).movedim(-1, 1) - 1;
    parts.push_back(recipe.encode(images).to(Device::cpu()));
  });
  return cat(parts, 0).contiguous();
}

/// u8 [frames, H, W, 3]
Tensor decode(const DcaeRecipe& recipe, const fs::path& file) {
  const Tensor latents = data::extension_of(file) == ".npy" ? io::read_npy(file) : io::read_torch(file).as_tensor();
  const int64_t channels = recipe.autoencoder().config().latent_channels;
  require(latents.rank() == 4 && latents.size(1) == channels && latents.numel() > 0 && is_floating(latents.dtype()),
          file, ": expected latents [frames, ", channels, ", h, w], got ", latents);
  require_finite(latents, file);
  std::vector<Tensor> parts;
  for (int64_t start = 0; start < latents.size(0); start += frames_at_once(recipe)) {
    const Tensor part = latents.narrow(0, start, std::min(frames_at_once(recipe), latents.size(0) - start));
    const Tensor images = recipe.decode(part.to(DType::f32).to(recipe.model().device()));
    parts.push_back(to_bytes((images + 1) / 2).movedim(1, -1).to(Device::cpu()));
  }
  return cat(parts, 0);
}

}  // namespace

void encode_videos(Recipe& any, const Invocation& invocation) {
  auto& recipe = dynamic_cast<DcaeRecipe&>(any);
  const Restored restored(recipe, invocation);
  const std::vector<fs::path> videos = recipe.frames.files();
  const auto outputs =
      invocation.out.empty() ? std::vector<fs::path>() : destinations(videos, invocation.out, {".pt", ".npy"});

  const int64_t step = recipe.autoencoder().config().compression();
  for (const auto& [key, side] :
       {std::pair("data.resolution", recipe.frames.resolution()), {"data.width", recipe.frames.width()}})
    require(side % step == 0, key, " is ", side, ", and this autoencoder needs a multiple of ", step);

  const data::OnUnreadable skip = data::skip_a_few(note);
  double frames = 0, count = 0, total = 0, squares = 0;
  without_training(recipe, restored.precision(), [&] {
    for (size_t i = 0; i < videos.size(); ++i) {
      Tensor latents;
      try {
        latents = encode(recipe, *data::open_video(videos[i]));
      } catch (const OutOfMemory&) {
        throw;
      } catch (const InputError& error) {
        skip(videos[i], error.what(), std::ssize(videos));
        continue;
      }
      frames += static_cast<double>(latents.size(0));
      count += static_cast<double>(latents.numel());
      total += sum(latents.to(DType::f64)).item();
      squares += sum_of_squares(latents.to(DType::f64)).item();
      if (invocation.out.empty()) continue;
      data::extension_of(outputs[i]) == ".npy" ? io::write_npy(outputs[i], latents)
                                               : io::write_torch(outputs[i], latents);
    }
  });
  note(invocation.out.empty() ? "without --out, nothing was written" : concat("wrote ", invocation.out));
  const double mean = total / count, deviation = std::sqrt(squares / count - mean * mean);
  fmt::print("frames {:.0f}\nmean {:.6g}\nstd {:.6g}\nscaling_factor {:.6g}\n", frames, mean, deviation, 1 / deviation);
}

void decode_latents(Recipe& any, const Invocation& invocation) {
  auto& recipe = dynamic_cast<DcaeRecipe&>(any);
  require(find_assignment(invocation.settings, "data.path") != nullptr && !invocation.out.empty(),
          "decode needs --latents, a file or a folder, and --out");
  const Restored restored(recipe, invocation);
  const fs::path source = recipe.settings.value("data.path").as_string();
  const std::vector<fs::path> files = data::find_files(source, {is_latent_file, note, /*takes_outputs=*/true});
  require(!files.empty(), source, " holds no latents: expected .pt or .npy files");
  const std::vector<fs::path> outputs =
      destinations(files, invocation.out,
                   data::has_ffmpeg() ? FileTypes{".mp4", ".gif", ".png", ".npy"} : FileTypes{".gif", ".png", ".npy"});

  without_training(recipe, restored.precision(), [&] {
    for (size_t i = 0; i < files.size(); ++i) {
      const Tensor video = decode(recipe, files[i]);
      fs::path file = outputs[i];
      if (video.size(0) == 1 && file != invocation.out) file.replace_extension(".png");
      if (data::extension_of(file) == ".npy") {
        io::write_npy(file, video);
      } else if (data::extension_of(file) == ".png") {
        data::write_png(file, data::tile_frames(video.unsqueeze(0)));
      } else {
        data::write_video(file, video, recipe.fps);
      }
      fmt::print("{}\n", file.string());
    }
  });
}

}  // namespace kinema::trainers
