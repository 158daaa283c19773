#include <fmt/core.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/contents.h"
#include "data/video.h"
#include "engine/io/npy.h"
#include "engine/io/safetensors.h"
#include "engine/io/torch_file.h"
#include "trainers/core/output_guard.h"

namespace kinema::cli {

namespace fs = std::filesystem;

void convert(const fs::path& from, const fs::path& to, const std::string& prefix) {
  const std::string type = data::extension_of(to);
  const bool for_torch = type == ".pt" || type == ".pth" || type == ".bin" || type == ".ckpt";
  require(for_torch || type == ".safetensors" || type == ".npz", "cannot write ", to,
          ": expected a name that ends in .safetensors, .npz, or for torch.load .pt, .pth, .bin or .ckpt");
  const trainers::OutputGuard guard(to);

  Contents contents = read_contents(from, prefix);
  const StateDict& tensors = contents.tensors;
  require(!tensors.empty(), from, " holds no tensors");
  if (for_torch) {
    io::write_torch(to, tensors);
  } else if (type == ".npz") {
    io::write_npz(to, tensors);
    if (std::ranges::any_of(tensors, [](const auto& entry) { return entry.second.dtype() == DType::bf16; }))
      fmt::print(stderr, "NumPy has no bf16, so those tensors are now f32\n");
  } else {
    contents.metadata.try_emplace("format", "pt");  // which transformers asks for
    io::write_safetensors(to, tensors, contents.metadata);
  }
  if (!contents.others.empty()) {
    fmt::print(stderr, "left out {} values that are not tensors, such as {}\n", contents.others.size(),
               contents.others[0].first);
  }
  fmt::print("wrote {} tensors to {}\n", tensors.size(), to.string());
}

}  // namespace kinema::cli
