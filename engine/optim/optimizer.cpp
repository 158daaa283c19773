#include "engine/optim/optimizer.h"

#include <algorithm>

#include "engine/autograd/autograd.h"
#include "engine/core/launch.h"
#include "engine/core/layout.h"
#include "engine/core/policy.h"
#include "engine/core/storage.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "engine/optim/muon.h"
#include "kernels/optimizer/optimizer.h"

namespace kinema::optim {
namespace {

constexpr int64_t kChunk = kernels::kParameterChunk;

void overwrite(const StateDict& target, const StateDict& values, std::string_view source) {
  for (const auto& [name, tensor] : values) {
    require(target.contains(name), source, ": the optimiser has no state named ", name,
            ". Go on with the method that wrote it, or take only the weights");
    require(tensor.shape() == target.at(name).shape(), source, ": ", name, " is ", tensor.shape(), ", expected ",
            target.at(name).shape());
  }
  for (const auto& [name, tensor] : values) target.at(name).copy_(tensor);
}

Operand by_parameter(const std::vector<double>& values, Device device) {
  if (std::ranges::count(values, values[0]) == std::ssize(values)) return values[0];
  return from_vector(values, device);
}

bool is_matrix(const Tensor& x) { return x.rank() > 1 && x.size(0) > 1 && x.numel() > x.size(0); }

}  // namespace

Optimizer::Optimizer(StateDict parameters, const Options& options)
    : parameters_(std::move(parameters)), options_(options) {
  require(!parameters_.empty(), "Optimizer: there are no parameters to train");
  for (double decay : {options.beta1, options.beta2, options.momentum, options.average_decay}) {
    require(decay >= 0 && decay < 1,
            "Optimizer: the betas, the momentum and the average's decay must be in [0, 1), got ", decay);
  }
  const Device device = parameters_.begin()->second.device();
  for (const auto& [name, parameter] : parameters_) {
    require(parameter.requires_grad() && parameter.dtype() == DType::f32 && parameter.device() == device &&
                is_dense(parameter) && parameter.nbytes() == parameter.storage()->bytes(),
            "Optimizer: ", name, " must be an f32 leaf on ", device, " that fills its own storage, got ", parameter);
    positions_[parameter.node().get()] = offsets_.size();
    offsets_.push_back(0);
  }
  settle_groups(device);
  const std::vector<int32_t> owners = lay_out();
  std::vector<Range> ranges;
  for (const auto& [name, parameter] : parameters_) ranges.push_back({offsets_[ranges.size()], parameter.numel()});
  const int ranks = options.group->size();
  const Dims flat{all_.length};
  weights_ = zeros(flat, DType::f32, device);
  size_t i = 0;
  for (const auto& [name, parameter] : parameters_) {  // first, so that the memory they leave can be given back
    part(weights_, i).copy_(parameter);
    parameter.storage()->move_into(weights_.storage(), offsets_[i++] * size_of(DType::f32));
  }
  release_cached_memory(device);
  gradients_ = zeros(flat, DType::f32, device);

  options_.shard_state = options.shard_state && ranks > 1;
  const int64_t bucket_length =
      round_up(std::max<int64_t>(options.bucket_bytes / size_of(DType::f32), 1), ranks * kChunk);
  buckets_.emplace(*options.group, gradients_, ranges, bucket_length,
                   options_.shard_state ? dist::Collective::reduce_scatter : dist::Collective::all_reduce);
  if (options_.shard_state) {
    for (const Range& bucket : buckets_->buckets()) {
      shards_.push_back({buckets_->own_part(bucket), {bucket.start / ranks, bucket.length / ranks}});
    }
  } else {
    shards_.push_back({all_, all_});
  }
  first_moments_ = zeros({options_.shard_state ? flat[0] / ranks : flat[0]}, DType::f32, device);
  if (const std::vector<Shard> own = shards_in(adam_); !own.empty())
    second_moments_ = zeros({own.back().state.start + own.back().state.length}, DType::f32, device);

  // A sharded update sees only a part of the weights, so there each is rounded when it is next used. The CPU's kernels
  // round them as they read them.
  const DType low = dtype_of(options.precision);
  if (is_half(low) && !options_.shard_state && !has_cpu_policy(device)) rounded_ = zeros(flat, low, device);

  i = 0;
  for (const auto& [name, parameter] : parameters_) {
    set_gradient_buffer(parameter, part(gradients_, i));
    if (rounded_.defined()) {
      const Tensor copy = part(rounded_, i);
      copy.copy_(parameter);
      parameter.storage()->rounded = {
          std::make_shared<Storage>(rounded_.storage(), offsets_[i] * size_of(low), copy.nbytes()), low,
          parameter.storage()->version()};
    }
    ++i;
  }
  if (options.average_decay > 0) {
    average_ = empty_like(first_moments_);
    keep_own_part(average_, weights_, all_);
  }
  owners_ = from_vector(owners, device);
  lr_ = full({}, options.lr, DType::f64, device);
  steps_ = zeros({std::ssize(offsets_)}, DType::i64, device);
  has_gradient_ = zeros(steps_.shape(), DType::boolean, device);
  had_gradient_.resize(offsets_.size());
}

void Optimizer::settle_groups(Device device) {
  for (const auto& [name, group] : options_.groups)
    require(parameters_.contains(name), "Optimizer: a group is given for ", name, ", which is none of its parameters");
  const Group plain{.weight_decay = options_.weight_decay};
  std::vector<double> lr_scales, decays, beta1s;
  for (const auto& [name, parameter] : parameters_) {
    const Group& group = options_.groups.contains(name) ? options_.groups.at(name) : plain;
    const Method method = group.method.value_or(options_.method);
    methods_.push_back(method == Method::muon && !is_matrix(parameter) ? Method::adamw : method);
    lr_scales.push_back(group.lr_scale);
    decays.push_back(group.weight_decay.value_or(options_.weight_decay));
    beta1s.push_back(methods_.back() == Method::adamw ? options_.beta1 : 0);  // the others correct no bias
  }
  lr_scales_ = by_parameter(lr_scales, device);
  decays_ = by_parameter(decays, device);
  beta1s_ = by_parameter(beta1s, device);
}

// Each method's vectors come first. The matrices of neighbouring layers are then neighbours, and can be multiplied as
// one.
std::vector<int32_t> Optimizer::lay_out() {
  std::vector<int32_t> owners;
  std::map<Method, Range> regions;
  for (const Method method : {Method::adamw, Method::sgd, Method::muon}) {
    const int64_t start = std::ssize(owners) * kChunk;
    for (const bool takes_vectors : {true, false}) {
      for (int32_t owner = 0; owner < std::ssize(offsets_); ++owner) {
        const Tensor& parameter = parameters_.begin()[owner].second;
        if (methods_[owner] != method || (parameter.rank() < 2) != takes_vectors) continue;
        offsets_[owner] = std::ssize(owners) * kChunk;
        owners.resize(owners.size() + ceil_div(parameter.numel(), kChunk), owner);
      }
    }
    if (method == std::ranges::max(methods_))
      owners.resize(round_up(std::ssize(owners), options_.group->size()), owners.back());
    regions[method] = {start, std::ssize(owners) * kChunk - start};
  }
  all_ = {0, std::ssize(owners) * kChunk};
  adam_ = regions[Method::adamw];
  muon_ = regions[Method::muon];
  return owners;
}

std::vector<Optimizer::Shard> Optimizer::shards_in(const Range& region) const {
  std::vector<Shard> within;
  for (const auto& [flat, state] : shards_) {
    const int64_t start = std::max(flat.start, region.start),
                  length = std::min(flat.start + flat.length, region.start + region.length) - start;
    if (length > 0) within.push_back({{start, length}, {state.start + start - flat.start, length}});
  }
  return within;
}

Tensor Optimizer::owners_of(const Range& flat) const {
  return owners_.narrow(0, flat.start / kChunk, flat.length / kChunk);
}

Tensor Optimizer::part(const Tensor& flat, size_t parameter) const {
  const Tensor& like = parameters_.begin()[static_cast<std::ptrdiff_t>(parameter)].second;
  return flat.as_strided(like.shape(), like.strides(), offsets_[parameter]);
}

void Optimizer::set_lr(double lr) {
  options_.lr = lr;
  lr_.fill_(lr);
}

void Optimizer::declare_done(size_t parameter) {
  const Tensor& leaf = parameters_.begin()[static_cast<std::ptrdiff_t>(parameter)].second;
  if (!gradient_of(leaf).defined()) part(gradients_, parameter).fill_(0);  // it may hold an earlier step's
  buckets_->set_ready(parameter);
}

void Optimizer::gradient_done(const Node& leaf) {
  if (const auto found = positions_.find(&leaf); found != positions_.end()) declare_done(found->second);
}

Tensor Optimizer::gradient_norm(const Tensor& loss_scale) {
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (!buckets_->is_ready(i)) declare_done(i);
  }
  buckets_->finish();
  const Tensor squares = zeros({}, DType::f32, gradients_.device());
  for (const Shard& shard : shards_) squares.add_(sum_of_squares(shard.flat.of(gradients_)));
  if (options_.shard_state) options_.group->run(dist::Collective::all_reduce, squares, "the gradient's norm");
  return loss_scale.defined() ? sqrt(squares) / loss_scale : sqrt(squares);
}

