// The norms with all of PyTorch's arguments.
#pragma once

#include "engine/ops/group_norm.h"
#include "engine/ops/norm.h"

namespace kinema {

/// Either may be left out.
struct NormAffine {
  Tensor gain, bias;
};

/// Over the last axes, which have the shape `row`, as the gain and the bias do. Unless it `centres`, it is an RMS norm.
Tensor general_layer_norm(const Tensor& x, const Dims& row, const NormAffine& affine, double epsilon,
                          bool centres = true);

Tensor general_group_norm(const Tensor& x, const NormAffine& affine, const GroupNormOptions& options);

BatchNormResult general_batch_norm(const Tensor& x, const NormAffine& affine, const BatchNormOptions& options);

/// What a batch norm keeps for evaluation. The variance is the unbiased one.
struct RunningMoments {
  Tensor mean, variance;
};

/// Moved by `momentum` toward those of a batch, over the ranks of the current GroupScope. One that is left out stays
/// so.
RunningMoments moved_toward(const RunningMoments& running, const BatchNormResult& batch, double momentum);

}  // namespace kinema
