// Attention. The general kernels' constants were fitted to 47 timed calls, and the others are their prototypes'.
#include "kernels/attention/attention.h"

#include "kernels/common/error.h"
#include "kernels/estimate/models.h"

namespace kinema::kernels::h100 {
namespace {

/// Of one pass.
struct Costs {
  int launches, products;
  double share;          ///< of the tensor cores' rate, for whole tiles
  double softmax;        ///< as so many more columns of a head
  double sparse;         ///< how much slower a listed tile is
  double moves;          ///< how many times the operands' bytes could have been moved
  double moves_if_tiny;  ///< the same, where one tile holds a sequence
  double with_rotary;    ///< and how many times more with a rotary table
};
constexpr Costs kForward{1, 2, 0.68, 7, 2.16, 1.35, 1.08, 2.3}, kBackward{2, 4, 0.433, 41, 1.25, 1.97, 1.9, 2.34};
constexpr double kDropoutColumns = 200;

double time_in_general(const AttentionProblem& problem, const Costs& costs, int64_t bytes, const Premises& premises) {
  const int64_t queries = problem.q.size(3), keys = problem.k.size(3), sizes = problem.q.size(4) + problem.v.size(4);
  const double pairs = problem.flops() / static_cast<double>(2 * sizes * queries * keys) * padded(queries, 16) *
                       padded(keys, BlockSparsity::kTile);
  const double columns = padded(sizes / 2, 64) + costs.softmax + (problem.dropout.active() ? kDropoutColumns : 0);
  const double multiplying = time_to_multiply(2 * costs.products * pairs * columns, problem.q.dtype, premises) /
                             costs.share * (problem.mask.sparsity.block > 0 ? costs.sparse : 1);
  const double moves = std::max(queries, keys) <= BlockSparsity::kTile ? costs.moves_if_tiny : costs.moves;
  const double moving = time_to_move(bytes) * moves * (is_present(problem.rotary) ? costs.with_rotary : 1);
  return costs.launches * kLaunch + overlapped(2, {multiplying, moving});
}

/// The shapes that have kernels of their own, as in "Short sequences" of docs/gpu.md.
struct ShortShape {
  int64_t fewest_queries, most_queries, fewest_keys, most_keys;
  bool rotary, dropout;
  double forward, backward;  ///< times its time to move the contract's bytes; 0 if the general kernel runs
};
constexpr ShortShape kShortShapes[] = {
    {129, 144, 129, 144, true, false, 1.15, 1.39}, {97, 128, 97, 128, true, true, 1.20, 1.01},
    {97, 128, 33, 64, false, true, 1.14, 0.93},    {17, 32, 17, 32, false, false, 0, 0.94},
    {5, 16, 5, 16, false, false, 0, 0.91},         {512, INT64_MAX, 193, 256, false, false, 0, 2.14}};

const ShortShape* short_shape_of(const AttentionProblem& problem) {
  const int64_t queries = problem.q.size(3), keys = problem.k.size(3), size = problem.q.size(4);
  if (!is_half(problem.q.dtype) || size <= 64 || size > 128 || problem.mask.causal || problem.mask.sparsity.block > 0 ||
      is_present(problem.mask.bias))
    return nullptr;
  for (const ShortShape& shape : kShortShapes) {
    if (queries >= shape.fewest_queries && queries <= shape.most_queries && keys >= shape.fewest_keys &&
        keys <= shape.most_keys && is_present(problem.rotary) == shape.rotary &&
        problem.dropout.active() == shape.dropout)
      return &shape;
  }
  return nullptr;
}

/// Those kernels keep the rule of the memory-bound ones.
bool is_lopsided(const AttentionProblem& problem, bool is_forward) {
  const int64_t queries = problem.q.size(3), keys = problem.k.size(3);
  return is_half(problem.q.dtype) && problem.q.size(4) == 64 && !problem.mask.causal &&
         problem.mask.sparsity.block == 0 && !is_present(problem.mask.key_valid) && !is_present(problem.mask.bias) &&
         !problem.dropout.active() && !is_present(problem.rotary) &&
         (is_forward ? keys <= 32 && queries >= 256 : queries <= 16 && keys >= 256);
}

template <class Call, const Costs& kCosts, double ShortShape::*kMoves>
Estimate attention(const Call& call, const Premises& premises) {
  const AttentionProblem& problem = call.problem;
  const ShortShape* shape = premises.as_timed ? nullptr : short_shape_of(problem);
  double moves = shape != nullptr ? shape->*kMoves : 0;
  if (!premises.as_timed && is_lopsided(problem, &kCosts == &kForward)) moves = 1 / 0.9;
  const double time = moves > 0 ? kLaunch + moves * time_to_move(call.bytes())
                                : time_in_general(problem, kCosts, call.bytes(), premises);
  return taking(time, {problem.q, problem.k},
                concat(problem.mask.causal ? " causal" : "", problem.mask.sparsity.block > 0 ? " sparse" : "",
                       is_present(problem.mask.bias) ? " biased" : "", problem.dropout.active() ? " dropout" : "",
                       is_present(problem.rotary) ? " rotary" : ""));
}

}  // namespace

void add_attention(Models& models) {
  models.add(attention<AttentionForward, kForward, &ShortShape::forward>);
  models.add(attention<AttentionBackward, kBackward, &ShortShape::backward>);
}

}  // namespace kinema::kernels::h100
