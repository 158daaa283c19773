#include "trainers/core/evaluate.h"

#include <cmath>

#include "data/loader.h"
#include "engine/compiler/compiler.h"
#include "engine/core/random.h"
#include "engine/dist/communicator.h"
#include "engine/ops/pointwise.h"

namespace kinema::trainers {

namespace {

/// The sum of the weights, beside the weighted sums.
const std::string kWeight = "(weight)";
constexpr std::string_view kMean = "mean/";

}  // namespace

void Meter::add(const StateDict& results, double weight) {
  const Tensor skipped = results.find("skipped");
  const auto accumulate = [&](const std::string& name, const Tensor& value) {
    if (!sums.contains(name)) sums.set(name, zeros(value.shape(), DType::f64, value.device()));
    if (weight > 0)
      sums.at(name).add_((skipped.defined() && name != "skipped" ? where(skipped, 0, value) : value) * weight);
  };
  for (const auto& [name, value] : results) {
    if (value.rank() == 0 || name.starts_with(kMean)) accumulate(name, value);
  }
  accumulate(kWeight, ones({}, DType::f64, results.at("loss").device()));
}

void Meter::pool() {
  for (const auto& [name, sum] : sums)
    dist::current_group().start(dist::Collective::all_reduce, sum, "the held-out figures");
  dist::current_group().finish();
}

StateDict Meter::tensor_means() const {
  StateDict means;
  for (const auto& [name, sum] : sums.under(kMean)) means.set(name, sum / sums.at(kWeight));
  return means;
}

Metrics Meter::take() {
  Metrics means;
  for (const auto& [name, sum] : sums) {
    if (name != kWeight && !name.starts_with(kMean))
      means.emplace_back(name, sum.item() / (name == "skipped" ? 1 : sums.at(kWeight).item()));
  }
  sums = {};
  return means;
}

StateDict whole_batch_counts(const Task& task, const StateDict& batch, int64_t real) {
  dist::Communicator& group = dist::current_group();
  if (task.loop.accumulate * group.size() == 1) return {};
  StateDict whole;
  for (const auto& [name, own] : task.counts_of(batch.rows(0, std::max<int64_t>(real, 1)))) {
    whole.set("whole/" + name, own.to(DType::f32) * (real > 0 ? 1 : 0));
    group.run(dist::Collective::all_reduce, whole.at("whole/" + name), "the batch's counts");
  }
  return whole;
}

std::optional<Metrics> evaluate(const Task& task, const std::shared_ptr<const data::Dataset>& dataset,
                                Precision precision, int64_t max_batches, const std::function<bool()>& stop) {
  const dist::Communicator& group = dist::current_group();
  data::Loader loader(dataset, {.batch_size = task.loop.batch_size,
                                .shuffle = max_batches > 0,
                                .rank = group.rank(),
                                .world_size = group.size(),
                                .workers = static_cast<int>(task.loop.workers),
                                .one_epoch = true});
  const int64_t most_at_once = ceil_div(task.loop.batch_size, task.loop.accumulate * group.size());
  Meter meter;
  bool stopped = false;
  without_training(task, precision, [&] {
    for (int64_t done = 0; (max_batches == 0 || done < max_batches) && done < loader.batches_per_epoch(); ++done) {
      if ((stopped = stop && stop())) return;
      const data::Batch batch = *loader.next();
      const StateDict tensors = task.to_device(batch.tensors);
      // A rank that holds only padding still runs one sample, with no weight, to learn the results' names.
      const int64_t count = batch.size() - batch.repeats;
      const StateDict whole = whole_batch_counts(task, tensors, count);
      for (int64_t start = 0; start < std::max<int64_t>(count, 1); start += most_at_once) {
        const int64_t size = std::min(most_at_once, count - start);
        // Draws follow the sample's place in the epoch, so they are the same at each validation and on any ranks.
        const RandomScope draws({random_state().clock, done * task.loop.batch_size + batch.first_position + start});
        StateDict part = tensors.rows(start, std::max<int64_t>(size, 1));
        part.merge(whole);
        meter.add(compiler_for(task.model().device())([&] { return task.forward(part); }), static_cast<double>(size));
      }
    }
  });
  if (stopped) return std::nullopt;
  meter.pool();
  const Metrics of_the_set = task.figures_of(meter.tensor_means());
  Metrics metrics = meter.take();
  for (const auto& figure : of_the_set) {
    const auto namesake = std::ranges::find(metrics, figure.first, &Metrics::value_type::first);
    (namesake != metrics.end() ? *namesake : metrics.emplace_back()) = figure;
  }
  return metrics;
}

bool has_finite_loss(const Task& task, const Metrics& metrics) {
  return std::ranges::all_of(metrics, [&](const auto& figure) {
    const std::string name = figure.first.substr(figure.first.starts_with("ema/") ? 4 : 0);
    return std::isfinite(figure.second) || (name != "loss" && name != task.loop.ranked_by);
  });
}

void add_scores(Recipe& recipe, data::Split split, Precision precision, Metrics& metrics) {
  without_training(recipe, precision, [&] {
    for (auto& figure : recipe.score(split)) metrics.push_back(std::move(figure));
  });
}

void with_weights(const Task& task, const StateDict& values, const std::function<void()>& work) {
  if (values.empty()) return work();
  const StateDict live = task.model().state_dict();
  const auto put = [&](const StateDict& tensors) {
    for (const auto& [name, tensor] : tensors) live.at(name).copy_(tensor);
  };
  StateDict own;
  for (const auto& [name, tensor] : values) own.set(name, live.at(name).clone());
  put(values);
  try {
    work();
  } catch (...) {
    put(own);
    throw;
  }
  put(own);
}

std::optional<Metrics> measure_live_and_averaged(const Task& task, const StateDict& averages,
                                                 const std::function<std::optional<Metrics>()>& measure) {
  std::optional<Metrics> live = measure(), averaged;
  if (!live || averages.empty()) return live;
  with_weights(task, averages, [&] { averaged = measure(); });
  if (!averaged) return std::nullopt;
  for (const auto& [name, value] : *averaged) live->emplace_back("ema/" + name, value);
  return live;
}

double metric(const Metrics& metrics, std::string_view name) {
  const auto found =
      std::find_if(metrics.begin(), metrics.end(), [&](const auto& entry) { return entry.first == name; });
  return found != metrics.end() ? found->second : NAN;
}

std::string to_json(const Metrics& metrics) {
  std::string text;
  for (const auto& [name, value] : metrics) {
    const bool whole = value == std::floor(value) && std::abs(value) < 0x1p53;
    const std::string number = !std::isfinite(value) ? "null"
                               : whole               ? concat(static_cast<int64_t>(value))
                                                     : concat(value);
    text += concat(text.empty() ? "" : ", ", to_toml(name), ": ", number);  // TOML's strings are JSON's too
  }
  return "{" + text + "}";
}

}  // namespace kinema::trainers
