#include "trainers/videogpt/code_cache.h"

#include "engine/autograd/autograd.h"
#include "engine/core/random.h"
#include "engine/io/checksum.h"
#include "engine/io/file.h"
#include "engine/ops/pointwise.h"
#include "trainers/core/provenance.h"
#include "trainers/videogpt/vqvae_recipe.h"

namespace kinema::trainers {

CodeCache::CodeCache(const videogpt::Vqvae& vqvae, const nn::Weights& weights, const data::DiskCache::Options& disk)
    : vqvae_(vqvae), weights_digest_(io::digest(weights.state_dict())), disk_(disk) {}

// The latents of one fixed clip show every setting, library and choice of kernel that changes a bit.
const std::string& CodeCache::encoder(Device device) {
  std::string& known = encoders_[current_precision()];
  if (!known.empty()) return known;
  const RandomScope draws(0, 0, device);
  const Dims& clip = vqvae_.config().input_shape;
  const Tensor probe = (random_uniform("probe", {1, clip[0], clip[1], clip[2], 3}) - 0.5).movedim(-1, 1);
  return known = concat(kCommit, " on ", device_name(device), " in ", current_precision(), ", ", weights_digest_, ", ",
                        io::digest(io::HostBytes(vqvae_.latents(probe))));
}

Tensor CodeCache::codes_of(const Tensor& pixels, const Tensor& video) {
  const NoGrad no_grad;
  Dims shape{video.size(0)};
  for (const int64_t side : vqvae_.config().code_shape()) shape.push_back(side);
  const Tensor codes = empty(shape, DType::i32);
  for (int64_t i = 0; i < video.size(0); ++i) {
    const std::string key = concat("codes 1, ", encoder(video.device()), ", of ", pixels.dtype(), pixels[i].shape(),
                                   io::digest(io::HostBytes(pixels[i].movedim(0, -1))));
    const auto own = std::as_writable_bytes(std::span(codes[i].data<int32_t>(), codes[i].numel()));
    if (disk_.open(key).read(0, own)) continue;
    // A copy, so that no kernel is chosen by where the clip lies in memory.
    const Tensor latents = vqvae_.latents(video.narrow(0, i, 1).clone());
    if (are_sound(vqvae_, latents).item() == 0) return {};
    codes[i].copy_(vqvae_.codes_of(latents)[0].to(DType::i32).to(Device::cpu()));
    disk_.store(key, own);
  }
  return codes;
}

}  // namespace kinema::trainers