/// One row of kernels::AdamRates for each parameter. Bias corrections are taken in f64: 1 - beta2^t cancels badly.
Tensor Optimizer::rates(const Tensor& norm, const Tensor& apply, const Tensor& loss_scale) {
  std::vector<uint8_t> present;
  for (const auto& [name, parameter] : parameters_) present.push_back(gradient_of(parameter).defined());
  if (present != had_gradient_)  // a new tensor, since a graph may go on reading the old one
    has_gradient_ = from_host(present.data(), steps_.shape(), DType::boolean, steps_.device());
  had_gradient_ = present;

  const Tensor active = has_gradient_ * apply;
  steps_.add_(active);
  const Tensor t = steps_.to(DType::f64);
  Tensor scale =
      options_.max_norm > 0 ? clamp(options_.max_norm / (norm + 1e-6), 0, 1) : ones({}, DType::f32, t.device());
  if (loss_scale.defined()) scale = scale / loss_scale;

  const Tensor lr = lr_ * lr_scales_, table = empty({t.numel(), 5}, DType::f32, t.device());
  int column = 0;
  for (const Tensor& values :
       {active, scale, 1 - lr * decays_, lr / (1 - pow(beta1s_, t)), sqrt(1 - pow(options_.beta2, t))}) {
    table.select(1, column++).copy_(values);
  }
  return table;
}

