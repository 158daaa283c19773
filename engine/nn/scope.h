// Where layers keep their weights. A layer is a plain struct: its constructor takes a Scope, which names, creates and
// registers each tensor, so nothing is listed a second time.
#pragma once

#include <functional>

#include "engine/core/scoped.h"
#include "engine/core/state_dict.h"
#include "engine/ops/dropout.h"

namespace kinema::nn {

/// Makes a weight's first value. Draws are keyed by the name, so they depend on nothing else in the network.
using Init = std::function<Tensor(const std::string& name, const Dims& shape, Device device)>;

Init constant(double value);
Init normal(double deviation);
/// Uniform in +-1 / sqrt(fan_in): PyTorch's default for linear layers and convolutions.
Init fan_in_uniform(int64_t fan_in);

/// The tensor of that name in `state`. One that is missing, misshapen or not finite is an error that names `source`.
Init pretrained(StateDict state, std::string source);

enum class Role { trained, frozen, buffer };
std::string_view to_string(Role role);

struct Weight {
  std::string name;
  Tensor tensor;
  Role role;
};

class Scope;
struct Adapter;

/// The parameters and buffers of one network, in order of creation. Copies share them.
class Weights {
 public:
  struct Options {
    Device device;
    int64_t seed = 0;
    bool frozen = false;  ///< parameters get no gradients, and the network starts in evaluation mode
    std::function<bool(const std::string& name)> trains;  ///< if given, the other parameters get no gradients
    /// For frozen networks: gives every parameter, in place of its layer's first value. A tensor that already has the
    /// right type, layout and device is shared, so a mapped file is not copied.
    Init source;
    DType matrix_type = DType::f32;  ///< of the source's parameters that have several axes
  };

  explicit Weights(const Options& options);

  Scope root() const;
  Device device() const;
  const std::vector<Weight>& all() const;
  /// The leaves that an optimiser should update.
  StateDict trained() const;
  /// Everything, outside the graph and not copied.
  StateDict state_dict() const;

  /// Overwrites every tensor. Missing, unknown or misshapen entries are reported together, with `source` as their
  /// origin, as is a value that is not finite, and then nothing is changed.
  void load(const StateDict& state, std::string_view source) const;
  /// Its check of the names and shapes alone.
  void require_fit(const StateDict& state, std::string_view source) const;

  /// From now on the chosen parameters get no gradients, and the chosen buffers keep their values. It comes before the
  /// optimiser is made.
  void freeze(const std::function<bool(const std::string& name)>& chosen) const;
  /// Each linear layer's name, and the adapter that all its copies share. See add_lora.
  const std::vector<std::pair<std::string, std::shared_ptr<Adapter>>>& adapters() const;

  bool training() const;
  /// Evaluation mode, without dropout or updates of buffers, for as long as the result lives.
  Scoped<bool> evaluating() const;

  /// Makes the changes that layers have staged, unless `apply` (one bool on the device) is given and false.
  void commit(const Tensor& apply = {}) const;

 private:
  friend class Scope;
  struct State;
  std::shared_ptr<State> state_;
};

/// A place in a network: `scope / "encoder" / 3` is named "encoder.3".
class Scope {
 public:
  Scope operator/(std::string_view child) const;
  Scope operator/(int64_t child) const { return *this / std::to_string(child); }

  const std::string& name() const { return name_; }
  Device device() const { return weights_.device(); }
  bool training() const { return weights_.training(); }

  enum class Layout { row_major, channels_last };
  /// An empty `name` gives the parameter the scope's own.
  Tensor parameter(std::string_view name, const Dims& shape, const Init& init, Layout layout = Layout::row_major) const;
  /// A parameter that never changes.
  Tensor frozen(std::string_view name, const Tensor& value) const;
  Tensor buffer(std::string_view name, const Tensor& first_value) const;

  /// An empty one, for the linear layer of this name.
  std::shared_ptr<const Adapter> adapter() const;

  /// In training mode, unless `buffer` is frozen.
  bool updates(const Tensor& buffer) const;
  /// Asks for `buffer` to become `value` at the next commit, so that a skipped step leaves no trace.
  void stage(const Tensor& buffer, const Tensor& value) const;
  /// What `buffer` would hold after a commit.
  Tensor staged(const Tensor& buffer) const;

  /// Dropout named after this scope, or none in evaluation mode.
  DropoutOptions dropout(double probability) const { return {training() ? probability : 0, name_}; }

 private:
  friend class Weights;
  Scope(Weights weights, std::string name) : weights_(std::move(weights)), name_(std::move(name)) {}
  Tensor add(std::string_view name, Tensor tensor, Role role) const;

  Weights weights_;
  std::string name_;
};

/// Layer(s / i, arguments...) for each i below `count`.
template <class Layer, class... Arguments>
std::vector<Layer> repeat(const Scope& s, int64_t count, const Arguments&... arguments) {
  std::vector<Layer> layers;
  for (int64_t i = 0; i < count; ++i) layers.emplace_back(s / i, arguments...);
  return layers;
}

}  // namespace kinema::nn
