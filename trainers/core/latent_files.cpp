#include "trainers/core/latent_files.h"

#include <fmt/core.h>

#include "data/media.h"
#include "data/scan.h"
#include "data/skipped_videos.h"
#include "data/video_folder.h"
#include "engine/io/file.h"
#include "engine/io/npy.h"
#include "engine/io/torch_file.h"
#include "engine/ops/index.h"
#include "trainers/core/artefacts.h"
#include "trainers/core/log.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

bool is_latent_file(const fs::path& path) {
  return data::extension_of(path) == ".pt" || data::extension_of(path) == ".npy";
}

/// A folder gets the first of the types.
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

}  // namespace

std::vector<OwnCommand> coding_commands(const std::string& latents, const char* encode_help,
                                        void (*encode)(Recipe&, const Invocation&),
                                        void (*decode)(Recipe&, const Invocation&)) {
  const auto flags = [](const std::string& input) {
    return std::vector<Alias>{{Alias::own, input, "data.path"},
                              {Alias::own, "--device", "machine.device"},
                              {Alias::own, "--precision", "train.precision"},
                              {Alias::own, "--batch", "train.batch_size"}};
  };
  const auto checked_decode = [latents, decode](Recipe& recipe, const Invocation& invocation) {
    require(find_assignment(invocation.settings, "data.path") != nullptr && !invocation.out.empty(), "decode needs --",
            latents, ", a file or a folder, and --out");
    decode(recipe, invocation);
  };
  return {{"encode", "RUN|CHECKPOINT", encode_help, encode, flags("--data")},
          {"decode", "RUN|CHECKPOINT", "Turn the files that `encode` wrote into videos", checked_decode,
           flags(concat("--", latents, ",--data"))},
          cache_filling_command()};
}

std::vector<fs::path> videos_at(const fs::path& path) {
  require(!path.empty(), "no data was given. Pass --data PATH: a video or a folder");
  require(fs::exists(path), "there is no data at ", path);
  return data::find_videos(path, data::Pictures::images, note);
}

Tensor Stretches::encode(const data::Video& video, const std::function<Tensor(const Tensor& frames)>& encode) const {
  require(video.frames > 0, video.name, " has no frames");
  const data::Resizer resizer(video, size, filter);
  const data::Resizer::Crop centre{(resizer.height() - size.height) / 2, (resizer.width() - size.width) / 2,
                                   size.height, size.width};
  const int64_t kept = ceil_div(video.frames, interval);
  const Tensor held = empty({std::min(length, kept), size.height, size.width, 3});
  std::vector<float> resized(resizer.frame_size());
  std::vector<Tensor> parts;
  int64_t seen = 0, taken = 0;
  video.read(0, video.frames, [&](const data::Frame& frame) {
    if (seen++ % interval != 0) return;
    const int64_t slot = taken++ % held.size(0);
    resizer.resize(frame, resized.data());
    resizer.crop(resized.data(), centre, 0, held[slot].data<float>());
    if (slot + 1 == held.size(0) || taken == kept)
      parts.push_back(encode(held.narrow(0, 0, slot + 1)).to(Device::cpu()));
  });
  return cat(parts, 0).contiguous();
}

void encode_files(const std::vector<fs::path>& videos, const fs::path& out,
                  const std::function<Tensor(const data::Video&)>& encode) {
  const auto outputs = out.empty() ? std::vector<fs::path>() : destinations(videos, out, {".pt", ".npy"});
  const data::OnUnreadable skip = data::skip_a_few(note);
  for (size_t i = 0; i < videos.size(); ++i) {
    Tensor latents;
    try {
      latents = encode(*data::open_video(videos[i]));
    } catch (const OutOfMemory&) {
      throw;
    } catch (const InputError& error) {
      skip(videos[i], error.what(), std::ssize(videos));
      continue;
    }
    if (out.empty()) continue;
    data::extension_of(outputs[i]) == ".npy" ? io::write_npy(outputs[i], latents)
                                             : io::write_torch(outputs[i], latents);
  }
  note(out.empty() ? "without --out, nothing was written" : concat("wrote ", out));
}

void decode_files(const Recipe& recipe, const Invocation& invocation,
                  const std::function<Tensor(const Tensor& latents, const fs::path& file)>& decode) {
  const fs::path source = recipe.settings.value("data.path").as_string();
  const std::vector<fs::path> files = data::find_files(source, {is_latent_file, note, /*takes_outputs=*/true});
  require(!files.empty(), source, " holds no latents: expected .pt or .npy files");
  const std::vector<fs::path> outputs =
      destinations(files, invocation.out,
                   data::has_ffmpeg() ? FileTypes{".mp4", ".gif", ".png", ".npy"} : FileTypes{".gif", ".png", ".npy"});
  for (size_t i = 0; i < files.size(); ++i) {
    const bool is_npy = data::extension_of(files[i]) == ".npy";
    const Tensor video = decode(is_npy ? io::read_npy(files[i]) : io::read_torch(files[i]).as_tensor(), files[i]);
    fs::path file = outputs[i];
    if (video.size(0) == 1 && file != invocation.out) file.replace_extension(".png");
    const Artefacts made{.sheet = [&] { return data::tile_frames(video.unsqueeze(0)); },
                         .video = [&] { return Tensor(video); },
                         .fps = recipe.settings.value("sample.fps").as_double(),
                         .array = video};
    fmt::print("{}\n", made.write({}, {file}).string());
  }
}

}  // namespace kinema::trainers
