// Fitting a budget. Where memory peaks, a tensor that lies idle is dropped, and its call is run again before its next
// use. That goes on, with the most bytes for the least time first, until the peak fits or nothing more can go.
#include <algorithm>
#include <numeric>

#include "engine/compiler/passes.h"

namespace kinema::compiler {
namespace {

struct Peak {
  int position;
  int64_t bytes;
};

/// Of the buffers that the program itself allocates.
Peak peak_of(const Program& program) {
  std::vector<int64_t> held(program.size() + 1);
  for (int number = 0; number < std::ssize(program.buffers()); ++number) {
    const Buffer& buffer = program.buffers()[number];
    const auto mentions = program.mentions(number);
    if (buffer.is_given || mentions.empty()) continue;
    held[mentions.front().position] += buffer.bytes;
    if (!buffer.is_kept) held[mentions.back().position + 1] -= buffer.bytes;
  }
  std::partial_sum(held.begin(), held.end(), held.begin());
  const auto top = std::ranges::max_element(held);
  return {static_cast<int>(top - held.begin()), *top};
}

struct Candidate {
  View view;
  int source, next_use;
  /// Products come last, since what is made from a dropped tensor can no longer be dropped itself.
  std::pair<bool, double> merit;
};

/// Only if what its call reads is still at hand then, so that nothing else has to live longer.
std::optional<Candidate> candidate(const Program& program, int buffer, int peak) {
  const auto mentions = program.mentions(buffer);
  const auto next = std::ranges::lower_bound(mentions, peak, {}, &Program::Mention::position);
  if (next == mentions.begin() || next == mentions.end() || next->position == peak) return std::nullopt;
  const Program::Mention& made = mentions.front();
  if (made.access != Access::write || !program.is_whole_temporary(made.view) ||
      std::ranges::any_of(mentions.subspan(1), &Use::writes)) {
    return std::nullopt;
  }
  const auto can_repeat = [&](const Use& use) {
    if (use.writes()) return use.access == Access::write;
    const bool lasts = program.buffer(use.view).is_kept || program.mentions(use.view).back().position >= next->position;
    return lasts && program.is_clear(use, made.position - 1, next->position);
  };
  const Call& call = program[made.position];
  if (!std::ranges::all_of(call.uses(), can_repeat)) return std::nullopt;
  const Span cost = call.span();
  const double bytes_a_second = static_cast<double>(made.view.bytes()) / cost.on_h100.seconds;
  return Candidate{made.view, made.position, next->position, {cost.flops == 0, bytes_a_second}};
}

void remake(Program& program, const Candidate& chosen) {
  Call again = program[chosen.source].clone();
  again.origin.range = program[chosen.next_use].origin.range;
  int twin = -1;
  again.for_each_operand([&](View& view, Access access) {
    if (access == Access::read) return;
    const bool is_chosen = buffer_of(view) == buffer_of(chosen.view);
    view.data = program.temporary(DType::u8, {extent_of(view)}).data;
    if (is_chosen) twin = buffer_of(view);
  });
  program.change_views(
      chosen.view, [&](View& view) { view.data = Address(twin, offset_of(view)).pointer(); }, chosen.next_use);
  std::vector<Call> calls;
  calls.push_back(std::move(again));
  program.insert(chosen.next_use, std::move(calls));
}

}  // namespace

void fit_memory(Program& program, int64_t budget) {
  const auto originals = std::ssize(program.buffers());  // what is made again is made only once more
  for (Peak peak = peak_of(program); peak.bytes > budget; peak = peak_of(program)) {
    std::optional<Candidate> best;
    for (int buffer = 0; buffer < originals; ++buffer) {
      if (program.buffers()[buffer].bytes < peak.bytes / 4096) continue;  // not worth a launch
      const std::optional<Candidate> each = candidate(program, buffer, peak.position);
      if (each && (!best || each->merit > best->merit)) best = each;
    }
    if (!best) break;
    remake(program, *best);
  }
  remove_dead_calls(program);
}

}  // namespace kinema::compiler
