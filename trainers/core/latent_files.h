// The commands `encode` and `decode` of an autoencoder: each video to a .pt or .npy file of latents, and back.
#pragma once

#include "data/resizer.h"
#include "trainers/core/program.h"

namespace kinema::trainers {

/// `latents` is the word for what the files hold, and the flag of `decode` that names them.
std::vector<OwnCommand> coding_commands(const std::string& latents, const char* encode_help,
                                        void (*encode)(Recipe&, const Invocation&),
                                        void (*decode)(Recipe&, const Invocation&));

/// A video or a folder of them, which the user must have named.
std::vector<std::filesystem::path> videos_at(const std::filesystem::path& path);

struct Stretches {
  data::Resizer::Size size;  ///< frames are resized to cover it, and cropped at the centre
  data::Resizer::Filter filter;
  int64_t length, interval = 1;

  /// Joins, on the CPU, what `encode` makes of each stretch: f32 [frames, H, W, 3] in [0, 1]. The last may be shorter.
  Tensor encode(const data::Video& video, const std::function<Tensor(const Tensor& frames)>& encode) const;
};

/// Results go to `out` if that names one file, or else below it as the videos are below their common folder. Without
/// `out`, nothing is written. A few videos that cannot be read are passed over.
void encode_files(const std::vector<std::filesystem::path>& videos, const std::filesystem::path& out,
                  const std::function<Tensor(const data::Video&)>& encode);

/// The same for the files at the invocation's data.path. `decode` gives u8 [frames, H, W, 3].
void decode_files(const Recipe& recipe, const Invocation& invocation,
                  const std::function<Tensor(const Tensor& latents, const std::filesystem::path& file)>& decode);

}  // namespace kinema::trainers
