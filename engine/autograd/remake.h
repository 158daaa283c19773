// Results that backward makes again, so that the tape need not keep them. Internal.
#pragma once

#include <functional>

#include "engine/autograd/record.h"

namespace kinema {

using RemakeFunction = std::function<Tensor(std::span<const Tensor> sources)>;

/// Says that a recorded op's output is `function(sources)`, to the bit and in layout, in one cheap pass. Later ops that
/// save the output then keep only that recipe. The sources are saved, so they should be what the tape holds anyway, or
/// can itself make again.
void offer_remake(const Tensor& output, std::initializer_list<Tensor> sources, RemakeFunction function);

/// Whether there is such an offer for it.
bool can_be_remade(const Tensor& tensor);

}  // namespace kinema
