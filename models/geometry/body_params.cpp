#include "models/geometry/body_params.h"

#include "engine/ops/index.h"
#include "models/geometry/mesh.h"
#include "models/geometry/tensors.h"

namespace kinema::geometry {

namespace {

Quat from_rows(const Vec3& first, const Vec3& second) {
  const auto unit = [](const Vec3& v) { return 1 / std::max(norm(v), 1e-12) * v; };
  const Vec3 x = unit(first), y = unit(second - dot(x, second) * x);
  return to_quaternion({x, y, cross(x, y)});
}

}  // namespace

BodyParams BodyParams::of(const StateDict& named) {
  const auto get = [&](const char* name) { return named.at(name).to(DType::f32); };
  return {get("global_orient"), get("body_pose"), get("betas"), get("transl")};
}

StateDict BodyParams::named() const {
  return {{"global_orient", global_orient}, {"body_pose", body_pose}, {"betas", betas}, {"transl", transl}};
}

Tensor BodyParams::rotations() const {
  return rotation_from_axis_angle(cat({global_orient, body_pose}, -1).unflatten(-1, {1 + body_pose.size(-1) / 3, 3}));
}

std::vector<Quat> rotations_in(const Tensor& axis_angles) {
  std::vector<Quat> rotations;
  for (const Vec3& vector : unpack<Vec3>(axis_angles)) rotations.push_back(from_axis_angle(vector));
  return rotations;
}

Tensor axis_angles_of(const std::vector<Quat>& rotations, int64_t frames) {
  std::vector<Vec3> vectors;
  for (const Quat& rotation : rotations) vectors.push_back(to_axis_angle(rotation));
  return pack(vectors, {frames, -1});
}

std::vector<Quat> rotations_in_6d(const Tensor& rows) {
  const std::vector<Vec3> vectors = unpack<Vec3>(rows);
  std::vector<Quat> rotations;
  for (size_t i = 0; i + 1 < vectors.size(); i += 2) rotations.push_back(from_rows(vectors[i], vectors[i + 1]));
  return rotations;
}

std::vector<Quat> rotations_in_matrices(const Tensor& matrices) { return rotations_in_6d(matrices.narrow(-2, 0, 2)); }

std::vector<Pose> poses_in(const Tensor& matrices) {
  const Tensor upper = matrices.narrow(-2, 0, 3);
  const std::vector<Vec3> positions = unpack<Vec3>(upper.select(-1, 3));
  std::vector<Pose> poses;
  for (const Quat& rotation : rotations_in_matrices(upper.narrow(-1, 0, 3)))
    poses.push_back({rotation, positions[poses.size()]});
  return poses;
}

Tensor matrices_of(const std::vector<Pose>& poses) {
  std::vector<double> entries;
  for (const auto& [rotation, position] : poses) {
    const Mat3 m = to_matrix(rotation);
    for (int row = 0; row < 3; ++row) entries.insert(entries.end(), {m[row].x, m[row].y, m[row].z, position[row]});
    entries.insert(entries.end(), {0, 0, 0, 1});
  }
  return pack(entries, {-1, 4, 4});
}

std::vector<Quat> rotations_of(const std::vector<Pose>& poses) {
  std::vector<Quat> rotations;
  for (const Pose& pose : poses) rotations.push_back(pose.rotation);
  return rotations;
}

Quat blend_6d(const Quat& a, const Quat& b, const std::array<double, 6>& weights) {
  const Mat3 from = to_matrix(a), way = to_matrix(b) - from;
  const auto row = [&](int i) {
    return from[i] + Vec3{weights[3 * i] * way[i].x, weights[3 * i + 1] * way[i].y, weights[3 * i + 2] * way[i].z};
  };
  return from_rows(row(0), row(1));
}

Motion joints_of(const BodyParams& params, const BodyModel& body) {
  const std::vector<Quat> roots = rotations_in(params.global_orient), limbs = rotations_in(params.body_pose);
  const std::vector<Vec3> shifts = unpack<Vec3>(params.transl);
  const std::vector<double> betas = params.betas.to_vector<double>();
  Motion motion;
  for (size_t t = 0, count = limbs.size() / roots.size(); t < roots.size(); ++t) {
    const Skeleton skeleton = body.skeleton(std::span(betas).subspan(t * kSmplxBetas, kSmplxBetas));
    motion.push_back(
        skeleton.pose({roots[t], shifts[t] + skeleton.offsets[0]}, std::span(limbs).subspan(t * count, count)));
  }
  return motion;
}

BodyParams turned(BodyParams params, const Quat& turn) {
  std::vector<Quat> roots = rotations_in(params.global_orient);
  std::vector<Vec3> shifts = unpack<Vec3>(params.transl);
  for (Quat& root : roots) root = turn * root;
  for (Vec3& shift : shifts) shift = turn * shift;
  params.global_orient = axis_angles_of(roots, params.frames());
  params.transl = pack(shifts, {-1, 3});
  return params;
}

BodyParams mirrored(const BodyParams& params) {
  const std::vector<Vec3> given = unpack<Vec3>(cat({params.global_orient, params.body_pose}, -1));
  std::vector<Vec3> turns, shifts = unpack<Vec3>(params.transl);
  for (int64_t i = 0; i < std::ssize(given); ++i) {
    const Vec3& other = given[i - i % kBodyJoints + opposite_joint(static_cast<int>(i % kBodyJoints))];
    turns.push_back({other.x, -other.y, -other.z});
  }
  for (Vec3& shift : shifts) shift.x = -shift.x;
  const Tensor pose = pack(turns, {-1, 3 * kBodyJoints});
  return {pose.narrow(1, 0, 3), pose.narrow(1, 3, 3 * kBodyJoints - 3), params.betas, pack(shifts, {-1, 3})};
}

BodyParams resampled(const BodyParams& params, int64_t frames) {
  const int64_t last = params.frames() - 1;
  // `mix` is given two frames and the second one's weight.
  const auto for_each_frame = [&](const auto& mix) {
    for (int64_t t = 0; t < frames; ++t) {
      const double place = static_cast<double>(t * last) / static_cast<double>(std::max<int64_t>(frames - 1, 1));
      const auto before = static_cast<int64_t>(place);
      mix(before, std::min(before + 1, last), place - std::floor(place));
    }
  };
  const auto rotations = [&](const Tensor& axis_angles) {
    const std::vector<Quat> given = rotations_in(axis_angles);
    std::vector<Quat> mixed;
    for_each_frame([&, width = axis_angles.size(1) / 3](int64_t a, int64_t b, double w) {
      for (int64_t j = 0; j < width; ++j)
        mixed.push_back(blend_6d(given[a * width + j], given[b * width + j], {w, w, w, w, w, w}));
    });
    return axis_angles_of(mixed, frames);
  };
  const auto numbers = [&](const Tensor& rows) {
    const std::vector<double> given = rows.to_vector<double>();
    std::vector<double> mixed;
    for_each_frame([&, width = rows.size(1)](int64_t a, int64_t b, double w) {
      for (int64_t j = 0; j < width; ++j) mixed.push_back(std::lerp(given[a * width + j], given[b * width + j], w));
    });
    return pack(mixed, {frames, -1});
  };
  return {rotations(params.global_orient), rotations(params.body_pose), numbers(params.betas), numbers(params.transl)};
}

BodyParams in_camera(BodyParams params, const std::vector<Pose>& cameras, const BodyModel& body) {
  const Vec3 pelvis = body.skeleton(params.betas[0].to_vector<double>()).offsets[0];
  std::vector<Quat> roots = rotations_in(params.global_orient);
  std::vector<Vec3> shifts = unpack<Vec3>(params.transl);
  for (size_t t = 0; t < roots.size(); ++t) {
    roots[t] = cameras.at(t).rotation * roots[t];
    shifts[t] = cameras[t] * (shifts[t] + pelvis) - pelvis;
  }
  params.global_orient = axis_angles_of(roots, params.frames());
  params.transl = pack(shifts, {-1, 3});
  return params;
}

Tensor camera_turns(const std::vector<Quat>& cameras) {
  std::vector<Vec3> rows;
  for (size_t t = 0; t < cameras.size(); ++t) {
    const size_t next = std::min(t + 1, cameras.size() - 1);
    const Mat3 turn = to_matrix(cameras[next] * inverse(cameras[std::max<size_t>(next, 1) - 1]));
    rows.insert(rows.end(), {turn.x, turn.y});
  }
  return pack(rows, {-1, 6});
}

Tensor to_gravity_view(const std::vector<Quat>& cameras, const Vec3& gravity, bool y_up) {
  std::vector<Mat3> frames;
  for (const Quat& camera : cameras) {
    const Vec3 up = -normalized(camera * gravity), level = Vec3{0, 0, 1} - up.z * up;
    const Vec3 y = y_up ? up : -up, z = norm(level) > 1e-6 ? normalized(level) : Vec3{1, 0, 0};
    frames.push_back({cross(y, z), y, z});
  }
  return pack(frames, {-1, 3, 3});
}

Tensor intrinsics(double focal_length, double width, double height) {
  return pack(std::vector<Mat3>{{{focal_length, 0, width / 2}, {0, focal_length, height / 2}, {0, 0, 1}}}, {3, 3});
}

}  // namespace kinema::geometry
