#include "engine/nn/scope.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "engine/autograd/autograd.h"
#include "engine/autograd/node.h"
#include "engine/core/layout.h"
#include "engine/core/random.h"
#include "engine/core/storage.h"
#include "engine/nn/lora.h"
#include "engine/ops/finite.h"
#include "engine/ops/pointwise.h"

namespace kinema::nn {
namespace {

/// No training step has this number, so first values share no draw with one.
constexpr int64_t kInitStep = -1;

/// "3 are missing (a, b, c)", for the first few of `items`.
std::string summarise(const std::vector<std::string>& items, std::string_view what) {
  if (items.empty()) return "";
  constexpr size_t kShown = 3;
  std::string text = concat("\n  ", items.size(), " ", what, ": ");
  for (size_t i = 0; i < std::min(items.size(), kShown); ++i) text += (i > 0 ? "; " : "") + items[i];
  return items.size() > kShown ? text + "; ..." : text;
}

}  // namespace

Init constant(double value) {
  return [=](const std::string&, const Dims& shape, Device device) { return full(shape, value, DType::f32, device); };
}

Init normal(double deviation) {
  return [=](const std::string& name, const Dims& shape, Device) { return random_normal_with(deviation, name, shape); };
}

Init fan_in_uniform(int64_t fan_in) {
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  return [=](const std::string& name, const Dims& shape, Device) { return random_uniform_within(bound, name, shape); };
}

Init pretrained(StateDict state, std::string source) {
  return [state = std::move(state), source = std::move(source)](const std::string& name, const Dims& shape, Device) {
    const Tensor stored = state.find(name);
    require(stored.defined(), source, " does not fit the network: it lacks ", name);
    require(stored.shape() == shape && is_floating(stored.dtype()), source, " does not fit the network: ", name, " is ",
            stored, ", expected floats of ", shape);
    return require_finite(stored, concat(source, ": ", name));
  };
}

std::string_view to_string(Role role) {
  return role == Role::trained ? "trained" : role == Role::frozen ? "frozen" : "buffer";
}

struct Weights::State {
  struct Change {
    Tensor buffer, value;
  };

  Change* change_of(const Tensor& buffer) {
    const auto found = std::find_if(staged.begin(), staged.end(),
                                    [&](const Change& change) { return change.buffer.storage() == buffer.storage(); });
    return found != staged.end() ? &*found : nullptr;
  }

