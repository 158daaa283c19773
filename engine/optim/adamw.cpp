#include "engine/optim/adamw.h"

#include "engine/autograd/autograd.h"
#include "engine/core/launch.h"
#include "engine/core/layout.h"
#include "engine/core/policy.h"
#include "engine/core/storage.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "kernels/optimizer/optimizer.h"

namespace kinema::optim {
namespace {

constexpr int64_t kChunk = kernels::kParameterChunk;

void overwrite(const StateDict& target, const StateDict& values, std::string_view source) {
  for (const auto& [name, tensor] : values) {
    require(target.contains(name), source, ": the optimiser has no state named ", name);
    require(tensor.shape() == target.at(name).shape(), source, ": ", name, " is ", tensor.shape(), ", expected ",
            target.at(name).shape());
  }
  for (const auto& [name, tensor] : values) target.at(name).copy_(tensor);
}

}  // namespace

AdamW::AdamW(StateDict parameters, const Options& options) : parameters_(std::move(parameters)), options_(options) {
  require(!parameters_.empty(), "AdamW: there are no parameters to train");
  for (double decay : {options.beta1, options.beta2, options.average_decay}) {
    require(decay >= 0 && decay < 1, "AdamW: the betas and the average's decay must be in [0, 1), got ", decay);
  }
  const Device device = parameters_.begin()->second.device();
  for (const auto& [name, parameter] : parameters_) {
    require(parameter.requires_grad() && parameter.dtype() == DType::f32 && parameter.device() == device &&
                is_dense(parameter) && parameter.nbytes() == parameter.storage()->bytes(),
            "AdamW: ", name, " must be an f32 leaf on ", device, " that fills its own storage, got ", parameter);
    positions_[parameter.node().get()] = offsets_.size();
    offsets_.push_back(0);
  }
  // Vectors come first. The matrices of neighbouring layers are then neighbours, and can be multiplied as one.
  std::vector<int32_t> owners;
  std::vector<Range> ranges(parameters_.size());
  for (const bool takes_vectors : {true, false}) {
    for (int32_t owner = 0; owner < std::ssize(offsets_); ++owner) {
      const Tensor& parameter = parameters_.begin()[owner].second;
      if ((parameter.rank() < 2) != takes_vectors) continue;
      offsets_[owner] = std::ssize(owners) * kChunk;
      ranges[owner] = {offsets_[owner], parameter.numel()};
      owners.resize(owners.size() + ceil_div(parameter.numel(), kChunk), owner);
    }
  }
  const int ranks = options.group->size();
  owners.resize(round_up(std::ssize(owners), ranks), owners.back());
  const Dims flat{std::ssize(owners) * kChunk};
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
    shards_.push_back({{0, flat[0]}, {0, flat[0]}});
  }
  first_moments_ = zeros({options_.shard_state ? flat[0] / ranks : flat[0]}, DType::f32, device);
  second_moments_ = zeros_like(first_moments_);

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
    keep_own_part(average_, weights_);
  }
  owners_ = from_vector(owners, device);
  lr_ = full({}, options.lr, DType::f64, device);
  steps_ = zeros({std::ssize(offsets_)}, DType::i64, device);
  has_gradient_ = zeros(steps_.shape(), DType::boolean, device);
  had_gradient_.resize(offsets_.size());
}

Tensor AdamW::part(const Tensor& flat, size_t parameter) const {
  const Tensor& like = parameters_.begin()[static_cast<std::ptrdiff_t>(parameter)].second;
  return flat.as_strided(like.shape(), like.strides(), offsets_[parameter]);
}

void AdamW::set_lr(double lr) {
  options_.lr = lr;
  lr_.fill_(lr);
}

void AdamW::declare_done(size_t parameter) {
  const Tensor& leaf = parameters_.begin()[static_cast<std::ptrdiff_t>(parameter)].second;
  if (!gradient_of(leaf).defined()) part(gradients_, parameter).fill_(0);  // it may hold an earlier step's
  buckets_->set_ready(parameter);
}

void AdamW::gradient_done(const Node& leaf) {
  if (const auto found = positions_.find(&leaf); found != positions_.end()) declare_done(found->second);
}

