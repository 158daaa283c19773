// The calls that have specialised kernels. Each function does nothing, and says so, if a general kernel should serve.
#pragma once

#include "kernels/backend/backend.h"

namespace kinema::kernels {

struct ApplyDropout;
struct BatchNormBackward;
struct BatchNormForward;
struct BatchNormSums;
struct ChainThenNorm;
struct ChannelMoments;
struct Depthwise;
struct DepthwiseFilterGradient;
struct GatedBackward;
struct GroupNormForward;
struct LayerNormBackward;
struct LayerNormForward;
struct MaxPoolBackward;
struct MaxPoolForward;
struct NormBackwardThenChain;
struct Pointwise;
struct PointwiseChain;
struct Reduce;
struct Regroup;

namespace cuda::jit {

bool run(const Context& context, const ApplyDropout& call);
bool run(const Context& context, const BatchNormBackward& call);
bool run(const Context& context, const BatchNormForward& call);
bool run(const Context& context, const BatchNormSums& call);
bool run(const Context& context, const ChainThenNorm& call);
bool run(const Context& context, const ChannelMoments& call);
bool run(const Context& context, const Depthwise& call);
bool run(const Context& context, const DepthwiseFilterGradient& call);
bool run(const Context& context, const GatedBackward& call);
/// `means` and `scales`, [samples, channels], are those of each channel's group, the second times its gain.
bool run(const Context& context, const GroupNormForward& call, const float* means, const float* scales);
bool run(const Context& context, const LayerNormBackward& call);
bool run(const Context& context, const LayerNormForward& call);
bool run(const Context& context, const MaxPoolBackward& call);
bool run(const Context& context, const MaxPoolForward& call);
bool run(const Context& context, const NormBackwardThenChain& call);
bool run(const Context& context, const Pointwise& call);
bool run(const Context& context, const PointwiseChain& call);
/// For sums.
bool run(const Context& context, const Reduce& call);
bool run(const Context& context, const Regroup& call);

}  // namespace cuda::jit
}  // namespace kinema::kernels
