#include "models/geometry/mesh.h"

#include <unordered_map>

#include "engine/core/precision.h"
#include "engine/ops/ops.h"
#include "models/geometry/tensors.h"

namespace kinema::geometry {
namespace {

constexpr int64_t kSmplxJoints = 55, kFirstFinger = 25, kFewPoints = 64;

Skeleton skeleton_through(const Tensor& joints) {
  const std::vector<Vec3> places = unpack<Vec3>(joints);
  Skeleton skeleton{{kBodyParents.begin(), kBodyParents.end()}};
  for (int j = 0; j < kBodyJoints; ++j)
    skeleton.offsets.push_back(j == 0 ? places[0] : places[j] - places[kBodyParents[j]]);
  return skeleton;
}

Tensor identity(Device device) { return pack(std::vector{kIdentity}, {3, 3}).to(device); }

}  // namespace

BodyArrays::BodyArrays(const StateDict& arrays, const std::string& source) {
  const auto array = [&](const std::string& name, const Dims& shape) {
    const Tensor found = arrays.find(name);
    require(found.defined(), source, " is not a body model: it lacks ", name);
    bool fits = found.rank() == shape.size();
    for (int axis = 0; fits && axis < shape.size(); ++axis) fits = shape[axis] < 0 || found.size(axis) == shape[axis];
    require(fits, source, ": ", name, " is ", found.shape(), ", expected ", shape, ", where -1 is any size");
    return found;
  };
  parents = array("parents", {-1}).to_vector<int64_t>();
  const int64_t joints = std::ssize(parents);
  require(joints >= kBodyJoints && std::equal(kBodyParents.begin() + 1, kBodyParents.end(), parents.begin() + 1),
          source, " does not have the skeleton of SMPL or SMPL-X");
  parents[0] = -1;

  mean = array("v_template", {-1, 3}).to(DType::f32);
  const Tensor shapes = array("shapedirs", {vertices(), 3, -1});
  require(shapes.size(2) >= kSmplxBetas, source, " has ", shapes.size(2), " shape directions, fewer than ",
          kSmplxBetas);
  shape_directions = shapes.narrow(2, 0, kSmplxBetas).to(DType::f32).contiguous();
  pose_directions = array("posedirs", {vertices(), 3, 9 * (joints - 1)});
  weights = array("weights", {vertices(), joints});

  const PrecisionScope exact(Precision::fp32);
  const Tensor regressor = array("J_regressor", {joints, vertices()}).to(DType::f32);
  joint_mean = matmul(regressor, mean);
  joint_directions = matmul(regressor, shape_directions.flatten(1)).reshape({joints, 3, kSmplxBetas});
  skeletons = {source, skeleton_through(joint_mean)};
  for (int64_t i = 0; i < kSmplxBetas; ++i)
    skeletons.directions.push_back(skeleton_through(joint_directions.select(2, i)));

  idle_pose = zeros({joints, 3});
  if (joints == kSmplxJoints) {
    const Tensor hands = cat({array("hands_meanl", {45}), array("hands_meanr", {45})}, 0);
    idle_pose.narrow(0, kFirstFinger, kSmplxJoints - kFirstFinger).copy_(hands.reshape({-1, 3}));
  }
}

Tensor rotation_from_axis_angle(const Tensor& vectors) {
  const Tensor v = vectors.to(DType::f32), angle = clamp(sqrt(sum_of_squares(v, {-1}, true)), 1e-10, INFINITY);
  return quaternions_to_matrices(cat({cos(angle / 2), v * (sin(angle / 2) / angle)}, -1));
}

Mesh::Mesh(const BodyArrays& arrays, const std::vector<int64_t>& vertices, Device device, int64_t moving)
    : moving_(moving),
      joint_mean_(arrays.joint_mean.flatten().to(device)),
      joint_directions_(arrays.joint_directions.flatten(0, 1).to(device)),
      identity_(identity(device)),
      tree_(arrays.parents, device) {
  for (const int64_t vertex : vertices) {
    require(vertex >= 0 && vertex < arrays.vertices(), "vertex ", vertex, " is asked for, but ", arrays.skeletons.name,
            " has ", arrays.vertices(), "; the regressors belong to another body model");
  }
  const PrecisionScope exact(Precision::fp32);
  const auto chosen = [&](const Tensor& all) { return index_select(all, 0, from_vector(vertices)).to(DType::f32); };
  const Tensor poses = chosen(arrays.pose_directions).flatten(0, 1);
  const int64_t idle = std::ssize(arrays.parents) - moving, varying = 9 * (moving - 1);
  Tensor mean = chosen(arrays.mean).flatten();
  if (idle > 0) {
    const Tensor rotations = rotation_from_axis_angle(arrays.idle_pose.narrow(0, moving, idle));
    mean = mean + matmul(poses.narrow(1, varying, 9 * idle), (rotations - identity({})).flatten());
    idle_rotations_ = rotations.to(device);
  }
  mean_ = mean.to(device);
  // The zero column makes the product's inner size a multiple of 8.
  const Tensor shapes = chosen(arrays.shape_directions).flatten(0, 1);
  directions_ = cat({shapes, poses.narrow(1, 0, varying), zeros({shapes.size(0), 1})}, 1).contiguous().to(device);
  weights_ = {chosen(arrays.weights), device};
}

PosedChain Mesh::pose(const Tensor& rotations, const Tensor& betas) const {
  const Tensor rest = linear(betas, joint_directions_, {joint_mean_}).unflatten(-1, {joint_mean_.size(0) / 3, 3});
  if (!idle_rotations_.defined()) return kinematic_chain(rotations, rest, tree_);
  const Tensor idle = idle_rotations_.expand(rotations.shape().with(-3, idle_rotations_.size(0)));
  return kinematic_chain(cat({rotations, idle}, -3), rest, tree_);
}

Tensor Mesh::joints(const Tensor& rotations, const Tensor& betas) const {
  const PrecisionScope exact(Precision::fp32);
  return pose(rotations, betas).joints.narrow(-2, 0, moving_);
}

PosedBody Mesh::operator()(const Tensor& rotations, const Tensor& betas) const {
  const PrecisionScope exact(Precision::fp32);
  const PosedChain chain = pose(rotations, betas);
  const Tensor bends = (rotations.narrow(-3, 1, moving_ - 1) - identity_).flatten(-3);
  const Tensor padding = zeros(betas.shape().with(-1, 1), DType::f32, betas.device());
  const Tensor shaped = linear(cat({betas, bends, padding}, -1), directions_, {mean_});
  return {chain.joints.narrow(-2, 0, moving_),
          skin(shaped.unflatten(-1, {weights_.vertices, 3}), chain.transforms, weights_)};
}

Regressor::Regressor(const SparseMatrix& matrix, std::vector<int64_t>& computed, Device device) {
  std::unordered_map<int64_t, int64_t> places;
  for (int64_t i = 0; i < std::ssize(computed); ++i) places.emplace(computed[i], i);
  std::vector<std::vector<SparseMatrix::Entry>> rows(matrix.rows);
  int64_t widest = 1;
  for (const auto& [row, column, value] : matrix.entries) {
    if (places.emplace(column, std::ssize(computed)).second) computed.push_back(column);
    rows[row].push_back({row, places[column], value});
    widest = std::max(widest, std::ssize(rows[row]));
  }

  SparseMatrix by_coordinate{3 * matrix.rows, 3 * std::ssize(computed)};
  std::vector<int64_t> picks(matrix.rows * widest);
  std::vector<float> shares(picks.size());
  for (const std::vector<SparseMatrix::Entry>& entries : rows) {
    for (int64_t i = 0; const auto& [row, column, value] : entries) {
      for (int axis = 0; axis < 3; ++axis) by_coordinate.entries.push_back({3 * row + axis, 3 * column + axis, value});
      picks[row * widest + i] = column;
      shares[row * widest + i++] = static_cast<float>(value);
    }
  }
  if (matrix.rows <= kFewPoints) {
    product_ = by_coordinate.dense().to(device);
  } else {
    picks_ = from_vector(picks, device).reshape({matrix.rows, widest});
    shares_ = from_vector(shares, device).reshape({matrix.rows, widest, 1});
  }
}

Tensor Regressor::operator()(const Tensor& vertices) const {
  if (!product_.defined()) return sum(index_select(vertices, -2, picks_) * shares_, {-2});
  const PrecisionScope exact(Precision::fp32);
  return linear(vertices.flatten(-2).narrow(-1, 0, product_.size(1)), product_)
      .unflatten(-1, {product_.size(0) / 3, 3});
}

Body::Body(const BodyArrays& arrays, const SparseMatrix& keypoint_matrix, std::vector<int64_t> vertices, Device device)
    : skeletons(arrays.skeletons),
      listed(std::ssize(vertices)),
      keypoints(keypoint_matrix, vertices, device),
      mesh(arrays, vertices, device) {
  require(keypoint_matrix.rows == kCocoKeypoints && keypoint_matrix.columns == arrays.vertices(),
          "the keypoints' regressor takes ", keypoint_matrix.columns, " vertices to ", keypoint_matrix.rows,
          " points, but expected the ", arrays.vertices(), " of ", skeletons.name, " to ", kCocoKeypoints);
}

Body::Points Body::operator()(const Tensor& rotations, const Tensor& betas, const Tensor& translation) const {
  const PosedBody posed = mesh(rotations, betas);
  // A regressor's rows need not sum to exactly 1, so it comes after the translation.
  const Tensor shift = translation.unsqueeze(-2), vertices = posed.vertices + shift;
  return {posed.joints + shift, vertices.narrow(-2, 0, listed), keypoints(vertices)};
}

}  // namespace kinema::geometry