Tensor AdamW::gradient_norm(const Tensor& loss_scale) {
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
Tensor AdamW::rates(const Tensor& norm, const Tensor& apply, const Tensor& loss_scale) {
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

  const Tensor table = empty({t.numel(), 5}, DType::f32, t.device());
  int column = 0;
  for (const Tensor& values : {active, scale, 1 - lr_ * options_.weight_decay, lr_ / (1 - pow(options_.beta1, t)),
                               sqrt(1 - pow(options_.beta2, t))}) {
    table.select(1, column++).copy_(values);
  }
  return table;
}

void AdamW::update(const Tensor& norm, const Tensor& apply, const Tensor& loss_scale) {
  // The kernel rewrites the rounded copies of active parameters only, so the others' must be current beforehand.
  if (rounded_.defined()) {
    for (const auto& [name, parameter] : parameters_) rounded(parameter, rounded_.dtype());
  }
  const Tensor table = rates(norm, apply, loss_scale);
  const Tensor average_rate = average_.defined() ? where(apply, 1 - options_.average_decay, 0.0) : Tensor();
  for (const auto& [flat, state] : shards_) {
    launch(weights_.device(),
           kernels::AdamUpdate{flat.of(weights_), state.of(first_moments_), state.of(second_moments_),
                               flat.of(gradients_), rounded_, average_.defined() ? state.of(average_) : Tensor(),
                               average_rate, owners_.narrow(0, flat.start / kChunk, flat.length / kChunk), table,
                               static_cast<float>(1 - options_.beta1), static_cast<float>(1 - options_.beta2),
                               static_cast<float>(options_.epsilon), average_.defined() && options_.averages_idle});
  }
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

Tensor AdamW::step() {
  Tensor norm = gradient_norm();
  update(norm, isfinite(norm));
  return norm;
}

/// Gathered a bucket at a time onto the host, since the device was too small for it.
Tensor AdamW::unsharded(const Tensor& state) const {
  if (!options_.shard_state || !state.defined()) return state;
  Tensor whole = empty(weights_.shape());
  for (size_t b = 0; b < shards_.size(); ++b) {
    const Range& bucket = buckets_->buckets()[b];
    const Tensor gathered = zeros({bucket.length}, DType::f32, state.device());
    gathered.narrow(0, shards_[b].flat.start - bucket.start, shards_[b].flat.length).copy_(shards_[b].state.of(state));
    options_.group->run(dist::Collective::all_gather, gathered, "the optimiser's state");
    bucket.of(whole).copy_(gathered);
  }
  return whole;
}

void AdamW::keep_own_part(const Tensor& state, const Tensor& whole) const {
  for (const auto& [flat, own] : shards_) own.of(state).copy_(flat.of(whole));
}

StateDict AdamW::by_name(const Tensor& flat) const {
  StateDict parts;
  for (const auto& [name, parameter] : parameters_) parts.set(name, part(flat, parts.size()));
  return parts;
}

StateDict AdamW::name_state(const Tensor& first, const Tensor& second) const {
  StateDict state;
  size_t i = 0;
  for (const auto& [name, parameter] : parameters_) {
    state.set(name + ".step", steps_[static_cast<int64_t>(i)]);
    state.set(name + ".exp_avg", part(first, i));
    state.set(name + ".exp_avg_sq", part(second, i));
    ++i;
  }
  return state;
}

StateDict AdamW::state_dict() const {
  const Tensor first = unsharded(first_moments_);
  return name_state(first, unsharded(second_moments_));
}

void AdamW::load(const StateDict& state, std::string_view source) const {
  const Tensor first = zeros(weights_.shape()), second = zeros(weights_.shape());
  overwrite(name_state(first, second), state, source);  // first, since it may refuse, or read the present steps
  for (int64_t i = 0; i < steps_.numel(); ++i) {
    if (!state.contains(parameters_.begin()[i].first + ".step")) steps_[i].fill_(0);
  }
  keep_own_part(first_moments_, first);
  keep_own_part(second_moments_, second);
}

StateDict AdamW::averages() const { return average_.defined() ? by_name(unsharded(average_)) : StateDict(); }

void AdamW::load_averages(const StateDict& averages, std::string_view source) const {
  if (!average_.defined()) return;
  const Tensor whole = weights_.to(Device::cpu()).clone();
  overwrite(by_name(whole), averages, source);
  keep_own_part(average_, whole);
}

}  // namespace kinema::optim