void Optimizer::update(const Tensor& norm, const Tensor& apply, const Tensor& loss_scale) {
  // The kernel rewrites the rounded copies of active parameters only, so the others' must be current beforehand.
  if (rounded_.defined()) {
    for (const auto& [name, parameter] : parameters_) rounded(parameter, rounded_.dtype());
  }
  const Tensor table = rates(norm, apply, loss_scale);
  const Tensor average_rate = average_.defined() ? where(apply, 1 - options_.average_decay, 0.0) : Tensor();
  for (const auto& [flat, state] : shards_in(adam_)) {
    launch(weights_.device(),
           kernels::AdamUpdate{flat.of(weights_), state.of(first_moments_), state.of(second_moments_),
                               flat.of(gradients_), rounded_.defined() ? flat.of(rounded_) : Tensor(),
                               average_.defined() ? state.of(average_) : Tensor(), average_rate, owners_of(flat), table,
                               static_cast<float>(1 - options_.beta1), static_cast<float>(1 - options_.beta2),
                               static_cast<float>(options_.epsilon), average_.defined() && options_.averages_idle});
  }
  if (adam_.length < all_.length) update_by_momentum(table, average_rate);
  if (options_.shard_state) {
    for (const Range& bucket : buckets_->buckets())
      options_.group->start(dist::Collective::all_gather, bucket.of(weights_), "the new weights");
    options_.group->finish();
  }
  for (const auto& [name, parameter] : parameters_) {
    Storage& storage = *parameter.storage();
    storage.mark_changed();
    if (rounded_.defined()) {
      storage.rounded->storage->mark_changed();
      storage.rounded->version = storage.version();
    }
    clear_gradient(parameter);
  }
}

/// The step's direction takes the gradient's place. A row is a chunk, so it has one parameter's rates.
void Optimizer::update_by_momentum(const Tensor& table, const Tensor& average_rate) {
  struct Rows {
    Shard shard;
    Tensor active, keep, lr;
  };
  const auto rows = [](const Range& range, const Tensor& buffer) {
    return range.of(buffer).unflatten(0, {-1, kChunk});
  };
  std::vector<Rows> all;
  for (const Shard& shard : shards_in({adam_.length, all_.length - adam_.length})) {
    const Tensor own = index_select(table, 0, owners_of(shard.flat).to(DType::i64)), active = own.narrow(1, 0, 1) > 0;
    const Tensor direction = rows(shard.flat, gradients_), buffer = rows(shard.state, first_moments_);
    const Tensor gradient = direction * own.narrow(1, 1, 1), momentum = options_.momentum * buffer + gradient;
    direction.copy_(where(active, options_.nesterov ? gradient + options_.momentum * momentum : momentum, 0));
    buffer.copy_(where(active, momentum, buffer));
    all.push_back({shard, active, own.narrow(1, 2, 1), own.narrow(1, 3, 1)});
  }
  if (muon_.length > 0) orthogonalize_steps();
  for (const auto& [shard, active, keep, lr] : all) {
    const Tensor weights = rows(shard.flat, weights_);
    weights.copy_(where(active, weights * keep - lr * rows(shard.flat, gradients_), weights));
    if (rounded_.defined()) rows(shard.flat, rounded_).copy_(weights);
    if (!average_.defined()) continue;
    const Tensor average = rows(shard.state, average_);
    average.add_((weights - average) * (options_.averages_idle ? average_rate : where(active, average_rate, 0)));
  }
}

