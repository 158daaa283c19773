// Several pointwise calls in one pass, with the column sums of their results. Memory-bound. The step compiler makes it.
#pragma once

#include <string>
#include <vector>

#include "kernels/common/philox.h"
#include "kernels/pointwise/pointwise.h"

namespace kinema::kernels {

/// For each element, runs the steps in order, in f32. Each rounds its result as a call of its own would have.
///
/// Values are numbered: input i is value i, and step i's result is value kMostInputs + i. Views have `sizes`, and any
/// strides and types. A step's `out` overlaps no other view, except inputs with the same elements that no later step
/// reads.
struct PointwiseChain {
  static constexpr std::string_view kName = "chain";
  static constexpr int kMostInputs = 16, kMostSteps = 24, kMostDropouts = 2, kMostSums = 2, kMostAxes = 4;
  static constexpr int64_t kMostElements = INT32_MAX;  ///< also between the ends of a view
  static constexpr int kMostValues = kMostInputs + kMostSteps;

  struct Step {
    /// In place of a function: drops out the first argument, with the element's row-major position as its number.
    static constexpr int kDropout = -1;

    int function;                  ///< position in fn::Functions
    std::array<int, 3> arguments;  ///< those that the function does not take repeat the first
    DType dtype;                   ///< f32, bf16, f16 or bool
    View out;                      ///< of that type; optional
    Dropout dropout;
  };

  /// Of a value over the middle axis. With any of these, `sizes` is [groups, rows, width].
  struct Sum {
    int value;
    View out;  ///< floats, [groups, width]; it overlaps no other view
    bool accumulate;
  };

  Dims sizes;
  std::vector<Operand> inputs;
  std::vector<Step> steps;
  std::vector<Sum> sums;
  std::string ops;  ///< the names of the user's ops

  std::string_view label() const { return ops; }

  void operands(auto& use) {
    for (Step& step : steps) use.writes(step.out).reads(step.dropout);
    for (Sum& sum : sums) use.adds_or_writes(sum.accumulate, sum.out);
    for (Operand& input : inputs) use.reads(input.view);
  }
  int64_t bytes() const {
    int64_t total = 0;
    for (const Operand& input : inputs) total += input.view.bytes();
    for (const Step& step : steps) total += step.out.bytes();
    for (const Sum& sum : sums) total += sum.out.bytes();
    return total;
  }
};

/// Small chains without sums, none of which touches what another writes, in one launch. Only a GPU has it.
struct ChainBatch {
  static constexpr std::string_view kName = "small_calls";
  static constexpr size_t kMostChains = 16, kMostInputs = 32, kMostSteps = 32;

  std::vector<PointwiseChain> chains;

  bool is_within_limits() const {
    size_t inputs = 0, steps = 0, dropouts = 0;
    for (const PointwiseChain& chain : chains) {
      inputs += chain.inputs.size();
      steps += chain.steps.size();
      for (const PointwiseChain::Step& step : chain.steps) dropouts += step.dropout.active() ? 1 : 0;
    }
    return chains.size() <= kMostChains && inputs <= kMostInputs && steps <= kMostSteps &&
           dropouts <= PointwiseChain::kMostDropouts;
  }

  std::string label() const {
    std::string names;
    for (const PointwiseChain& chain : chains) {
      if (("," + names).find("," + chain.ops + ",") == std::string::npos) names += chain.ops + ",";
    }
    return names.substr(0, names.size() - 1);
  }
  void operands(auto& use) {
    for (PointwiseChain& chain : chains) chain.operands(use);
  }
  int64_t bytes() const {
    int64_t total = 0;
    for (const PointwiseChain& chain : chains) total += chain.bytes();
    return total;
  }
};

}  // namespace kinema::kernels
