#include "models/vpp/blocks.h"

#include "engine/ops/pointwise.h"

namespace kinema::vpp {

nn::Conv padded_conv(const nn::Scope& s, int64_t in, int64_t out, const Dims& kernel, int64_t stride) {
  Dims padding;
  for (int64_t size : kernel) padding.push_back(size / 2);
  return {s, in, out, {kernel, {{stride}, padding}}};
}

nn::Attention diffusers_attention(const nn::Scope& s, int64_t width, int64_t context_width, int64_t heads, bool bias) {
  require(width % heads == 0, s.name(), ": the width ", width, " cannot be cut into ", heads, " heads");
  return {{s / "to_q", width, width, {bias}},
          {s / "to_k", context_width, width, {bias}},
          {s / "to_v", context_width, width, {bias}},
          {s / "to_out.0", width, width},
          heads};
}

ResBlock::ResBlock(const nn::Scope& s, int64_t in, int64_t out, const Options& options)
    : norm1(s / "norm1", options.groups, in, options.epsilon),
      conv1(padded_conv(s / "conv1", in, out, options.kernel)),
      norm2(s / "norm2", options.groups, out, options.epsilon),
      conv2(padded_conv(s / "conv2", out, out, options.kernel)) {
  if (const Tensor& embedding = options.embedding; embedding.defined())
    conv1.bias = conv1.bias + nn::Linear(s / "time_emb_proj", embedding.size(0), out)(silu(embedding));
  if (in != out) shortcut = padded_conv(s / "conv_shortcut", in, out, {1, 1});
}

void ResBlock::scale_branch(const Tensor& factor) {
  for (Tensor* tensor : {&conv2.weight, &conv2.bias}) *tensor = (*tensor * factor).to(tensor->dtype());
}

Tensor ResBlock::operator()(const Tensor& x) const {
  const Tensor branch = conv2(silu(norm2(conv1(silu(norm1(x))))));
  return branch + (shortcut ? (*shortcut)(x) : x);
}

}  // namespace kinema::vpp
