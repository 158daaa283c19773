#include "models/metrics/i3d.h"

#include <algorithm>

#include "engine/compiler/compiler.h"
#include "engine/core/precision.h"
#include "engine/nn/layers.h"
#include "engine/ops/ops.h"

namespace kinema {
namespace {

using nn::Scope;

/// TensorFlow's "same" padding, in which the smaller half comes first.
Window same_window(const Tensor& x, const Dims& kernel, const Dims& stride) {
  Window window{stride};
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t excess = x.size(2 + axis) % stride[axis];
    const int64_t total = std::max<int64_t>(kernel[axis] - (excess == 0 ? stride[axis] : excess), 0);
    window.padding.push_back(total / 2);
    window.padding_end.push_back(total - total / 2);
  }
  return window;
}

/// The original pads with zeros. Its inputs come from a ReLU, so leaving the padding out is the same.
Tensor pool(const Tensor& x, const Dims& kernel, const Dims& stride) {
  return max_pool(x, kernel, same_window(x, kernel, stride));
}

struct Unit {
  Dims kernel, stride;
  nn::Conv layer;
  nn::BatchNorm norm;

  Unit(const Scope& s, int64_t in, int64_t out, int64_t size, int64_t step = 1)
      : kernel(Dims::filled(3, size)),
        stride(Dims::filled(3, step)),
        layer(s / "conv3d", in, out, {.kernel = kernel, .bias = false}),
        norm(s / "bn", out) {}

  Tensor operator()(const Tensor& x) const {
    return relu(norm(conv(x, layer.weight, {.window = same_window(x, kernel, stride)})));
  }
};

struct Mixed {
  Unit b0, b1a, b1b, b2a, b2b, b3b;

  Mixed(const Scope& s, int64_t in, const Dims& w)
      : b0(s / "b0", in, w[0], 1),
        b1a(s / "b1a", in, w[1], 1),
        b1b(s / "b1b", w[1], w[2], 3),
        b2a(s / "b2a", in, w[3], 1),
        b2b(s / "b2b", w[3], w[4], 3),
        b3b(s / "b3b", in, w[5], 1) {}

  Tensor operator()(const Tensor& x) const {
    return cat({b0(x), b1b(b1a(x)), b2b(b2a(x)), b3b(pool(x, {3, 3, 3}, {1, 1, 1}))}, 1);
  }
};

}  // namespace

struct I3d::Network {
  nn::Conv logits;
  Unit conv1, conv2b, conv2c;
  Mixed m3b, m3c, m4b, m4c, m4d, m4e, m4f, m5b, m5c;

  explicit Network(const Scope& s)
      : logits(s / "logits.conv3d", 1024, 400, {.kernel = {1, 1, 1}}),
        conv1(s / "Conv3d_1a_7x7", 3, 64, 7, 2),
        conv2b(s / "Conv3d_2b_1x1", 64, 64, 1),
        conv2c(s / "Conv3d_2c_3x3", 64, 192, 3),
        m3b(s / "Mixed_3b", 192, {64, 96, 128, 16, 32, 32}),
        m3c(s / "Mixed_3c", 256, {128, 128, 192, 32, 96, 64}),
        m4b(s / "Mixed_4b", 480, {192, 96, 208, 16, 48, 64}),
        m4c(s / "Mixed_4c", 512, {160, 112, 224, 24, 64, 64}),
        m4d(s / "Mixed_4d", 512, {128, 128, 256, 24, 64, 64}),
        m4e(s / "Mixed_4e", 512, {112, 144, 288, 32, 64, 64}),
        m4f(s / "Mixed_4f", 528, {256, 160, 320, 32, 128, 128}),
        m5b(s / "Mixed_5b", 832, {256, 160, 320, 32, 128, 128}),
        m5c(s / "Mixed_5c", 832, {384, 192, 384, 48, 128, 128}) {}
};

I3d::I3d(const Scope& s) : network_(std::make_shared<Network>(s)) {}

I3d I3d::with_weights(const StateDict& weights, Device device, std::string_view source) {
  const nn::Weights frozen({.device = device, .frozen = true});
  I3d network(frozen.root());
  frozen.load(weights, source);
  return network;
}

Tensor I3d::features(const Tensor& clips) const {
  constexpr int64_t kAtOnce = 4;
  const PrecisionScope exact(Precision::fp32);
  const Device device = network_->logits.weight.device();
  std::vector<Tensor> parts;
  for (int64_t first = 0; first < clips.size(0); first += kAtOnce) {
    const Tensor some = clips.narrow(0, first, std::min(kAtOnce, clips.size(0) - first));
    parts.push_back(compiler_for(device)([&] { return (*this)(some.to(device)); }).to(Device::cpu()));
  }
  return cat(parts, 0);
}

Tensor I3d::operator()(const Tensor& clips) const {
  require(clips.dtype() == DType::u8 && clips.rank() == 5 && clips.size(4) == 3 && clips.size(1) >= kFewestFrames,
          "I3D takes u8 clips [batch, frames, height, width, 3] of at least ", kFewestFrames, " frames, got ", clips);
  const Network& n = *network_;
  Tensor x = resize_bilinear(clips.movedim(-1, 1).to(DType::f32), 224, 224) * (2.0 / 255) - 1;
  x = pool(n.conv1(x), {1, 3, 3}, {1, 2, 2});
  x = pool(n.conv2c(n.conv2b(x)), {1, 3, 3}, {1, 2, 2});
  x = pool(n.m3c(n.m3b(x)), {3, 3, 3}, {2, 2, 2});
  x = pool(n.m4f(n.m4e(n.m4d(n.m4c(n.m4b(x))))), {2, 2, 2}, {2, 2, 2});
  x = mean(n.m5c(n.m5b(x)), {3, 4}, true);
  const int64_t pairs = x.size(2) - 1;  // the average pool spans two frames
  return mean(n.logits(lerp(x.narrow(2, 0, pairs), x.narrow(2, 1, pairs), 0.5)), {2, 3, 4});
}

}  // namespace kinema
