// A kernel of decode.h may start while those before it still run, unless they write what it fetches early.
#include <algorithm>

#include "engine/compiler/passes.h"
#include "kernels/decode/decode.h"

namespace kinema::compiler {
namespace {

struct Overlapping {
  kernels::Overlap* overlap = nullptr;
  std::vector<View> fetched_early;
};

template <class... Contracts>
Overlapping as_overlapping(const Call& call) {
  Overlapping found;
  const auto list = [&](auto* contract) {
    if (contract == nullptr) return;
    const auto note = [&](View& view, Access) { found.fetched_early.push_back(view); };
    kernels::OperandLister use(note);
    contract->early_operands(use);
    found.overlap = &contract->overlap;
  };
  (list(call.as<Contracts>()), ...);
  return found;
}

bool meet(const std::vector<View>& some, const std::vector<View>& others) {
  return std::ranges::any_of(some, [&](const View& view) {
    return std::ranges::any_of(others, [&](const View& other) { return overlap(view, other); });
  });
}

/// Each GEMM sends to the cache the weights of the next but one.
void send_weights_ahead(Program& program) {
  std::vector<int> gemms;
  for (int position = 0; position < program.size(); ++position) {
    if (program[position].as<kernels::SkinnyGemm>() != nullptr) gemms.push_back(position);
  }
  for (size_t i = 0; i + 2 < gemms.size(); ++i) {
    const View& weights = program[gemms[i + 2]].as<kernels::SkinnyGemm>()->layers[0].weights;
    if (!program.buffer(weights).is_given) continue;
    Call call = program.erase(gemms[i]);
    call.as<kernels::SkinnyGemm>()->ahead = weights;
    program.replace(gemms[i], std::move(call));
  }
}

}  // namespace

void overlap_launches(Program& program) {
  send_weights_ahead(program);
  kernels::Overlap* previous = nullptr;
  std::vector<View> written_by_previous, written_before;  // by calls that may be running when the next one starts
  for (int position = 0; position < program.size(); ++position) {
    const Call& call = program[position];
    if (!call) continue;
    const auto [overlap, early] =
        as_overlapping<kernels::SkinnyGemm, kernels::CachedAttention, kernels::DrawAndEmbed>(call);
    if (overlap != nullptr && previous != nullptr && !meet(early, written_by_previous)) {
      overlap->starts_early = true;
      previous->releases_late = meet(early, written_before);
      if (previous->releases_late) written_before.clear();
      written_before.insert(written_before.end(), written_by_previous.begin(), written_by_previous.end());
    } else {
      written_before.clear();
    }
    previous = overlap;
    written_by_previous.clear();
    for (const Use& use : overlap != nullptr ? call.uses() : std::vector<Use>()) {
      if (use.writes()) written_by_previous.push_back(use.view);
    }
  }
}

}  // namespace kinema::compiler
