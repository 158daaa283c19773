#pragma once

#include <kinema/engine.h>

/// x + sin^2(frequency x) / frequency, in f32: an activation for periodic signals.
kinema::Tensor snake(const kinema::Tensor& x, float frequency);
