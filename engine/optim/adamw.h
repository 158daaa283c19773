#pragma once

#include "engine/optim/optimizer.h"

namespace kinema::optim {

/// An Optimizer is AdamW unless its options name another method.
using AdamW = Optimizer;

}  // namespace kinema::optim
