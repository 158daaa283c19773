// The arithmetic of snake, which both devices share, and its CUDA kernel.
#pragma once

#include <kinema/kernels.h>

#include <cmath>

/// With an `upstream` gradient, `out` gets the gradient of `x`. Without, it gets the function's value.
struct SnakeCall {
  float* out;
  const float *x, *upstream;
  float frequency;
  int64_t count;

  KINEMA_HOST_DEVICE void run(int64_t i) const {
    const float angle = frequency * x[i];
    out[i] = upstream != nullptr ? upstream[i] * (1 + sinf(2 * angle)) : x[i] + sinf(angle) * sinf(angle) / frequency;
  }
};

void snake_on_cuda(const SnakeCall& call, void* stream);
