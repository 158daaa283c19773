// A pre-norm transformer block, from plain ops. It is compiled to the same calls as a block of VideoGPT's prior.
#pragma once

#include <kinema/engine.h>

struct PlainBlock {
  using Tensor = kinema::Tensor;

  kinema::nn::Scope scope;
  int64_t heads;
  kinema::nn::LayerNorm norm1;
  kinema::nn::Linear query, key, value, out;
  kinema::nn::LayerNorm norm2;
  kinema::nn::Linear up, down;

  PlainBlock(const kinema::nn::Scope& s, int64_t width, int64_t heads)
      : scope(s),
        heads(heads),
        norm1(s / "norm1", width),
        query(s / "query", width, width, {.bias = false}),
        key(s / "key", width, width, {.bias = false}),
        value(s / "value", width, width, {.bias = false}),
        out(s / "out", width, width, {.bias = false}),
        norm2(s / "norm2", width),
        up(s / "up", width, 4 * width),
        down(s / "down", 4 * width, width) {}

  /// [batch, length, width]
  Tensor operator()(Tensor x) const {
    x = x + dropout(attend(norm1(x)), scope.dropout(0.2));
    return x + dropout(down(gelu_sigmoid(up(norm2(x)))), scope.dropout(0.2));
  }

  Tensor attend(const Tensor& x) const {
    const auto split = [&](const Tensor& all) { return all.unflatten(2, {heads, -1}).transpose(1, 2); };
    return out(attention(split(query(x)), split(key(x)), split(value(x)), {.causal = true}).transpose(1, 2).flatten(2));
  }
};
