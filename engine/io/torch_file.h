// The files of `torch.save`.
#pragma once

#include <filesystem>

#include "engine/io/object.h"

namespace kinema::io {

/// Reads the zip format or the one before it, executing nothing: an object of an unknown class becomes an inert
/// instance. Tensors are on the CPU wherever they were saved from, and keep their strides and shared storage.
/// One of a type that Kinema lacks is an error only when it is used.
/// A TorchScript archive reads as its module's state dict.
Object read_torch(const std::filesystem::path& path);

/// Atomic. `torch.load(path, weights_only=True)` reads the result; the classes of instances, if there are any, must be
/// among its safe globals. PyTorch passes over the `remark`.
void write_torch(const std::filesystem::path& path, const Object& object, std::string_view remark = {});

/// Empty for any file but one that was written with a remark.
std::string read_torch_remark(const std::filesystem::path& path);

}  // namespace kinema::io
