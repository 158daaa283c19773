#include "engine/nn/layers.h"

#include "engine/nn/lora.h"
#include "engine/ops/general_norm.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"

namespace kinema::nn {

Linear::Linear(const Scope& s, int64_t in, int64_t out, const Options& options)
    : weight(s.parameter("weight", {out, in}, options.init ? options.init : fan_in_uniform(in))),
      bias(options.bias ? s.parameter("bias", {out}, options.bias_init ? options.bias_init : fan_in_uniform(in))
                        : Tensor()),
      output_count(out),
      adapter(s.adapter()) {}

Tensor Linear::operator()(const Tensor& x) const {
  const auto own = [&](const Tensor& all) { return all.defined() ? all.narrow(0, first_output, output_count) : all; };
  Tensor y = linear(x, own(weight), {own(bias)});
  if (adapter == nullptr || adapter->empty()) return y;
  return y + linear(linear(x, adapter->a) * adapter->scale, own(adapter->b));
}

Tensor Linear::matrix() const { return adapter == nullptr || adapter->empty() ? weight : adapter->added_to(weight); }

Linear Linear::outputs(int64_t start, int64_t count) const {
  Linear part = *this;
  part.first_output += start;
  part.output_count = count;
  return part;
}

Conv::Conv(const Scope& s, int64_t in, int64_t out, const Options& options)
    : window(options.window), transposed(options.transposed) {
  Dims shape = options.kernel;
  shape.insert(0, transposed ? out : in);
  const Init init = fan_in_uniform(shape.product());
  shape.insert(0, transposed ? in : out);
  weight = s.parameter("weight", shape, options.init ? options.init : init, Scope::Layout::channels_last);
  if (options.bias) bias = s.parameter("bias", {out}, init);
}

Tensor Conv::operator()(const Tensor& x) const {
  return (transposed ? conv_transpose : conv)(x, weight, {bias, window});
}

Embedding::Embedding(const Scope& s, int64_t count, int64_t width, const Init& init)
    : weight(s.parameter("weight", {count, width}, init)) {}

Tensor Embedding::operator()(const Tensor& ids) const { return index_select(weight, 0, ids); }

LayerNorm::LayerNorm(const Scope& s, int64_t width, double epsilon, bool has_bias)
    : weight(s.parameter("weight", {width}, constant(1))),
      bias(has_bias ? s.parameter("bias", {width}, constant(0)) : zeros({width}, DType::f32, s.device())),
      epsilon(epsilon) {}

RmsNorm::RmsNorm(const Scope& s, int64_t width, double epsilon, bool has_bias)
    : weight(s.parameter("weight", {width}, constant(1))),
      bias(has_bias ? s.parameter("bias", {width}, constant(0)) : zeros({width}, DType::f32, s.device())),
      epsilon(epsilon) {}

BatchNorm::BatchNorm(const Scope& s, int64_t channels, double epsilon, double momentum, const Init& gain)
    : scope(s),
      weight(s.parameter("weight", {channels}, gain)),
      bias(s.parameter("bias", {channels}, constant(0))),
      running_mean(s.buffer("running_mean", zeros({channels}))),
      running_var(s.buffer("running_var", ones({channels}))),
      num_batches_tracked(s.buffer("num_batches_tracked", zeros({}, DType::i64))),
      epsilon(epsilon),
      momentum(momentum) {}

Tensor BatchNorm::operator()(const Tensor& x, int uses) const {
  if (!scope.updates(running_mean)) return batch_norm(x, weight, bias, {running_mean, running_var, epsilon}).y;

  const BatchNormResult batch = batch_norm(x, weight, bias, {.epsilon = epsilon});
  for (int use = 0; use < uses; ++use) {
    const auto [mean, variance] =
        moved_toward({scope.staged(running_mean), scope.staged(running_var)}, batch, momentum);
    scope.stage(running_mean, mean);
    scope.stage(running_var, variance);
    scope.stage(num_batches_tracked, scope.staged(num_batches_tracked) + 1);
  }
  return batch.y;
}

}  // namespace kinema::nn
