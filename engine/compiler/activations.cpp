// A norm applies the activation that follows it. Its backward pass works out the activation's input again, so neither
// that nor its gradient is ever stored.
#include "engine/compiler/passes.h"
#include "engine/compiler/patterns.h"
#include "kernels/norm/group_norm.h"
#include "kernels/norm/norm.h"

namespace kinema::compiler {
namespace {

using kernels::Activation;
using kernels::BatchNormForward;
using kernels::GroupNormForward;
using kernels::LayerNormForward;
using kernels::Pointwise;

const Pointwise* flat(const Pointwise* map) { return map != nullptr && is_flat(*map) ? map : nullptr; }

/// A swish, or its backward pass, whose last argument is a slope of 1.
template <class F>
const Pointwise* silu(const Call& call) {
  const Pointwise* map = flat(applying<F>(call));
  return map != nullptr && !map->inputs[F::kArity - 1].view && map->inputs[F::kArity - 1].value == 1 ? map : nullptr;
}

// Each gives a norm its activation, and says whether it could.
bool activate(LayerNormForward& norm) {
  return !norm.skip && std::exchange(norm.activation, Activation::relu) == Activation::none;
}
bool activate(BatchNormForward& norm) {
  return !norm.skip && std::exchange(norm.transform.activation, Activation::relu) == Activation::none;
}
bool activate(GroupNormForward& norm) { return !std::exchange(norm.silu, true); }

template <class Norm>
void absorb_forward(Program& program, int position, const Pointwise* activation) {
  const int source = activation != nullptr ? program.private_source(activation->inputs[0].view, position) : -1;
  if (source < 0 || program[source].as<Norm>() == nullptr) return;
  Norm both = *program[source].as<Norm>();
  both.y = shaped_like(both.y, activation->out);
  if (activate(both)) join_unaliased(program, source, position, {both, program[source].origin});
}

/// An activation's backward pass, as seen from the norm's at `position`, which reads its result.
class Gradient {
 public:
  Gradient(const Program& program, View& dy, int position)
      : program_(program), dy_(dy), position_(position), source_(program.last_writer(dy, position)) {}

  /// The norm whose result went through a ReLU, whose backward pass may look at either side. Or null.
  template <class Norm>
  const Norm* rectified() {
    map_ = source_ >= 0 ? flat(applying<fn::ReluBackward>(program_[source_])) : nullptr;
    if (map_ == nullptr || !map_->inputs[1].view) return nullptr;
    const View& side = map_->inputs[1].view;
    const int writer = program_.last_writer(side, source_);
    const Pointwise* relu = writer >= 0 ? flat(applying<fn::Relu>(program_[writer])) : nullptr;
    return relu != nullptr && coincide(relu->out, side) ? maker<Norm>(relu->inputs[0].view, writer)
                                                        : maker<Norm>(side, source_);
  }

  const GroupNormForward* gated() {
    map_ = source_ >= 0 ? silu<fn::SwishBackward>(program_[source_]) : nullptr;
    return map_ != nullptr ? maker<GroupNormForward>(map_->inputs[1].view, source_) : nullptr;
  }

  /// Makes `dy` the gradient before the activation's, if each pair is one tensor, unchanged since the forward call.
  bool bypass(std::initializer_list<std::pair<View, View>> pairs) {
    const View& upstream = map_->inputs[0].view;
    const auto is_same = [&](const std::pair<View, View>& pair) {
      return coincide(pair.first, pair.second) && program_.is_clear({pair.first, Access::read}, forward_, position_);
    };
    const bool can = upstream && holds_floats(upstream) && coincide(map_->out, dy_) && !overlap(upstream, dy_) &&
                     program_.is_clear({upstream, Access::read}, source_, position_) &&
                     std::ranges::all_of(pairs, is_same);
    if (can) dy_ = shaped_like(dy_, upstream);
    return can;
  }

 private:
  template <class Norm>
  const Norm* maker(const View& view, int reader) {
    forward_ = view ? program_.last_writer(view, reader) : -1;
    const Norm* norm = forward_ >= 0 ? program_[forward_].as<Norm>() : nullptr;
    return norm != nullptr && coincide(norm->y, view) ? norm : nullptr;
  }

  const Program& program_;
  View& dy_;
  int position_, source_, forward_ = -1;
  const Pointwise* map_ = nullptr;
};

// Each changes a backward call so that it includes the activation's, and says whether it could.
bool include(const Program& program, int position, kernels::LayerNormBackward& call) {
  Gradient gradient(program, call.dy, position);
  const auto* norm = gradient.rectified<LayerNormForward>();
  call.activation = Activation::relu;
  return norm != nullptr && norm->centres == call.centres && norm->epsilon.inside == call.epsilon.inside &&
         norm->epsilon.outside == call.epsilon.outside &&
         gradient.bypass({{norm->x, call.s}, {norm->gain, call.gain}, {norm->bias, call.bias}});
}

template <class Backward>
requires requires(Backward call) { call.transform; }
bool include(const Program& program, int position, Backward& call) {
  Gradient gradient(program, call.dy, position);
  const auto* norm = gradient.rectified<BatchNormForward>();
  if (norm == nullptr) return false;
  const kernels::BatchNormTransform &made = norm->transform, &own = call.transform;
  call.transform.activation = Activation::relu;
  return made.epsilon == own.epsilon && gradient.bypass({{norm->x, call.x},
                                                         {made.mean, own.mean},
                                                         {made.variance, own.variance},
                                                         {made.gain, own.gain},
                                                         {made.bias, own.bias}});
}

template <class Backward>
requires requires(Backward call) { call.upstream; }
bool include(const Program& program, int position, Backward& call) {
  Gradient gradient(program, call.upstream.dy, position);
  const GroupNormForward* norm = gradient.gated();
  call.upstream.silu = true;
  return norm != nullptr && gradient.bypass({{norm->variance, call.upstream.variance}});
}

template <class... Backward>
void absorb_backward(Program& program, int position) {
  const auto absorb = [&](const auto* call) {
    if (call == nullptr) return;
    auto both = *call;
    View addend;
    if constexpr (requires { both.addend; }) addend = both.addend;
    if (include(program, position, both) && is_unaliased({both, {}}, addend))
      program.replace(position, {both, program[position].origin});
  };
  (absorb(program[position].as<Backward>()), ...);
}

}  // namespace

void absorb_activations(Program& program) {
  for (int position = 0; position < program.size(); ++position) {
    absorb_backward<kernels::LayerNormBackward, kernels::BatchNormSums, kernels::BatchNormBackward,
                    kernels::GroupNormSums, kernels::GroupNormBackward>(program, position);
  }
  remove_dead_calls(program);
  for (int position = 0; position < program.size(); ++position) {
    absorb_forward<LayerNormForward>(program, position, flat(applying<fn::Relu>(program[position])));
    absorb_forward<BatchNormForward>(program, position, flat(applying<fn::Relu>(program[position])));
    absorb_forward<GroupNormForward>(program, position, silu<fn::Swish>(program[position]));
  }
}

}  // namespace kinema::compiler
