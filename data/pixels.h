// Pixels travel to a GPU as bytes, a quarter of their size as floats, whenever that loses nothing.
#pragma once

#include <functional>

#include "engine/core/state_dict.h"

namespace kinema::data {

/// A table for `Dataset::pixel_levels`.
Tensor tabulate_levels(const std::function<float(int level, int colour)>& value);

/// Each tensor that `levels` names becomes u8, with its table beside it, if all its values are in that table. They are
/// not after a resize that does not round. It launches no kernel.
StateDict pack_pixels(StateDict batch, const StateDict& levels);

/// The inverse, on the batch's device.
StateDict unpack_pixels(const StateDict& batch);

}  // namespace kinema::data