  Options options;
  bool training;
  Tensor clock;
  std::vector<Weight> weights;
  StateDict by_name;
  std::vector<Change> staged;
  std::set<const Storage*> frozen_buffers;
  std::vector<std::pair<std::string, std::shared_ptr<Adapter>>> adapters;
};

Weights::Weights(const Options& options)
    : state_(std::make_shared<State>(
          State{options, !options.frozen, from_vector<int64_t>({options.seed, kInitStep}, options.device)})) {}

Scope Weights::root() const { return {*this, ""}; }
Device Weights::device() const { return state_->options.device; }
const std::vector<Weight>& Weights::all() const { return state_->weights; }
StateDict Weights::state_dict() const { return state_->by_name; }
bool Weights::training() const { return state_->training; }
Scoped<bool> Weights::evaluating() const { return {state_->training, false}; }

StateDict Weights::trained() const {
  StateDict parameters;
  for (const Weight& weight : all()) {
    if (weight.role == Role::trained) parameters.set(weight.name, weight.tensor);
  }
  return parameters;
}

void Weights::require_fit(const StateDict& state, std::string_view source) const {
  std::vector<std::string> missing, unknown, misshapen;
  for (const auto& [name, tensor] : state_->by_name) {
    if (!state.contains(name)) {
      if (!name.ends_with("num_batches_tracked")) missing.push_back(name);  // older files lack this unused counter
    } else if (const Dims& given = state.at(name).shape(); given != tensor.shape()) {
      misshapen.push_back(concat(name, " is ", given, ", expected ", tensor.shape()));
    }
  }
  for (const auto& [name, tensor] : state) {
    if (!state_->by_name.contains(name)) unknown.push_back(name);
  }
  require(missing.empty() && unknown.empty() && misshapen.empty(), source,
          " does not fit the network; check that the model's settings are those it was trained with.",
          summarise(missing, "missing"), summarise(unknown, "not in the network"),
          summarise(misshapen, "of another shape"));
}

void Weights::load(const StateDict& state, std::string_view source) const {
  require_fit(state, source);
  for (const auto& [name, tensor] : state) {
    const std::string fault = first_not_finite(tensor);
    // A mask, say, has infinities from the start.
    require(fault.empty() || !first_not_finite(state_->by_name.at(name)).empty(), source, ": ", name, " holds ", fault);
  }
  for (const auto& [name, tensor] : state) state_->by_name.at(name).copy_(tensor);
}

void Weights::freeze(const std::function<bool(const std::string& name)>& chosen) const {
  for (Weight& weight : state_->weights) {
    if (!chosen(weight.name)) continue;
    if (weight.role == Role::trained) weight.tensor.node()->is_frozen = true;
    if (weight.role == Role::buffer) state_->frozen_buffers.insert(weight.tensor.storage().get());
    weight.role = Role::frozen;
  }
}

const std::vector<std::pair<std::string, std::shared_ptr<Adapter>>>& Weights::adapters() const {
  return state_->adapters;
}

void Weights::commit(const Tensor& apply) const {
  for (const auto& [buffer, value] : std::exchange(state_->staged, {})) {
    buffer.copy_(apply.defined() ? where(apply, value, buffer) : value);
  }
}

Scope Scope::operator/(std::string_view child) const {
  return {weights_, concat(name_, name_.empty() || child.empty() ? "" : ".", child)};
}

Tensor Scope::add(std::string_view name, Tensor tensor, Role role) const {
  Weights::State& state = *weights_.state_;
  const std::string key = (*this / name).name_;
  require(!state.by_name.contains(key), "the network has two weights named '", key, "'");
  state.by_name.set(key, tensor.detach());
  return state.weights.emplace_back(Weight{key, std::move(tensor), role}).tensor;
}

Tensor Scope::parameter(std::string_view name, const Dims& shape, const Init& init, Layout layout) const {
  const std::string key = (*this / name).name_;
  require(std::all_of(shape.begin(), shape.end(), [](int64_t size) { return size > 0; }), key,
          ": every size must be positive, got ", shape);
  const RandomScope draws({.clock = weights_.state_->clock});
  const Dims strides = layout == Layout::channels_last ? channels_last_strides(shape) : contiguous_strides(shape);
  const Weights::Options& options = weights_.state_->options;
  if (options.source) {
    const DType dtype = shape.size() > 1 ? options.matrix_type : DType::f32;
    return add(name, laid_out(options.source(key, shape, device()), strides, dtype).to(device()), Role::frozen);
  }
  Tensor value = init(key, shape, device());
  const bool is_own = value.storage().use_count() == 1 && value.storage()->owns_memory() && !value.requires_grad() &&
                      value.storage()->bytes() == value.nbytes() && value.device() == device();
  if (!is_own || value.dtype() != DType::f32 || value.shape() != shape || value.strides() != strides) {
    const Tensor first_values = std::exchange(value, empty_strided(shape, strides, DType::f32, device()));
    value.copy_(first_values);
  }
  value.storage()->rounded = Storage::Rounded{};
  const bool trained = !options.frozen && (!options.trains || options.trains(key));
  return trained ? add(name, leaf(value), Role::trained) : add(name, value, Role::frozen);
}

Tensor Scope::frozen(std::string_view name, const Tensor& value) const {
  return add(name, value.detach().to(device()).clone(), Role::frozen);
}

Tensor Scope::buffer(std::string_view name, const Tensor& first_value) const {
  return add(name, first_value.detach().to(device()).clone(), Role::buffer);
}

std::shared_ptr<const Adapter> Scope::adapter() const {
  return weights_.state_->adapters.emplace_back(name_, std::make_shared<Adapter>()).second;
}

bool Scope::updates(const Tensor& buffer) const {
  return training() && !weights_.state_->frozen_buffers.contains(buffer.storage().get());
}

void Scope::stage(const Tensor& buffer, const Tensor& value) const {
  if (is_recomputing() || weights_.state_->frozen_buffers.contains(buffer.storage().get())) return;
  Weights::State::Change* change = weights_.state_->change_of(buffer);
  if (change == nullptr) change = &weights_.state_->staged.emplace_back();
  *change = {buffer, value.detach().reshape(buffer.shape())};
}

Tensor Scope::staged(const Tensor& buffer) const {
  const Weights::State::Change* change = weights_.state_->change_of(buffer);
  return change != nullptr ? change->value.reshape(buffer.shape()) : buffer;
}

}  // namespace kinema::nn
