// Layers with PyTorch's weight names and first values.
#pragma once

#include <optional>

#include "engine/nn/scope.h"
#include "engine/ops/conv.h"
#include "engine/ops/dropout.h"
#include "engine/ops/norm.h"

namespace kinema::nn {

struct Linear {
  struct Options {
    bool bias = true;
    Init init;  ///< of the weight
    Init bias_init;
  };

  Linear() = default;
  Linear(const Scope& s, int64_t in, int64_t out) : Linear(s, in, out, Options{}) {}
  Linear(const Scope& s, int64_t in, int64_t out, const Options& options);

  /// [..., in] to [..., out].
  Tensor operator()(const Tensor& x) const;
  /// A layer that computes `count` of this one's outputs, sharing its weights.
  Linear outputs(int64_t start, int64_t count) const;
  /// `weight` with its adapter added in, for code that multiplies by it itself.
  Tensor matrix() const;

  Tensor weight, bias;
  int64_t first_output = 0, output_count = 0;
  std::shared_ptr<const Adapter> adapter;
};

struct Conv {
  struct Options {
    Dims kernel;
    Window window;
    bool bias = true;
    bool transposed = false;
    Init init;  ///< of the weight
  };

  Conv(const Scope& s, int64_t in, int64_t out, const Options& options);

  Tensor operator()(const Tensor& x) const;

  Tensor weight, bias;
  Window window;
  bool transposed;
};

/// A learned vector for each of `count` numbers.
struct Embedding {
  Embedding() = default;
  Embedding(const Scope& s, int64_t count, int64_t width, const Init& init = normal(1));

  /// i64 [...] to [..., width].
  Tensor operator()(const Tensor& ids) const;

  Tensor weight;
};

/// Its mask is named after its scope. It drops nothing in evaluation mode, nor without a scope.
struct Dropout {
  std::optional<Scope> scope;
  double probability = 0;

  DropoutOptions options() const { return scope ? scope->dropout(probability) : DropoutOptions{}; }
  Tensor operator()(const Tensor& x) const { return dropout(x, options()); }
};

/// down(activation(up(x))). The model makes the two layers, since their names and sizes are its own.
struct Mlp {
  Linear up;
  Tensor (*activation)(const Tensor&) = nullptr;
  Linear down;
  Dropout hidden_dropout, output_dropout;

  Tensor operator()(const Tensor& x) const { return output_dropout(down(hidden_dropout(activation(up(x))))); }
};

/// Over the last axis.
struct LayerNorm {
  LayerNorm(const Scope& s, int64_t width, double epsilon = 1e-5, bool has_bias = true);

  Tensor operator()(const Tensor& x) const { return layer_norm(x, weight, bias, {.epsilon = epsilon}); }

  Tensor weight, bias;
  double epsilon;
};

/// A layer norm that does not subtract the mean.
struct RmsNorm {
  RmsNorm(const Scope& s, int64_t width, double epsilon = 1e-5, bool has_bias = false);

  Tensor operator()(const Tensor& x) const { return rms_norm(x, weight, bias, {.epsilon = epsilon}); }

  Tensor weight, bias;
  double epsilon;
};

/// Uses the batch's statistics in training mode, and stages their running averages; uses those in evaluation mode,
/// or if they are frozen.
struct BatchNorm {
  BatchNorm(const Scope& s, int64_t channels, double epsilon = 1e-5, double momentum = 0.1,
            const Init& gain = constant(1));

  /// With `uses`, the running averages move as if the layer had seen `x` that many times.
  Tensor operator()(const Tensor& x, int uses = 1) const;

  Scope scope;
  Tensor weight, bias, running_mean, running_var, num_batches_tracked;
  double epsilon, momentum;
};

}  // namespace kinema::nn
