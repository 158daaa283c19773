#include "models/geometry/simple_body.h"

#include "engine/core/sparse_matrix.h"
#include "engine/ops/index.h"
#include "models/geometry/body_model.h"
#include "models/geometry/body_params.h"
#include "models/geometry/tensors.h"

namespace kinema::geometry {
namespace {

/// It lies at `offset` from the middle of two joints. The first moves it, with a little help from the second.
struct Vertex {
  int joint, other;
  Vec3 offset;
};

/// The nose, the eyes and the ears, in COCO's order.
constexpr Vec3 kFace[]{{0, 0.03, 0.11}, {0.03, 0.06, 0.09}, {-0.03, 0.06, 0.09}, {0.07, 0.04, 0}, {-0.07, 0.04, 0}};
constexpr int kLimbKeypoints[]{kLeftShoulder, kRightShoulder, kLeftElbow, kRightElbow, kLeftWrist, kRightWrist,
                               kLeftHip,      kRightHip,      kLeftKnee,  kRightKnee,  kLeftAnkle, kRightAnkle};

/// The joints come first, and then the face.
std::vector<Vertex> make_vertices(const Skeleton& skeleton) {
  constexpr double kRadius = 0.05;
  std::vector<Vertex> vertices;
  for (int j = 0; j < kBodyJoints; ++j) vertices.push_back({j, j});
  for (const Vec3& offset : kFace) vertices.push_back({kHead, kHead, offset});
  vertices.insert(vertices.end(), {{kLeftWrist, kLeftWrist, {0.1, 0, 0}}, {kRightWrist, kRightWrist, {-0.1, 0, 0}}});
  for (int j = 1; j < kBodyJoints; ++j) {
    const Vec3 along = normalized(skeleton.offsets[j]), side = normalized(cross(along, {0, 0, 1}));
    for (const Vec3& across : {side, cross(side, along)}) vertices.push_back({kBodyParents[j], j, kRadius * across});
  }
  return vertices;
}

/// Row i takes vertex picks[i].
Tensor picking(const std::vector<int64_t>& picks, int64_t vertices) {
  SparseMatrix matrix{std::ssize(picks), vertices};
  for (const int64_t vertex : picks) matrix.entries.push_back({std::ssize(matrix.entries), vertex, 1});
  return matrix.dense();
}

}  // namespace

StateDict simple_body() {
  const BodyModel& body = generic_body();
  const std::vector<Vertex> vertices = make_vertices(body.mean);
  const int64_t count = std::ssize(vertices);
  const auto places = [&](const Skeleton& skeleton, double thickness) {
    const std::vector<Vec3> joints = skeleton.rest();
    std::vector<Vec3> points;
    for (const Vertex& v : vertices) points.push_back(0.5 * (joints[v.joint] + joints[v.other]) + thickness * v.offset);
    return pack(points, {count, 3});
  };
  std::vector<Tensor> shapes(kSmplxBetas, zeros({count, 3}));
  for (size_t i = 0; i < body.directions.size(); ++i) shapes[i] = places(body.directions[i], 0);

  SparseMatrix weights{count, kBodyJoints};
  for (int64_t i = 0; i < count; ++i)
    weights.entries.insert(weights.entries.end(), {{i, vertices[i].joint, 0.875}, {i, vertices[i].other, 0.125}});
  std::vector<int64_t> keypoints;
  for (int64_t i = 0; i < std::ssize(kFace); ++i) keypoints.push_back(kBodyJoints + i);
  keypoints.insert(keypoints.end(), std::begin(kLimbKeypoints), std::end(kLimbKeypoints));
  const Tensor joints = picking(arange(kBodyJoints).to_vector<int64_t>(), count);

  return {{"v_template", places(body.mean, 1)},
          {"shapedirs", stack(shapes, -1)},
          {"posedirs", zeros({count, 3, 9 * (kBodyJoints - 1)})},
          {"J_regressor", joints},
          {"weights", weights.dense()},
          {"parents", from_vector<int64_t>({kBodyParents.begin(), kBodyParents.end()})},
          {"smplx2smpl", picking(arange(count).to_vector<int64_t>(), count)},
          {"coco17_regressor", picking(keypoints, count)},
          {"joint_regressor", joints},
          {"verts437", arange(count)}};
}

}  // namespace kinema::geometry
