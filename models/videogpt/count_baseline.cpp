#include "models/videogpt/count_baseline.h"

#include <algorithm>
#include <cmath>

namespace kinema::videogpt {

void TransitionCounts::add(const Tensor& grid, bool tune) {
  require(grid.rank() == 5 && grid.size(4) == books_, "expected codes [batch, t, h, w, ", books_, "], got ", grid);
  const std::vector<int64_t> codes = grid.to_vector<int64_t>();
  const int64_t frame = grid.shape().slice(2, 5).product();
  for (int64_t i = 0; i < std::ssize(codes); ++i) {
    require(codes[i] >= 0 && codes[i] < codes_, "the code ", codes[i], " is not in a book of ", codes_);
    const int64_t book = i % books_, previous = i / frame % grid.size(1) > 0 ? codes[i - frame] : codes_;
    const int64_t pair = (book * (codes_ + 1) + previous) * codes_ + codes[i];
    ++all_[pair];
    if (tune) ++tuning_[pair];
  }
}

double TransitionCounts::loss(const Pairs& fitted, const Pairs& scored, double strength) const {
  const auto book_of = [&](int64_t pair) { return pair / codes_ / (codes_ + 1); };
  std::vector<double> totals(books_ * (codes_ + 1)), uses(books_ * codes_), per_book(books_);
  for (const auto& [pair, count] : fitted) {
    totals[pair / codes_] += count;
    uses[book_of(pair) * codes_ + pair % codes_] += count;
    per_book[book_of(pair)] += count;
  }
  double nats = 0, codes = 0;
  for (const auto& [pair, occurrences] : scored) {
    const int64_t book = book_of(pair);
    const double frequency = (uses[book * codes_ + pair % codes_] + 1) / (per_book[book] + static_cast<double>(codes_));
    const double count = fitted.contains(pair) ? fitted.at(pair) : 0;
    nats -= occurrences * std::log((count + strength * frequency) / (totals[pair / codes_] + strength));
    codes += occurrences;
  }
  return nats / codes;
}

double TransitionCounts::loss_on(const TransitionCounts& test, double strength) const {
  return loss(all_, test.all_, strength);
}

double TransitionCounts::tuned_strength() const {
  if (tuning_.empty() || tuning_ == all_) return 1;
  Pairs others = all_;
  for (const auto& [pair, count] : tuning_) others[pair] -= count;
  std::pair<double, double> best(INFINITY, 1);
  for (int exponent = -4; exponent <= 20; ++exponent) {
    const double strength = std::ldexp(1.0, exponent);
    best = std::min(best, {loss(others, tuning_, strength), strength});
  }
  return best.second;
}

}  // namespace kinema::videogpt
