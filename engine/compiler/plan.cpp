// `launch` hands each call to the Trace, with views whose addresses name a buffer and an offset. A contract's
// `operands` say what it reads and writes, which is all that the passes need to know of most kernels. They rewrite a
// Program, and a Plan runs the result. The bytes of the traced calls are the plan's key.
//
// To add a pass, declare it in passes.h, list it below, and give the random programs of tests/compiler a case that
// triggers it. They are run compiled and op by op on each back end, and must agree.
#include "engine/compiler/plan.h"

#include "engine/compiler/passes.h"
#include "kernels/jit/ahead.h"

namespace kinema::compiler {
namespace {

/// The calls' addresses are still the trace's, whose low bits are their offsets.
template <class... Contracts>
void compile_ahead(const Program& program, std::variant<const Contracts*...>) {
  kernels::CompileAhead ahead;
  const auto add = [&](const auto* contract) {
    if (contract != nullptr) ahead.calls.emplace_back(contract);
  };
  for (int position = 0; position < program.size(); ++position) (add(program[position].as<Contracts>()), ...);
  detail::Launch(program.device()).run(ahead);
}

}  // namespace

Plan::Plan(Program program, int64_t memory_budget) {
  for (auto pass : {remove_dead_calls, fold_constants, remove_dead_calls, remove_copies, remove_repeats,
                    specialise_few_rows, absorb_activations, absorb_into_norms, remove_dead_calls, absorb_into_products,
                    merge_products, form_chains, remove_dead_calls, chain_products, quantise_products, chain_norms}) {
    pass(program);
  }
  if (memory_budget > 0) fit_memory(program, memory_budget);
  batch_small_calls(program);
  overlap_launches(program);
  if (program.device().kind == Device::Kind::cuda) compile_ahead(program, kernels::CompileAhead::Call());
  buffers_ = program.buffers();
  for (int position = 0; position < program.size(); ++position) {
    if (!program[position]) continue;
    Entry& entry = entries_.emplace_back(Entry{program.erase(position)});
    entry.call.for_each_operand([&](const View& view, Access) { entry.operands.emplace_back(view.data); });
  }
  std::vector<bool> is_used_later(buffers_.size());
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
    for (const Address& operand : entry->operands) {
      if (!is_used_later[operand.buffer]) entry->last_uses.push_back(operand.buffer);
      is_used_later[operand.buffer] = true;
    }
  }
}

void Plan::run(Device device, std::vector<std::shared_ptr<Storage>> storages,
               std::span<const std::string> ranges) const {
  storages.resize(buffers_.size());
  std::optional<TraceRange> range;
  int current_range = -1;
  for (const auto& [call, operands, last_uses] : entries_) {
    if (std::exchange(current_range, call.origin.range) != call.origin.range) {
      range.reset();
      if (current_range >= 0) range.emplace(device, ranges[current_range]);
    }
    auto next = operands.begin();
    call.for_each_operand([&](View& view, Access) {
      const Address address = *next++;
      std::shared_ptr<Storage>& storage = storages[address.buffer];
      if (storage == nullptr) storage = std::make_shared<Storage>(device, buffers_[address.buffer].bytes);
      storage->allocate();
      // The meta device has no addresses, and a view without one would be absent.
      if (storage->data() != nullptr) view.data = static_cast<char*>(storage->data()) + address.offset;
    });
    call.run(device);
    for (int buffer : last_uses) storages[buffer].reset();
  }
}

std::string Plan::describe() const {
  std::string text;
  for (const auto& [call, operands, last_uses] : entries_) {
    std::string written, read;
    auto next = operands.begin();
    call.for_each_operand([&](const View& view, Access access) {
      const int buffer = next++->buffer;
      (access == Access::read ? read : written) +=
          concat(buffers_[buffer].is_temporary() ? " %" : " @", buffer, ':', view.dtype, view.sizes);
    });
    text += concat(call.name(), written, " <-", read, '\n');
  }
  return text;
}

std::shared_ptr<Plan> PlanCache::find(const std::string& key, const std::function<Program()>& trace) {
  constexpr size_t kMostKeyBytes = size_t{64} << 20;  // a function whose calls never repeat must not fill the memory
  if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
  if ((key_bytes_ += key.size()) > kMostKeyBytes) {
    plans_.clear();
    key_bytes_ = key.size();
  }
  longest_key_ = std::max(longest_key_, key.size());
  const auto plan = std::make_shared<Plan>(trace(), options_.memory_budget);
  if (options_.show_plan) options_.show_plan(plan->describe());
  return plans_[key] = plan;
}

}  // namespace kinema::compiler
