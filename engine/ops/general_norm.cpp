#include "engine/ops/general_norm.h"

#include "engine/dist/communicator.h"
#include "engine/ops/pointwise.h"

namespace kinema {
namespace {

/// Flat, with the neutral ones for those that are left out.
NormAffine completed(const NormAffine& affine, const Tensor& x, const Dims& shape) {
  const auto flat = [&](const Tensor& given, double neutral) {
    if (!given.defined()) return full({shape.product()}, neutral, DType::f32, x.device());
    require(given.shape() == shape, "a norm of ", x, " needs a weight and a bias of ", shape, ", got ", given);
    return given.flatten();
  };
  return {flat(affine.gain, 1), flat(affine.bias, 0)};
}

}  // namespace

Tensor general_layer_norm(const Tensor& x, const Dims& row, const NormAffine& affine, double epsilon, bool centres) {
  require(!row.empty() && row.size() <= x.rank() && x.shape().slice(x.rank() - row.size(), x.rank()) == row,
          "normalized_shape ", row, " is not the end of ", x);
  const auto [gain, bias] = completed(affine, x, row);
  const Tensor rows = x.flatten(-row.size());
  return (centres ? layer_norm(rows, gain, bias, {epsilon}) : rms_norm(rows, gain, bias, {epsilon})).reshape(x.shape());
}

Tensor general_group_norm(const Tensor& x, const NormAffine& affine, const GroupNormOptions& options) {
  const auto [gain, bias] = completed(affine, x, {x.size(1)});
  return group_norm(x, gain, bias, options);
}

BatchNormResult general_batch_norm(const Tensor& x, const NormAffine& affine, const BatchNormOptions& options) {
  const auto [gain, bias] = completed(affine, x, {x.size(1)});
  return batch_norm(x, gain, bias, options);
}

RunningMoments moved_toward(const RunningMoments& running, const BatchNormResult& batch, double momentum) {
  const auto moved = [&](const Tensor& from, const Tensor& to) {
    if (!from.defined()) return from;
    require(from.shape() == to.shape(), "batch_norm: expected one running number a channel of ", batch.y, ", got ",
            from);
    return lerp(from, to, momentum);
  };
  const double count =
      static_cast<double>(batch.y.numel() * dist::current_group().size()) / static_cast<double>(batch.y.size(1));
  return {moved(running.mean, batch.mean), moved(running.variance, batch.variance * (count / (count - 1)))};
}

}  // namespace kinema
