#include "engine/core/random.h"

#include "engine/core/draw.h"
#include "engine/core/launch.h"
#include "engine/core/map.h"
#include "kernels/random/random.h"

namespace kinema {
namespace {

thread_local RandomState state;

const int64_t* address_of(const Tensor& clock) {
  require(clock.dtype() == DType::i64 && clock.numel() == 2 && clock.is_contiguous(),
          "a RandomScope's clock must be i64 {seed, step}, got ", clock);
  return kernels::View(clock).as<int64_t>();
}

Tensor random_floats(kernels::Distribution distribution, const std::string& name, const Dims& shape, Per per,
                     double scale = 1, double shift = 0) {
  if (state.supplied.contains(name))
    return map<fn::Add>("random", map<fn::Multiply>("random", supplied_draw(name, shape, DType::f32), scale), shift);
  Tensor out = empty(shape, DType::f32, clock_device(name));
  if (out.numel() == 0) return out;
  const int64_t per_sample = per == Per::sample && !shape.empty() ? out.numel() / shape[0] : 0;
  launch(out.device(), kernels::RandomFill{out.reshape({-1}), distribution, next_draw(name, per_sample),
                                           static_cast<float>(scale), static_cast<float>(shift)});
  return out;
}

}  // namespace

Device clock_device(const std::string& name) {
  require(state.clock.defined(), "the random draw '", name, "' needs a seed and a step: open a RandomScope");
  return state.clock.device();
}

kernels::Draw next_draw(const std::string& name, int64_t elements_per_sample) {
  const int use = state.uses[name]++;
  return {address_of(state.clock), kernels::hash_name(use == 0 ? name : concat(name, '#', use)),
          state.first_sample * elements_per_sample};
}

Tensor supplied_draw(const std::string& name, const Dims& shape, DType dtype) {
  const Tensor& given = state.supplied.at(name);
  require(given.shape() == shape, "the supplied draw '", name, "' has shape ", given.shape(), ", expected ", shape);
  return given.to(clock_device(name)).to(dtype);
}

RandomScope::RandomScope(RandomState value) : state_(state, std::move(value)) {}
RandomScope::RandomScope(int64_t seed, int64_t step, Device device)
    : RandomScope({.clock = from_vector<int64_t>({seed, step}, device)}) {}

const RandomState& random_state() { return state; }

Tensor random_uniform(const std::string& name, const Dims& shape, Per per) {
  return random_floats(kernels::Distribution::uniform, name, shape, per);
}

Tensor random_normal(const std::string& name, const Dims& shape, Per per) {
  return random_floats(kernels::Distribution::normal, name, shape, per);
}

Tensor random_uniform_within(double bound, const std::string& name, const Dims& shape) {
  return random_floats(kernels::Distribution::uniform, name, shape, Per::sample, 2 * bound, -bound);
}

Tensor random_normal_with(double deviation, const std::string& name, const Dims& shape) {
  return random_floats(kernels::Distribution::normal, name, shape, Per::sample, deviation);
}

Tensor random_rows(const std::string& name, int64_t groups, int64_t count, int64_t population) {
  require(count <= population, "random_rows: cannot take ", count, " distinct rows of ", population);
  if (state.supplied.contains(name)) return supplied_draw(name, {groups, count}, DType::i64);
  Tensor out = empty({groups, count}, DType::i64, clock_device(name));
  if (out.numel() > 0) launch(out.device(), kernels::RandomRows{out, population, next_draw(name, 0)});
  return out;
}

DropoutMask::DropoutMask(const std::string& name, double probability, int64_t elements_per_sample, Device device) {
  require(probability >= 0 && probability < 1, name, ": a dropout probability must be in [0, 1), got ", probability);
  if (probability == 0) return;
  require(clock_device(name) == device, name, ": the RandomScope is on ", clock_device(name), ", the input on ",
          device);
  dropout_ = {static_cast<float>(probability), next_draw(name, elements_per_sample)};
  clock_ = state.clock;
}

/// The clock's address is taken only now, since a trace has addresses of its own.
DropoutMask::operator kernels::Dropout() const {
  kernels::Dropout dropout = dropout_;
  if (active()) dropout.draw.clock = address_of(clock_);
  return dropout;
}

}  // namespace kinema