/// Each matrix is one rank's work, so all get the same bits whichever kernels they have chosen.
void Optimizer::orthogonalize_steps() {
  dist::Communicator& group = *options_.group;
  if (options_.shard_state) {
    for (const Range& bucket : buckets_->buckets()) {
      if (bucket.start + bucket.length > muon_.start)
        group.start(dist::Collective::all_gather, bucket.of(gradients_), "Muon's momentum");
    }
    group.finish();
  }
  std::map<std::pair<int64_t, int64_t>, std::vector<Tensor>> by_shape;
  for (size_t i = 0; i < methods_.size(); ++i) {
    if (methods_[i] != Method::muon) continue;
    // A filter's other axes are flattened as they lie in memory: the order of the columns makes no difference.
    const Tensor like = part(gradients_, i),
                 matrix = gradients_.narrow(0, offsets_[i], like.numel()).unflatten(0, {like.size(0), -1});
    by_shape[{matrix.size(0), matrix.size(1)}].push_back(matrix);
  }
  const PrecisionScope scope(without_fp8(options_.precision));
  for (int turn = 0; const auto& [shape, matrices] : by_shape) {
    std::vector<Tensor> own;
    for (const Tensor& matrix : matrices)
      turn++ % group.size() == group.rank() ? own.push_back(matrix) : matrix.fill_(0);
    if (own.empty()) continue;
    const Tensor steps = muon_steps(stack(own, 0));
    for (int64_t i = 0; i < std::ssize(own); ++i) own[i].copy_(steps[i]);
  }
  if (group.size() > 1) group.run(dist::Collective::all_reduce, muon_.of(gradients_), "Muon's steps");
}

Tensor Optimizer::step() {
  Tensor norm = gradient_norm();
  update(norm, isfinite(norm));
  return norm;
}

/// Gathered a bucket at a time onto the host, since the device was too small for it.
Tensor Optimizer::unsharded(const Tensor& state, const Range& region) const {
  if (!options_.shard_state) return state;
  Tensor whole = empty(weights_.shape());
  for (const Range& bucket : buckets_->buckets()) {
    const int64_t length = std::min(bucket.length, region.length - bucket.start);
    if (length <= 0) break;
    const Tensor gathered = zeros({bucket.length}, DType::f32, weights_.device());
    for (const auto& [flat, own] : shards_in({bucket.start, length}))
      gathered.narrow(0, flat.start - bucket.start, flat.length).copy_(own.of(state));
    options_.group->run(dist::Collective::all_gather, gathered, "the optimiser's state");
    bucket.of(whole).copy_(gathered);
  }
  return whole;
}

void Optimizer::keep_own_part(const Tensor& state, const Tensor& whole, const Range& region) const {
  for (const auto& [flat, own] : shards_in(region)) own.of(state).copy_(flat.of(whole));
}

StateDict Optimizer::by_name(const Tensor& flat) const {
  StateDict parts;
  for (const auto& [name, parameter] : parameters_) parts.set(name, part(flat, parts.size()));
  return parts;
}

StateDict Optimizer::name_state(const Tensor& first, const Tensor& second) const {
  StateDict state;
  size_t i = 0;
  for (const auto& [name, parameter] : parameters_) {
    state.set(name + ".step", steps_[static_cast<int64_t>(i)]);
    state.set(name + (methods_[i] == Method::adamw ? ".exp_avg" : ".momentum_buffer"), part(first, i));
    if (methods_[i] == Method::adamw) state.set(name + ".exp_avg_sq", part(second, i));
    ++i;
  }
  return state;
}

StateDict Optimizer::state_dict() const {
  const Tensor first = unsharded(first_moments_, all_);
  return name_state(first, unsharded(second_moments_, adam_));
}

void Optimizer::load(const StateDict& state, std::string_view source) const {
  const Tensor first = zeros(weights_.shape()), second = zeros(weights_.shape());
  overwrite(name_state(first, second), state, source);  // first, since it may refuse, or read the present steps
  for (int64_t i = 0; i < steps_.numel(); ++i) {
    if (!state.contains(parameters_.begin()[i].first + ".step")) steps_[i].fill_(0);
  }
  keep_own_part(first_moments_, first, all_);
  keep_own_part(second_moments_, second, adam_);
}

StateDict Optimizer::averages() const { return average_.defined() ? by_name(unsharded(average_, all_)) : StateDict(); }

void Optimizer::load_averages(const StateDict& averages, std::string_view source) const {
  if (!average_.defined()) return;
  const Tensor whole = weights_.to(Device::cpu()).clone();
  overwrite(by_name(whole), averages, source);
  keep_own_part(average_, whole, all_);
}

}  // namespace kinema::optim
