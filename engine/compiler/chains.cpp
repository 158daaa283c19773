// Joining pointwise calls. Each is a chain of one step, and two chains over the same elements join if either can move
// to the other.
#include "engine/compiler/chains.h"

#include <set>
#include <sstream>

#include "engine/compiler/epilogues.h"
#include "engine/compiler/passes.h"
#include "engine/compiler/patterns.h"
#include "engine/core/policy.h"
#include "kernels/random/random.h"
#include "kernels/reduce/reduce.h"

namespace kinema::compiler {
namespace {

using Chain = kernels::PointwiseChain;
using kernels::Operand;

constexpr int kFirstStep = Chain::kMostInputs;
/// A GPU's thread holds a pack of each in registers.
constexpr int kMostViews = 8;
/// Moving a call changes how long tensors live, so one with more elements than this moves past at most kReach others.
constexpr int64_t kFewElements = 1 << 16;
constexpr int kReach = 24;
constexpr int64_t kCachedElements = 1 << 18;

std::optional<Chain> as_chain(const kernels::Pointwise& map) {
  if (map.compute != DType::f32 || (!holds_floats(map.out) && map.out.dtype != DType::boolean)) return std::nullopt;
  Chain chain{.sizes = map.out.sizes, .ops = std::string(map.op)};
  chain.steps.push_back({.function = map.function, .arguments = {}, .dtype = map.out.dtype, .out = map.out});
  for (int i = 0; i < fn::arity_of(fn::Functions(), map.function); ++i) {
    chain.inputs.push_back(map.inputs[i]);
    chain.steps[0].arguments[i] = i;
    // A transposition has a kernel of its own.
    const View& view = map.inputs[i].view;
    if (view && view.numel() > kFewElements && view.stride(-1) > 1 && std::ranges::count(view.strides, 1) > 0)
      return std::nullopt;
  }
  return chain;
}

Chain as_chain(const kernels::ApplyDropout& call) {
  Chain chain{.sizes = call.out.sizes, .inputs = {{call.x}}, .ops = "dropout"};
  chain.steps.push_back({.function = Chain::Step::kDropout, .arguments = {}, .dropout = call.dropout});
  if (call.addend) {
    chain.inputs.push_back({call.addend});
    chain.steps.push_back({.function = number_of<fn::Add>(), .arguments = {1, kFirstStep, 1}});
  }
  chain.steps.back().dtype = call.out.dtype;
  chain.steps.back().out = call.out;
  return chain;
}

std::optional<Chain> as_chain(const kernels::Reduce& call) {
  const bool is_plain = call.kind == kernels::Reduction::sum && call.scale == 1;
  if (!is_plain || !holds_floats(call.in) || !holds_floats(call.out) || call.in.size(1) < 16 ||
      call.in.size(2) % 8 != 0)
    return std::nullopt;
  return Chain{.sizes = call.in.sizes, .inputs = {{call.in}}, .sums = {{0, call.out, call.accumulate}}, .ops = "sum"};
}

/// The fewest axes into which those of both split, if there are such.
std::optional<Dims> common_sizes(const Chain& a, const Chain& b) {
  if (a.sizes.product() != b.sizes.product()) return std::nullopt;
  if (!a.sums.empty() && !b.sums.empty() && a.sizes != b.sizes) return std::nullopt;
  if (!a.sums.empty() || !b.sums.empty()) return (a.sums.empty() ? b : a).sizes;
  std::set<int64_t> steps{1};
  for (const Dims& sizes : {a.sizes, b.sizes}) {
    for (int axis = 0; axis < sizes.size(); ++axis) steps.insert(sizes.slice(axis, sizes.size()).product());
  }
  Dims sizes;
  for (auto inner = steps.begin(), outer = std::next(inner); outer != steps.end(); inner = outer++) {
    if (*outer % *inner != 0 || sizes.size() == Chain::kMostAxes) return std::nullopt;
    sizes.insert(0, *outer / *inner);
  }
  return sizes.empty() ? Dims{1} : sizes;
}

/// Whether the second depends on the first only element by element, and on none of its sums.
bool depend_by_element(Chain& first, Chain& second) {
  const auto uses_of = [](Chain& chain) {
    std::vector<Use> uses;
    kernels::for_each_operand(chain, [&](const View& view, Access access) { uses.push_back({view, access}); });
    return uses;
  };
  const auto is_summed = [](const Chain& chain, const View& view) {
    return std::ranges::any_of(chain.sums, [&](const Chain::Sum& sum) { return overlap(sum.out, view); });
  };
  const std::vector<Use> later_uses = uses_of(second);
  return std::ranges::all_of(uses_of(first), [&](const Use& earlier) {
    return std::ranges::all_of(later_uses, [&](const Use& later) {
      if (!earlier.conflicts_with(later)) return true;
      return coincide(earlier.view, later.view) && !is_summed(first, later.view) && !is_summed(second, earlier.view);
    });
  });
}

/// The value that `input` is at the end of `chain`, which gets it as an input if it is new.
int value_of(Chain& chain, const Operand& input) {
  for (int i = 0; input.view && i < std::ssize(chain.steps); ++i) {
    if (coincide(chain.steps[i].out, input.view)) return kFirstStep + i;
  }
  const auto found = std::ranges::find_if(chain.inputs, [&](const Operand& known) {
    return coincide(known.view, input.view) &&
           std::bit_cast<uint64_t>(known.value) == std::bit_cast<uint64_t>(input.value);
  });
  const auto value = static_cast<int>(found - chain.inputs.begin());
  if (found == chain.inputs.end()) chain.inputs.push_back(input);
  return value;
}

bool is_within_limits(const Chain& chain) {
  const auto is_dropout = [](const Chain::Step& step) { return step.function == Chain::Step::kDropout; };
  const auto is_view = [](const Operand& input) { return bool{input.view}; };
  return chain.inputs.size() <= Chain::kMostInputs && chain.steps.size() <= Chain::kMostSteps &&
         chain.sums.size() <= Chain::kMostSums &&
         std::ranges::count_if(chain.steps, is_dropout) <= Chain::kMostDropouts &&
         std::ranges::count_if(chain.inputs, is_view) <= kMostViews;
}

/// Each name once.
std::string joined_names(std::string names, const std::string& more) {
  std::istringstream parts(more);
  for (std::string name; std::getline(parts, name, '+');) {
    if (concat('+', names, '+').find(concat('+', name, '+')) == std::string::npos) names += '+' + name;
  }
  return names;
}

std::optional<Chain> joined(Chain first, Chain second) {
  const std::optional<Dims> sizes = common_sizes(first, second);
  if (!sizes || !reshape(first, *sizes) || !reshape(second, *sizes) || !depend_by_element(first, second))
    return std::nullopt;

  std::array<int, Chain::kMostValues> values{};  // the second's, in the whole
  for (size_t i = 0; i < second.inputs.size(); ++i) values[i] = value_of(first, second.inputs[i]);
  for (size_t i = 0; i < second.steps.size(); ++i) {
    Chain::Step step = second.steps[i];
    for (int& argument : step.arguments) argument = values[argument];
    for (Chain::Step& earlier : first.steps) {
      if (coincide(earlier.out, step.out)) earlier.out = {};
    }
    values[kFirstStep + i] = kFirstStep + static_cast<int>(first.steps.size());
    first.steps.push_back(step);
  }
  for (const Chain::Sum& sum : second.sums) first.sums.push_back({values[sum.value], sum.out, sum.accumulate});
  first.ops = joined_names(first.ops, second.ops);
  return is_within_limits(first) ? std::optional(std::move(first)) : std::nullopt;
}

/// The calls that last used the memory that the one at `position` reads in full, nearest first.
std::set<int, std::greater<>> neighbours(const Program& program, int position, const Chain& chain) {
  constexpr int kLookBack = 4;
  std::set<int, std::greater<>> found;
  for (const Operand& input : chain.inputs) {
    if (!input.view || input.view.bytes() < chain.sizes.product() * size_of(input.view.dtype)) continue;
    int seen = 0;
    const auto mentions = program.mentions(input.view);
    for (auto mention = mentions.rbegin(); mention != mentions.rend(); ++mention) {
      if (mention->position >= position || !overlap(mention->view, input.view)) continue;
      found.insert(mention->position);
      if (mention->writes() || ++seen == kLookBack) break;
    }
  }
  return found;
}

/// Joins the call at `position` to an earlier one. Returns where the two then are, or -1.
int join_backwards(Program& program, int position) {
  const std::optional<Chain> chain = chain_of(program[position]);
  if (!chain) return -1;
  // What a CPU's cache holds anyway is summed faster by the reduction's own kernel.
  const bool is_cached = chain->sizes.product() <= kCachedElements && has_cpu_policy(program.device());
  if (chain->steps.empty() && is_cached && !fuses_everywhere()) return -1;
  for (int earlier : neighbours(program, position, *chain)) {
    const std::optional<Chain> other = chain_of(program[earlier]);
    if (!other) continue;
    const bool is_near =
        chain->sizes.product() <= kFewElements || program.calls_between(earlier, position, kReach) < kReach;
    std::optional<Chain> both = is_near || chain->steps.empty() ? joined(*other, *chain) : std::nullopt;
    if (!both) continue;
    const bool can_meet = is_near || program.can_move(position, earlier);
    if (can_meet && program.join(earlier, position, {std::move(*both), program[position].origin}))
      return program[earlier] ? earlier : position;
  }
  return -1;
}

}  // namespace

std::optional<Chain> chain_of(const Call& call) {
  if (const auto* chain = call.as<Chain>()) return *chain;
  const auto is_vast = [](const Use& use) {
    return std::max(use.view.numel(), extent_of(use.view) / size_of(use.view.dtype)) > Chain::kMostElements;
  };
  if (!call || std::ranges::any_of(call.uses(), is_vast)) return std::nullopt;
  if (const auto* map = call.as<kernels::Pointwise>()) return as_chain(*map);
  if (const auto* dropout = call.as<kernels::ApplyDropout>()) return as_chain(*dropout);
  if (const auto* reduce = call.as<kernels::Reduce>()) return as_chain(*reduce);
  return std::nullopt;
}

bool reshape(Chain& chain, const Dims& sizes) {
  chain.sizes = sizes;
  const auto fits = [&](View& view) {
    const std::optional<View> result = view ? reshaped(view, sizes) : view;
    return result && (view = *result, true);
  };
  return std::ranges::all_of(chain.inputs, fits, &Operand::view) &&
         std::ranges::all_of(chain.steps, fits, &Chain::Step::out);
}

void form_chains(Program& program) {
  for (int position = 0; position < program.size(); ++position) {
    for (int place = position; place >= 0;) place = join_backwards(program, place);
  }
}

}  // namespace kinema::compiler
