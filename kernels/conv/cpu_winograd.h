// Winograd's minimal filtering, for 3x3 and 3x3x3 filters of stride 1: a quarter and an eighth of the multiplications.
//
// It works in f32 whatever the tensors' type. Its transforms magnify rounding errors too much for 16 bits, and at half
// of bf16's rate it is still the faster, unless the processor has matrix units.
#pragma once

#include "kernels/backend/backend.h"
#include "kernels/conv/conv.h"

namespace kinema::kernels::cpu::winograd {

/// Whether it can take a convolution of x into y, in any of the three directions, and is the faster way to.
/// The filter may be a part of a dense one.
bool suits(const View& x, const View& y, const View& filter, const ConvGeometry& geometry);

void run(const Context& context, const ConvForward& call);
void run(const Context& context, const ConvDataGradient& call);
void run(const Context& context, const ConvFilterGradient& call);

}  // namespace kinema::kernels::cpu::winograd
