#pragma once

#include "engine/core/tensor.h"

namespace kinema {

/// The squared Frechet distance between Gaussians fitted to two sets of features [n, width], with unbiased covariances,
/// in f64. On I3D's logits it is FVD.
double frechet_distance(const Tensor& a, const Tensor& b);

}  // namespace kinema
