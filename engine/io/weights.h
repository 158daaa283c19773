// A network's weights, however they were saved.
#pragma once

#include <filesystem>

#include "engine/io/object.h"

namespace kinema::io {

/// A state dict without the names that PyTorch's wrappers add: DistributedDataParallel's `module.` before every key,
/// and torch.compile's `_orig_mod.` at any level.
StateDict weights_of(const Object& state_dict);

/// `weights_of` a safetensors file or a file of `torch.save`, whatever its extension; of the shards that an index in
/// JSON lists; or of a folder of Hugging Face's transformers or diffusers, where full precision comes before `fp16`,
/// and then safetensors before `.bin`. A state dict may lie under one of the usual keys, such as "state_dict".
StateDict read_weights(const std::filesystem::path& path);

}  // namespace kinema::io
