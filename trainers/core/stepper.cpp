#include "trainers/core/stepper.h"

#include <set>

#include "engine/autograd/autograd.h"
#include "engine/core/profile.h"
#include "engine/core/random.h"
#include "engine/ops/finite.h"
#include "engine/ops/fp8.h"
#include "engine/ops/index.h"
#include "trainers/core/adaptation.h"
#include "trainers/core/debug.h"
#include "trainers/core/evaluate.h"
#include "trainers/core/log.h"

namespace kinema::trainers {
namespace {

bool has_gradient(const StateDict::Entry& parameter) { return gradient_of(parameter.second).defined(); }

/// Without the entries, named KEY or KEY.FIELD, of weights that this run does not train.
StateDict without_frozen(const StateDict& state, const nn::Weights& weights) {
  std::set<std::string> frozen;
  for (const nn::Weight& weight : weights.all()) {
    if (weight.role != nn::Role::trained) frozen.insert(weight.name);
  }
  StateDict kept;
  for (const auto& [name, tensor] : state) {
    if (!frozen.contains(name) && !frozen.contains(name.substr(0, name.rfind('.')))) kept.set(name, tensor);
  }
  return kept;
}

/// Replaces each result without axes by its sum over the ranks.
void sum_over_ranks(dist::Communicator& group, StateDict& results) {
  if (group.size() == 1) return;
  std::vector<Tensor> scalars;
  for (const auto& [name, value] : results) {
    if (value.rank() == 0) scalars.push_back(value);
  }
  const Tensor sums = stack(scalars, 0);
  group.run(dist::Collective::all_reduce, sums, "the losses");
  int64_t next = 0;
  for (const auto& [name, value] : results) {
    if (value.rank() == 0) results.set(name, sums[next++]);
  }
}

}  // namespace

Stepper::Stepper(const Task& task)
    : task_(task),
      group_(dist::current_group()),
      clock_(from_vector<int64_t>({task.loop.seed, 0}, task.model().device())),
      compiled_(clock_.device(), {.is_on = task.loop.compile,
                                  .memory_budget = static_cast<int64_t>(task.loop.activations_gib * 0x1p30),
                                  .show_plan = task.loop.print_plan ? note_lines : nullptr}),
      graphed_(clock_.device(), &group_) {
  const int64_t parts = task.loop.accumulate * group_.size();
  require(task.loop.batch_size % parts == 0, "train.batch_size (", task.loop.batch_size,
          ") must be a multiple of train.accumulate (", task.loop.accumulate, ") times the number of ranks (",
          group_.size(), ")");
  task.loop.check();
  add_learner("model", task.loop);
  for (const auto& [network, config] : task.other_optimizers) {
    if (task.networks.contains(network)) add_learner(network, config);
  }
  if (precision() == Precision::fp16) scaler_.emplace(clock_.device());
  if (has_fp8(precision())) require_fp8(clock_.device(), task.loop.compile);
}

void Stepper::add_learner(const std::string& network, const OptimizerConfig& config) {
  const LoopConfig& loop = task_.loop;
  const bool is_model = network == "model";
  const std::string prefix = is_model ? "" : network + "_";
  const StateDict parameters = task_.networks.at(network).trained();
  const optim::Optimizer::Options options{.lr = config.lr,
                                          .beta1 = config.betas[0],
                                          .beta2 = config.betas[1],
                                          .epsilon = config.eps,
                                          .weight_decay = config.weight_decay,
                                          .max_norm = config.max_norm,
                                          .average_decay = is_model ? loop.ema_decay : 0,
                                          .averages_idle = !loop.ema_skips_idle,
                                          .precision = loop.precision_on(clock_.device()),
                                          .bucket_bytes = static_cast<int64_t>(loop.bucket_mib * 0x1p20),
                                          .shard_state = loop.shard_optimizer,
                                          .method = config.method,
                                          .momentum = config.momentum,
                                          .nesterov = config.nesterov,
                                          .groups = parameter_groups(config, prefix + "optimizer", parameters)};
  learners_.push_back({network, prefix, config.lr, {parameters, options}});
}

StateDict Stepper::step(const StateDict& batch) {
  set_clock_and_rates();
  const auto whole = [&](const StateDict& inputs) {
    return compiled_([&] { return apply_gradients(take_gradients(inputs, {})); });
  };
  StateDict results = graphed_(whole, batch, task_.phase_at(steps_done_).first_step);
  ++steps_done_;
  return results;
}

StateDict Stepper::differentiate(const StateDict& batch, const StateDict& draws) {
  set_clock_and_rates();
  return compiled_([&] { return take_gradients(batch, draws); });
}

StateDict Stepper::update(StateDict results) {
  results = compiled_([&] { return apply_gradients(results); });
  ++steps_done_;
  return results;
}

void Stepper::set_clock_and_rates() {
  clock_[1].fill_(static_cast<double>(steps_done_));
  for (Learner& learner : learners_) learner.optimizer.set_lr(learner.lr * task_.loop.lr_factor(steps_done_));
}

StateDict Stepper::take_gradients(const StateDict& batch, const StateDict& draws) {
  const PrecisionScope scope(precision());

  // Each part's loss is weighted by its share of the global batch, so that gradients need only be summed.
  const int64_t count = batch.begin()->second.size(0), part_size = ceil_div(count, task_.loop.accumulate);
  const StateDict whole = whole_batch_counts(task_, batch, count);
  const Phase& phase = task_.phase_at(steps_done_);
  StateDict results;
  for (int64_t start = 0; start < count; start += part_size) {
    const int64_t size = std::min(part_size, count - start);
    const double share = static_cast<double>(size) / static_cast<double>(count * group_.size());
    const RandomScope random({clock_, group_.rank() * count + start, draws});
    std::optional<TraceRange> stage(std::in_place, clock_.device(), "forward");
    StateDict part = batch.rows(start, size);
    part.merge(whole);
    const StateDict outputs = phase.forward ? phase.forward(part) : task_.forward(part);
    for (const auto& [name, output] : outputs) {
      const Tensor value = output.rank() == 0 ? output.detach() * share : output.detach();
      results.set(name, output.rank() == 0 && start > 0 ? results.at(name) + value : value);
    }
    stage.emplace(clock_.device(), "backward");
    BackwardOptions options{.upstream =
                                scaler_ ? scaler_->scale() * share : full({}, share, DType::f32, clock_.device())};
    if (start + size == count && group_.size() > 1) {
      options.on_leaf_done = [&](const Node& leaf) {
        for (Learner& learner : learners_) learner.optimizer.gradient_done(leaf);
      };
    }
    backward(outputs.at("loss"), options);
  }
  return results;
}

void Stepper::note_unused() {
  const std::vector<std::string>& resting = task_.phase_at(steps_done_).resting;
  unused_.clear();
  for (const Learner& learner : learners_) {
    for (const auto& parameter : learner.optimizer.parameters()) {
      if (has_gradient(parameter)) continue;
      const std::string name = concat(learner.network, '.', parameter.first);
      if (std::none_of(resting.begin(), resting.end(), [&](const std::string& p) { return name.starts_with(p); }))
        unused_.push_back(learner.prefix.empty() ? parameter.first : name);
    }
  }
}

StateDict Stepper::apply_gradients(StateDict results) {
  const TraceRange stage(clock_.device(), "update");
  note_unused();
  std::vector<std::pair<Learner*, Tensor>> norms;
  for (Learner& learner : learners_) {
    const StateDict& parameters = learner.optimizer.parameters();
    if (learner.prefix.empty() || std::any_of(parameters.begin(), parameters.end(), has_gradient))
      norms.emplace_back(&learner, learner.optimizer.gradient_norm(loss_scale()));
  }
  sum_over_ranks(group_, results);
  if (task_.loop.log_gradient_norms) results.merge(layer_gradient_norms(task_.model().trained(), loss_scale()));

  Tensor total = results.at("loss");
  for (const auto& [learner, norm] : norms) total = total + norm;
  const Tensor finite = isfinite(total);
  for (const auto& [learner, norm] : norms) {
    learner->optimizer.update(norm, finite, loss_scale());
    results.set(learner->prefix + "grad_norm", norm);
  }
  for (const Learner& learner : learners_) task_.networks.at(learner.network).commit(finite);
  if (scaler_) scaler_->update(finite);
  results.set("skipped", equal(finite, 0));
  return results;
}

void Stepper::discard() {
  const Tensor never = zeros({}, DType::boolean, clock_.device());
  for (Learner& learner : learners_) {
    learner.optimizer.update(learner.optimizer.gradient_norm(), never);
    task_.networks.at(learner.network).commit(never);
  }
}

void Stepper::load_averages(const StateDict& averages, std::string_view source) const {
  learners_[0].optimizer.load_averages(without_frozen(averages, task_.model()), source);
}

std::map<std::string, StateDict> Stepper::parts() const {
  std::map<std::string, StateDict> parts;
  for (const Learner& learner : learners_) parts[learner.prefix + "optimizer"] = learner.optimizer.state_dict();
  if (task_.loop.ema_decay > 0) parts["ema"] = averages();
  for (const auto& [name, weights] : task_.networks) parts[name] = weights.state_dict();
  if (scaler_) parts["loss_scale"] = scaler_->state_dict();
  return parts;
}

void Stepper::resume(const Checkpoint& checkpoint) {
  const std::string source = checkpoint.source;
  steps_done_ = checkpoint.step;
  for (const auto& [network, prefix, lr, optimizer] : learners_) {
    if (!checkpoint.parts.contains(network)) continue;
    const nn::Weights& weights = task_.networks.at(network);
    if (!prefix.empty()) weights.load(checkpoint.part(network), concat("the ", network, " of ", source));
    require_finite(checkpoint.part(prefix + "optimizer"), source);
    optimizer.load(without_frozen(checkpoint.part(prefix + "optimizer"), weights), source);
  }
  require_finite(checkpoint.averages(), source);
  load_averages(checkpoint.averages(), source);
  if (!scaler_ || !checkpoint.parts.contains("loss_scale")) return;
  for (const auto& [name, value] : scaler_->state_dict()) value.copy_(checkpoint.part("loss_scale").at(name));
}

}  // namespace kinema::trainers
