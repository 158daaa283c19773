#include "trainers/core/ranking.h"

#include <cmath>

#include "data/loader.h"
#include "kernels/common/philox.h"
#include "trainers/core/evaluate.h"
#include "trainers/core/log.h"

namespace kinema::trainers {
namespace {

constexpr int64_t kProbedItems = 16;
/// Other data moves a projection by about 1, and another machine's rounding by far less than this.
constexpr double kRounding = 0.02;

/// The sum, over the tensors, of each one's direction projected on fixed random signs.
double projection(const StateDict& item) {
  double total = 0;
  for (const auto& [name, tensor] : item) {
    if (name == "encodings" && !is_floating(tensor.dtype())) continue;  // only a cache, which may be on or off
    const kernels::Philox signs = kernels::make_philox(0, 0, kernels::hash_name(name));
    double along = 0, squares = 0;
    kernels::RandomBits bits{};
    for (uint64_t i = 0; const double value : tensor.to_vector<double>()) {
      if (i % 32 == 0) bits = signs(i);
      along += (bits.word[0] >> (i++ % 32) & 1) != 0 ? value : -value;
      squares += value * value;
    }
    if (std::isnormal(squares)) total += along / std::sqrt(squares);
  }
  return total;
}

/// A network that has only now been tied to the run is no change. Of a run that stored no digests, the user tells.
bool has_other_frozen_weights(const LoopConfig& loop, const Checkpoint& start) {
  const Assignment* stored = find_assignment(start.settings, "frozen.digests");
  if (stored == nullptr || stored->value.size() == 0) return loop.accepts_other_weights && !loop.frozen_digests.empty();
  return std::ranges::any_of(stored->value.elements(), [&](const io::Object& digest) {
    return std::ranges::count(loop.frozen_digests, digest.as_string()) == 0;
  });
}

}  // namespace

Ranking::Ranking(const Recipe& recipe, std::shared_ptr<const data::Dataset> held_out, const Checkpoint* start)
    : recipe_(recipe), held_out_(std::move(held_out)) {
  if (start == nullptr || !start->best_loss || !held_out_) return;
  best_loss_ = start->best_loss;
  best_step_ = start->best_step;
  const auto agree = [](double a, double b) { return std::abs(a - b) <= kRounding; };
  const bool has_same_data = start->best_basis.empty() || std::ranges::equal(start->best_basis, basis(), agree);
  if (has_same_data && !has_other_frozen_weights(recipe.loop, *start)) return;
  note(concat("validation is not what it was, so step ", best_step_, " no longer counts as the best"));
  forget();
}

void Ranking::advance_to(int64_t step) {
  if (best_step_ <= recipe_.phase_at(step - 1).first_step) forget();
}

void Ranking::add(int64_t step, const Metrics& validation) {
  if (const double loss = metric(validation, figure()); loss < best_loss_.value_or(INFINITY)) {
    best_loss_ = loss;
    best_step_ = step;
    basis();
  }
}

void Ranking::write_to(Checkpoint& checkpoint) const {
  checkpoint.best_loss = best_loss_;
  checkpoint.best_step = best_step_;
  if (best_loss_) checkpoint.best_basis = basis_;
}

std::string Ranking::figure() const {
  return (recipe_.loop.use_ema && recipe_.loop.ema_decay > 0 ? "ema/" : "") + recipe_.loop.ranked_by;
}

// Of what the model is given, so it holds wherever the files move, and for a recipe of any kind.
const std::vector<double>& Ranking::basis() {
  if (!basis_.empty()) return basis_;
  const int64_t size = held_out_->size(), limit = recipe_.loop.eval_batches * recipe_.loop.batch_size;
  for (const int64_t exact :
       {int64_t{static_cast<uint16_t>(kernels::hash_name(figure()))}, size, limit > 0 ? std::min(size, limit) : size})
    basis_.push_back(static_cast<double>(exact));
  data::Loader loader(held_out_, {.workers = static_cast<int>(recipe_.loop.workers)});
  for (int64_t i = 0; i < std::min({kProbedItems, size, limit > 0 ? limit : size}); ++i)
    basis_.push_back(std::round(1e3 * projection(recipe_.to_device(loader.next()->tensors))) / 1e3);
  return basis_;
}

void Ranking::forget() {
  best_loss_.reset();
  best_step_ = 0;
}

}  // namespace kinema::trainers
