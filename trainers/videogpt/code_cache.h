// The codes that a frozen VQ-VAE gives for clips, kept on disk so that each clip is encoded once.
#pragma once

#include <map>

#include "data/disk_cache.h"
#include "engine/core/precision.h"
#include "models/videogpt/vqvae.h"

namespace kinema::trainers {

/// Clips are known by their pixels, and are encoded one at a time, so their codes depend neither on the rest of the
/// batch nor on what was in the cache.
class CodeCache {
 public:
  CodeCache(const videogpt::Vqvae& vqvae, const nn::Weights& weights, const data::DiskCache::Options& disk);

  /// `pixels` is the batch as the loader gave it, and `video` the same on the device.
  /// The codes are i32 on the CPU, or undefined if any clip's latents are not finite.
  Tensor codes_of(const Tensor& pixels, const Tensor& video);

 private:
  /// All that the codes depend on besides the pixels.
  const std::string& encoder(Device device);

  const videogpt::Vqvae& vqvae_;
  std::string weights_digest_;
  std::map<Precision, std::string> encoders_;
  data::DiskCache disk_;
};

}  // namespace kinema::trainers
