// Compiled kernels on disk. The cache only saves time: whatever it lacks, or holds damaged, is compiled again.
#pragma once

#include <filesystem>
#include <optional>

#include "kernels/jit/cuda_compiler.h"

namespace kinema::kernels::cuda::jit {

/// A file with the cubin, which NVIDIA's tools can read as it is, then a line with the entry, and one with a checksum.
class CacheEntry {
 public:
  /// `key` is all that the binary depends on.
  explicit CacheEntry(std::string key);

  std::optional<Binary> read() const;
  /// The file appears whole or not at all, whoever else is writing it. Failure is silent.
  void write(const Binary& binary) const;

 private:
  std::string contents(const Binary& binary) const;

  std::string key_;
  std::filesystem::path path_;  ///< empty if there is no folder for caches
};

}  // namespace kinema::kernels::cuda::jit
