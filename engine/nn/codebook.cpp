#include "engine/nn/codebook.h"

#include <cmath>

#include "engine/core/random.h"
#include "engine/dist/communicator.h"
#include "engine/ops/ops.h"

namespace kinema::nn {
namespace {

constexpr double kSmoothing = 1e-7;

Tensor lookup_in(const Tensor& embeddings, const Tensor& codes) {
  Dims shape = codes.shape();
  shape.push_back(embeddings.size(2));
  const Tensor by_book = codes.reshape({-1, embeddings.size(0)}).transpose(0, 1);
  return gather_rows(embeddings, by_book).transpose(0, 1).reshape(shape);
}

}  // namespace

Tensor perplexity_of(const Tensor& counts) {
  const Tensor p = counts / sum(counts, {1}, true);
  return mean(exp(-sum(p * log(p + 1e-10), {1})));
}

Codebook::Codebook(const Scope& s, const Options& options) : scope_(s), options_(options) {
  require(options.books > 0 && options.codes > 0 && options.width > 0 && (options.book_axis || options.books == 1),
          s.name(), ": needs a positive number of books, codes and components");
  const Dims shape{options.books, options.codes, options.width};
  const Dims stored = shape.slice(options.book_axis ? 0 : 1, 3);
  const RandomScope draws(0, 0, s.device());  // no seed: the first training step replaces these values
  const Tensor first = random_normal(s.name(), stored);
  embeddings_ = s.buffer("embeddings", first).reshape(shape);
  usage_ = s.buffer("N", zeros(stored.slice(0, stored.size() - 1))).reshape(shape.with(2, 1));
  sums_ = s.buffer("z_avg", first).reshape(shape);
}

Tensor Codebook::encode(const Tensor& z) const { return nearest_code(z, embeddings_); }
Tensor Codebook::lookup(const Tensor& codes) const { return lookup_in(embeddings_, codes); }

/// For each book, as many distinct rows of the global batch as it has codes. Too few rows are repeated, with a little
/// noise to tell them apart. Every rank draws the same row numbers, and contributes the rows that it holds.
Tensor Codebook::candidates(const std::string& draw, const Tensor& rows) const {
  dist::Communicator& group = dist::current_group();
  const std::string name = (scope_ / draw).name();
  const int64_t held = rows.size(1), total = held * group.size(), population = round_up(options_.codes, total);
  const Tensor chosen = random_rows(name + "_rows", options_.books, options_.codes, population);
  const Tensor row = chosen - (chosen.to(DType::f64) / total).to(DType::i64) * total - held * group.rank();
  const Tensor is_held = (row >= 0) * (row < held);
  Tensor picked = where(is_held.unsqueeze(2), gather_rows(rows, where(is_held, row, 0)), 0).to(DType::f32).contiguous();
  group.run(dist::Collective::all_reduce, picked, "the codebook's candidates");
  if (population == total) return picked;
  const Tensor noise = random_normal(name + "_noise", {options_.books, population, options_.width}, Per::batch);
  return picked + gather_rows(noise, chosen) * (0.01 / std::sqrt(options_.width));
}

Codebook::Quantised Codebook::operator()(const Tensor& z) const {
  const Tensor rows = z.detach().transpose(0, 1);  // [books, n, width]
  Tensor embeddings = scope_.staged(embeddings_), usage = scope_.staged(usage_), sums = scope_.staged(sums_);
  if (scope_.training()) {
    // Selected on the device, so that a first step that is skipped leaves the codebook untrained.
    const Tensor trained = sum(usage) > 0, first = candidates("init", rows);
    embeddings = where(trained, embeddings, first);
    sums = where(trained, sums, first);
    usage = where(trained, usage, 1);
  }

  const Tensor codes = nearest_code(z, embeddings);
  const Segments assigned = segment_sum(rows, codes.transpose(0, 1), options_.codes);

  if (scope_.training()) {
    dist::Communicator& group = dist::current_group();
    group.start(dist::Collective::all_reduce, assigned.counts, "the codebook's counts");
    group.run(dist::Collective::all_reduce, assigned.sums, "the codebook's sums");
    // As a step toward the count, so that a usage of 1 and a count of 1 give exactly 1, which is not restarted.
    usage = usage + (assigned.counts.unsqueeze(2) - usage) * (1 - options_.decay);
    sums = lerp(assigned.sums, sums, options_.decay);
    const Tensor total = sum(usage, {1}, true);
    const Tensor smoothed = (usage + kSmoothing) / (total + static_cast<double>(options_.codes) * kSmoothing) * total;
    const Tensor dead = usage < 1, fresh = candidates("restart", rows);
    scope_.stage(embeddings_, where(dead, fresh, sums / smoothed));
    scope_.stage(sums_, options_.reset_on_restart ? where(dead, fresh, sums) : sums);
    scope_.stage(usage_, options_.reset_on_restart ? where(dead, 1, usage) : usage);
  }
  return {codes, lookup_in(embeddings, codes), perplexity_of(assigned.counts)};
}

}  // namespace kinema::nn
