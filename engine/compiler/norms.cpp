// A layer norm takes the chain that makes its input, and its backward pass the chain that reads its result.
#include "engine/compiler/chains.h"
#include "engine/compiler/passes.h"
#include "engine/compiler/patterns.h"
#include "engine/core/policy.h"
#include "kernels/norm/chained.h"

namespace kinema::compiler {
namespace {

using Chain = kernels::PointwiseChain;

/// Moving a call changes how long tensors live, so the two lie within so many others.
constexpr int kReach = 24;

/// The call as a chain with a norm's sizes, if it is small enough for the registers that a norm leaves.
std::optional<Chain> short_chain(const Call& call, const Dims& sizes) {
  constexpr int kMostSteps = 6, kMostViews = 4;
  std::optional<Chain> chain = chain_of(call);
  const auto is_view = [](const kernels::Operand& input) { return bool{input.view}; };
  const bool fits = chain && chain->steps.size() <= kMostSteps &&
                    std::ranges::count_if(chain->inputs, is_view) <= kMostViews &&
                    chain->sizes.product() == sizes.product() && (chain->sums.empty() || chain->sizes == sizes) &&
                    reshape(*chain, sizes);
  return fits ? chain : std::nullopt;
}

/// Whether neither touches what the other writes.
bool are_apart(const Call& a, const Call& b) {
  const std::vector<Use> others = b.uses();
  return std::ranges::none_of(a.uses(), [&](const Use& use) {
    return std::ranges::any_of(others, [&](const Use& other) { return use.conflicts_with(other); });
  });
}

void take_chain_before(Program& program, int position) {
  const auto* norm = program[position].as<kernels::LayerNormForward>();
  const int source = norm != nullptr && !norm->residual ? program.last_writer(norm->x, position) : -1;
  if (source < 0 || program.calls_between(source, position, kReach) == kReach) return;
  const std::optional<Chain> chain = short_chain(program[source], norm->x.sizes);
  if (!chain || !chain->sums.empty()) return;
  const auto step =
      std::ranges::find_if(chain->steps, [&](const Chain::Step& each) { return coincide(each.out, norm->x); });
  kernels::ChainThenNorm both{*chain, static_cast<int>(step - chain->steps.begin()), *norm};
  both.norm.x = {};
  if (step != chain->steps.end() && are_apart(program[source], {both.norm, {}}))
    program.join(source, position, {both, program[position].origin});
}

bool take_chain_after(Program& program, int position, int reader) {
  const kernels::LayerNormBackward& norm = *program[position].as<kernels::LayerNormBackward>();
  const std::optional<Chain> chain = short_chain(program[reader], norm.ds.sizes);
  if (!chain) return false;
  kernels::NormBackwardThenChain both{norm, *chain};
  const auto take = [&](const View& result) {
    for (int i = 0; result && i < std::ssize(chain->inputs); ++i) {
      if (coincide(chain->inputs[i].view, result)) return both.chain.inputs[i] = {}, i;
    }
    return -1;
  };
  both.ds = take(norm.ds);
  both.dx = take(norm.dx);
  return (both.ds >= 0 || both.dx >= 0) && are_apart(program[position], {both.chain, {}}) &&
         program.join(position, reader, {both, program[position].origin});
}

}  // namespace

void chain_norms(Program& program) {
  if (has_cpu_policy(program.device())) return;  // where a chain is no faster for sharing a row with a norm
  for (int position = 0; position < program.size(); ++position) {
    take_chain_before(program, position);
    if (program[position].as<kernels::LayerNormBackward>() == nullptr) continue;
    for (int reader = position + 1, seen = 0; reader < program.size() && seen < kReach; ++reader) {
      if (program[reader] && (++seen, take_chain_after(program, position, reader))) break;
    }
  }
}

}  // namespace kinema::compiler
