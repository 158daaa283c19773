// A small call costs a GPU a launch and little else, so those that do not depend on each other share one.
#include <algorithm>
#include <deque>

#include "engine/compiler/chains.h"
#include "engine/compiler/passes.h"
#include "engine/core/policy.h"

namespace kinema::compiler {
namespace {

using kernels::ChainBatch;

/// One wave of an H100's threads.
constexpr int64_t kMostElements = 1 << 18;
/// A call tries so many of the latest batches.
constexpr size_t kOpenBatches = 12;

std::optional<ChainBatch> batch_of(const Call& call) {
  if (const auto* batch = call.as<ChainBatch>()) return *batch;
  const std::optional<kernels::PointwiseChain> chain = chain_of(call);
  const bool is_small = chain && chain->sums.empty() && chain->sizes.product() <= kMostElements &&
                        chain->sizes.size() <= kernels::PointwiseChain::kMostAxes;
  return is_small ? std::optional(ChainBatch{{*chain}}) : std::nullopt;
}

/// The batch at `position` and the call, unless they are too much for one launch or depend on each other.
std::optional<Call> enlarged(const Program& program, int position, const ChainBatch& call, std::span<const Use> uses) {
  const auto is_free = [&](const Use& use) { return program.is_clear(use, position - 1, position + 1); };
  if (!std::ranges::all_of(uses, is_free)) return std::nullopt;
  ChainBatch batch = *batch_of(program[position]);
  batch.chains.push_back(call.chains[0]);
  return batch.is_within_limits() ? std::optional(Call(std::move(batch), program[position].origin)) : std::nullopt;
}

}  // namespace

void batch_small_calls(Program& program) {
  if (has_cpu_policy(program.device())) return;
  std::deque<int> open;
  for (int position = 0; position < program.size(); ++position) {
    const std::optional<ChainBatch> call = batch_of(program[position]);
    if (!call) continue;
    const std::vector<Use> uses = program[position].uses();
    const auto takes_it = [&](int batch) {  // where it stands, or else here
      const bool can_meet = program.can_move(position, batch) || program.can_move(batch, position);
      std::optional<Call> both = can_meet ? enlarged(program, batch, *call, uses) : std::nullopt;
      return both && program.join(batch, position, std::move(*both));
    };
    const auto taker = std::ranges::find_if(open, takes_it);
    if (!program[position]) continue;
    if (taker != open.end()) open.erase(taker);
    open.push_back(position);
    if (open.size() > kOpenBatches) open.pop_front();
  }
}

}  // namespace kinema::compiler
