#include "models/dcae/discriminator.h"

#include "engine/ops/pointwise.h"

namespace kinema::dcae {

Discriminator::Discriminator(const nn::Scope& s, int64_t in_channels, const Config& config) {
  const nn::Scope main = s / "main";
  const nn::Init small = nn::normal(0.02);
  const nn::Init near_one = [&](const std::string& name, const Dims& shape, Device device) {
    return 1 + small(name, shape, device);
  };
  const auto conv = [&](int64_t index, int64_t in, int64_t out, int64_t stride, bool bias) {
    return nn::Conv(main / index, in, out,
                    {.kernel = {4, 4}, .window = {.stride = {stride}, .padding = {1}}, .bias = bias, .init = small});
  };
  const auto width = [&](int64_t n) { return config.ndf << std::min<int64_t>(n, 3); };

  stages_.push_back({conv(0, in_channels, width(0), 2, true)});
  for (int64_t n = 1; n <= config.n_layers; ++n) {
    stages_.push_back({conv(3 * n - 1, width(n - 1), width(n), n < config.n_layers ? 2 : 1, false),
                       nn::BatchNorm(main / (3 * n), width(n), 1e-5, 0.1, near_one)});
  }
  logits_ = conv(3 * config.n_layers + 2, width(config.n_layers), 1, 1, true);
}

Tensor Discriminator::operator()(const Tensor& images, int uses) const {
  Tensor x = images;
  for (const auto& [conv, norm] : stages_) x = leaky_relu(norm ? (*norm)(conv(x), uses) : conv(x), 0.2);
  return (*logits_)(x).to(DType::f32);
}

}  // namespace kinema::dcae
