#include "engine/ops/body.h"

#include "engine/autograd/record.h"
#include "engine/core/launch.h"
#include "kernels/body/body.h"
#include "kernels/body/polar.h"

namespace kinema {
namespace {

/// As kernels take it: dense f32, with the leading axes as one and the last `kept` as they are.
Tensor as_items(const Tensor& x, int kept) {
  Dims shape = x.shape().slice(x.rank() - kept, x.rank());
  shape.insert(0, -1);
  return x.detach().to(DType::f32).reshape(shape).contiguous();
}

Dims with_tail(const Dims& shape, int dropped, const Dims& tail) {
  Dims result = shape.slice(0, shape.size() - dropped);
  for (const int64_t size : tail) result.push_back(size);
  return result;
}

SkinWeights::Rows compress(const Tensor& matrix, Device device) {
  const std::vector<float> dense = matrix.to_vector<float>();
  std::vector<int32_t> starts{0}, columns;
  std::vector<float> values;
  for (int64_t row = 0, width = matrix.size(1); row < matrix.size(0); ++row) {
    for (int32_t column = 0; column < width; ++column) {
      if (dense[row * width + column] == 0) continue;
      columns.push_back(column);
      values.push_back(dense[row * width + column]);
    }
    starts.push_back(static_cast<int32_t>(values.size()));
  }
  require(!values.empty(), "the skinning weights are all zero");
  return {from_vector(starts, device), from_vector(columns, device), from_vector(values, device)};
}

kernels::SparseRows view_of(const SkinWeights::Rows& rows) { return {rows.starts, rows.columns, rows.values}; }

}  // namespace

Tensor rotation_from_6d(const Tensor& rows) {
  require(rows.rank() > 0 && rows.size(-1) == 6 && rows.numel() > 0, "rotation_from_6d: expected [..., 6], got ", rows);
  const Tensor in = as_items(rows, 1), out = empty(with_tail(rows.shape(), 1, {3, 3}), DType::f32, rows.device());
  launch(in.device(), kernels::RotationFrom6d{as_items(out, 2), in});
  return record("rotation_from_6d", out, {rows}, {in}, [](Backward& b) {
    const Tensor drows = empty_like(b.saved(0));
    launch(drows.device(), kernels::RotationFrom6dBackward{drows, as_items(b.upstream(), 2), b.saved(0)});
    b.give(0, drows.reshape(b.shape(0)));
  });
}

Tensor nearest_orthogonal(const Tensor& matrices, bool may_reflect) {
  require(matrices.rank() >= 2 && matrices.size(-1) == 3 && matrices.size(-2) == 3,
          "nearest_orthogonal: expected [..., 3, 3], got ", matrices);
  Tensor out = empty(matrices.shape(), DType::f32, matrices.device());
  const auto each = [](const Tensor& x) { return x.detach().to(DType::f32).reshape({-1, 3, 3}).contiguous(); };
  if (out.numel() > 0) launch(out.device(), kernels::NearestOrthogonal{each(out), each(matrices), may_reflect});
  return out;
}

JointTree::JointTree(const std::vector<int64_t>& list, Device device) {
  for (int64_t joint = 0; joint < std::ssize(list); ++joint) {
    require(list[joint] >= -1 && list[joint] < joint, "joint ", joint, " has the parent ", list[joint],
            ", but parents must come before their children");
  }
  parents = from_vector(std::vector<int32_t>(list.begin(), list.end()), device);
}

PosedChain kinematic_chain(const Tensor& rotations, const Tensor& rest, const JointTree& tree) {
  const int64_t count = tree.parents.numel();
  require(rest.rank() >= 2 && rest.numel() > 0 && rest.shape() == with_tail(rest.shape(), 2, {count, 3}) &&
              rotations.shape() == with_tail(rest.shape(), 0, {3}),
          "kinematic_chain: expected rotations [..., ", count, ", 3, 3] and rest positions [..., ", count, ", 3], got ",
          rotations, " and ", rest);
  const Device device = common_device("kinematic_chain", {rotations, rest, tree.parents});
  const Tensor turns = as_items(rotations, 3), pivots = as_items(rest, 2);
  Tensor outputs[]{empty(with_tail(rest.shape(), 0, {4}), DType::f32, device), empty(rest.shape(), DType::f32, device)};
  const Tensor transforms = as_items(outputs[0], 3);
  launch(device, kernels::KinematicChain{transforms, as_items(outputs[1], 2), turns, pivots, tree.parents});

  const Tensor inputs[]{rotations, rest};
  if (is_recorded(inputs) || current_observer() != nullptr) {
    record_outputs("kinematic_chain", outputs, inputs, {transforms, turns, pivots, tree.parents}, [](Backward& b) {
      const Tensor drotations = empty_like(b.saved(1)), drest = empty_like(b.saved(2));
      const Tensor dtransforms = b.upstream(0).defined() ? as_items(b.upstream(0), 3).clone() : zeros_like(b.saved(0));
      const Tensor djoints = b.upstream(1).defined() ? as_items(b.upstream(1), 2) : zeros_like(drest);
      launch(drest.device(), kernels::KinematicChainBackward{drotations, drest, dtransforms, djoints, b.saved(0),
                                                             b.saved(1), b.saved(2), b.saved(3)});
      b.give(0, drotations.reshape(b.shape(0)));
      b.give(1, drest.reshape(b.shape(1)));
    });
  }
  return {outputs[0], outputs[1]};
}

SkinWeights::SkinWeights(const Tensor& weights, Device device)
    : vertices(weights.size(0)),
      joints(weights.size(1)),
      by_vertex(compress(weights, device)),
      by_joint(compress(weights.transpose(0, 1), device)) {}

Tensor skin(const Tensor& points, const Tensor& transforms, const SkinWeights& weights) {
  require(points.rank() >= 2 && points.numel() > 0 &&
              points.shape() == with_tail(points.shape(), 2, {weights.vertices, 3}) &&
              transforms.shape() == with_tail(points.shape(), 2, {weights.joints, 3, 4}),
          "skin: expected points [..., ", weights.vertices, ", 3] and transforms [..., ", weights.joints,
          ", 3, 4], got ", points, " and ", transforms);
  const Device device = common_device("skin", {points, transforms, weights.by_vertex.values});
  const Tensor in = as_items(points, 2), moves = as_items(transforms, 3);
  const Tensor out = empty(points.shape(), DType::f32, device);
  launch(device, kernels::Skin{as_items(out, 2), in, moves, view_of(weights.by_vertex)});
  return record("skin", out, {points, transforms}, {in, moves}, [weights](Backward& b) {
    const Tensor dpoints = empty_like(b.saved(0)), dtransforms = empty_like(b.saved(1));
    launch(dpoints.device(), kernels::SkinBackward{dpoints, dtransforms, as_items(b.upstream(), 2), b.saved(0),
                                                   b.saved(1), view_of(weights.by_vertex), view_of(weights.by_joint)});
    b.give(0, dpoints.reshape(b.shape(0)));
    b.give(1, dtransforms.reshape(b.shape(1)));
  });
}

}  // namespace kinema
