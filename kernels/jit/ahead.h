// Compiling the kernels of many calls side by side, so that the calls need not wait for them one by one.
#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "kernels/conv/depthwise.h"
#include "kernels/gemm/chained.h"
#include "kernels/norm/chained.h"
#include "kernels/norm/group_norm.h"
#include "kernels/random/random.h"
#include "kernels/reduce/reduce.h"
#include "kernels/resample/shuffle.h"

namespace kinema::kernels {

/// Runs nothing, so the calls' addresses need only be aligned as they will be. Only a GPU has it.
struct CompileAhead {
  static constexpr std::string_view kName = "compile_ahead";

  template <class... Calls>
  using AnyOf = std::variant<const Calls*...>;
  using Call = AnyOf<ApplyDropout, BatchNormBackward, BatchNormForward, BatchNormSums, ChainedGemm, ChainThenNorm,
                     ChannelMoments, Depthwise, GatedBackward, GroupNormForward, LayerNormBackward, LayerNormForward,
                     NormBackwardThenChain, Pointwise, PointwiseChain, Reduce, Regroup>;

  std::vector<Call> calls;
};

}  // namespace kinema::kernels
