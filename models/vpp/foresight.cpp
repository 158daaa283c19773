#include "models/vpp/foresight.h"

#include "engine/autograd/autograd.h"
#include "engine/compiler/compiler.h"
#include "engine/core/random.h"
#include "engine/ops/index.h"

namespace kinema::vpp {

Tensor Foresight::encode(const Tensor& images) const {
  const NoGrad no_grad;
  const PrecisionScope scope(without_fp8(precision));  // latents are cached, and must not depend on their batch
  std::vector<Tensor> latents;
  for (int64_t i = 0; i < images.size(0); ++i)
    latents.push_back(compiler_for(images.device())([&] { return vae(images[i]).contiguous(); }));
  return stack(latents, 0);
}

Tensor Foresight::features(const Tensor& latents, const Tensor& context) const {
  const NoGrad no_grad;
  const PrecisionScope scope(precision);
  const int64_t batch = latents.size(0), cameras = latents.size(1), side = config.feature_side();
  const int64_t channels = config.latent_channels, s = config.latent_side();
  require(latents.shape() == Dims{batch, cameras, channels, s, s}, "the video model takes latents of ",
          Dims{channels, s, s}, " for each camera, got ", latents, ". Check the size of the images");

  const DType dtype = dtype_of(precision);
  const Tensor noise = random_normal("latent_noise", {batch, cameras, kFrames, channels, s, s});
  const Tensor all = empty({batch, kFrames, cameras, side, side, config.feature_channels()}, dtype, latents.device());
  const int64_t share = ceil_div(batch, ceil_div(batch, samples_at_once));  // equal parts share their kernels
  for (int64_t first = 0; first < batch; first += share) {
    const int64_t count = std::min(share, batch - first);
    const auto clips = [&](const Tensor& x) { return x.narrow(0, first, count).flatten(0, 1); };
    compiler_for(all.device())([&] {
      unet.extract(all.narrow(0, first, count).transpose(1, 2), clips(latents), clips(noise),
                   clips(context.unsqueeze(1).expand({-1, cameras, -1, -1})).to(dtype));
    });
  }
  return all.flatten(2, 4);
}

}  // namespace kinema::vpp
