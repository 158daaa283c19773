#include "models/metrics/pose.h"

#include "engine/ops/ops.h"
#include "models/geometry/fit.h"
#include "models/geometry/tensors.h"

namespace kinema {
namespace {

using namespace geometry;

constexpr double kMillimetres = 1000;
constexpr int64_t kChunk = 100;

Tensor on_host(const Tensor& points) { return points.to(Device::cpu()).to(DType::f64); }
Tensor lengths(const Tensor& vectors) { return sqrt(sum_of_squares(vectors, {-1})); }

/// Each frame's mean length of the differences of that order over time.
std::vector<double> mean_lengths(Tensor vectors, double unit, int order = 0) {
  if (vectors.size(0) <= order) return {};
  for (int64_t i = 0, frames = vectors.size(0); i < order; ++i) {
    --frames;
    vectors = vectors.narrow(0, 1, frames) - vectors.narrow(0, 0, frames);
  }
  return (mean(lengths(vectors), {1}) * unit).to_vector<double>();
}

void require_alike(const Motion& a, const Motion& b) {
  require<Error>(!a.empty() && a.size() == b.size() && a[0].size() == b[0].size(),
                 "motions to compare need the same frames and joints");
}

template <class Distance>
double mean_over_frames(const Motion& a, const Motion& b, int joint, Distance distance) {
  require_alike(a, b);
  double total = 0;
  for (size_t t = 0; t < a.size(); ++t) total += distance(a[t][joint], b[t][joint]);
  return total / static_cast<double>(a.size());
}

std::vector<double> in_millimetres(const Tensor& metres) { return (metres * kMillimetres).to_vector<double>(); }

std::vector<double> root_errors(const std::vector<Vec3>& from, const std::vector<Vec3>& to) {
  const Quat rotation = fit_similarity(from, to).pose.rotation;
  Vec3 shift;
  double travelled = 0;
  for (size_t t = 0; t < to.size(); ++t) {
    shift += 1 / static_cast<double>(to.size()) * (to[t] - rotation * from[t]);
    if (t > 0) travelled += norm(to[t] - to[t - 1]);
  }
  std::vector<double> errors;
  if (travelled < 1e-6) return errors;  // a share of nothing
  for (size_t t = 0; t < to.size(); ++t) errors.push_back(100 * norm(rotation * from[t] + shift - to[t]) / travelled);
  return errors;
}

std::vector<double> foot_sliding(const Tensor& predicted, const Tensor& truth) {
  const std::vector<Vec3> got = unpack<Vec3>(predicted), want = unpack<Vec3>(truth);
  std::vector<double> slides;
  for (size_t feet = truth.size(1), i = feet; i < want.size(); ++i) {
    if (norm(want[i] - want[i - feet]) < 0.01) slides.push_back(norm(got[i] - got[i - feet]) * kMillimetres);
  }
  return slides;
}

}  // namespace

Tensor positions_of(const Motion& motion) {
  std::vector<double> coordinates;
  for (const std::vector<Pose>& joints : motion) {
    for (const auto& [rotation, p] : joints) coordinates.insert(coordinates.end(), {p.x, p.y, p.z});
  }
  return from_vector(coordinates).reshape({std::ssize(motion), -1, 3});
}

Tensor mpjpe(const Tensor& predicted, const Tensor& truth) {
  require(predicted.rank() == 3 && predicted.shape() == truth.shape(),
          "MPJPE compares points [frames, count, 3] of one shape, got ", predicted, " and ", truth);
  return mean(lengths(predicted - truth), {1});
}

double mpjpe(const Motion& predicted, const Motion& truth) {
  return mean(mpjpe(positions_of(predicted), positions_of(truth))).item();
}

Tensor procrustes_aligned(const Tensor& points, const Tensor& target, int64_t chunk, int64_t fitted) {
  require(points.rank() == 3 && points.shape() == target.shape() && chunk > 0 && fitted > 0,
          "Procrustes aligns points [frames, count, 3] of one shape, in chunks of at least one frame, got ", points,
          " and ", target);
  const std::vector<Vec3> from = unpack<Vec3>(points), to = unpack<Vec3>(target);
  const int64_t frames = points.size(0), joints = points.size(1);
  std::vector<double> aligned;
  Similarity fit;
  for (int64_t t = 0; t < frames; ++t) {
    const int64_t first = t * joints, count = std::min(fitted, frames - t) * joints;
    if (t % chunk == 0)
      fit = fit_similarity(std::span(from).subspan(first, count), std::span(to).subspan(first, count));
    for (int64_t i = first; i < first + joints; ++i) {
      const Vec3 p = fit(from[i]);
      aligned.insert(aligned.end(), {p.x, p.y, p.z});
    }
  }
  return from_vector(aligned).reshape(points.shape());
}

double position_error(const Motion& a, const Motion& b, int joint) {
  return mean_over_frames(a, b, joint, [](const Pose& p, const Pose& q) { return norm(p.position - q.position); });
}

double orientation_error(const Motion& a, const Motion& b, int joint) {
  return mean_over_frames(a, b, joint, [](const Pose& p, const Pose& q) {
    const Mat3 difference = to_matrix(p.rotation * inverse(q.rotation)) - kIdentity;
    return std::sqrt(dot(difference, difference));
  });
}

bool touches_floor(const Motion& motion, std::span<const Foot> feet) {
  for (const std::vector<Pose>& joints : motion) {
    for (const Foot& foot : feet) {
      if (joints[foot.joint].position.z < foot.height) return true;
    }
  }
  return false;
}

double foot_skate(const Motion& motion, std::span<const Foot> feet, double floor) {
  double total = 0;
  for (size_t t = 1; t < motion.size(); ++t) {
    for (const Foot& foot : feet) {
      const Vec3 place = motion[t][foot.joint].position, step = place - motion[t - 1][foot.joint].position;
      const double lift = (place.z - floor) / foot.height;
      if (lift < 1) total += (std::abs(step.x) + std::abs(step.y)) * (2 - std::exp2(lift));
    }
  }
  return total;
}

Tensor places_of_true(const Tensor& mask) {
  const std::vector<float> values = mask.to_vector<float>();
  std::vector<int64_t> places;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (values[i] != 0) places.push_back(i);
  }
  return from_vector(places);
}

void pool(PoseErrors& all, const PoseErrors& more) {
  all.resize(more.size());
  for (size_t i = 0; i < more.size(); ++i) {
    all[i].first = more[i].first;
    all[i].second.insert(all[i].second.end(), more[i].second.begin(), more[i].second.end());
  }
}

PoseErrors camera_errors(const BodyTrack& predicted, const BodyTrack& truth, const Dims& pelvis, double fps) {
  for (const int64_t joint : pelvis)
    require(joint >= 0 && joint < truth.joints.size(1), "the pelvis cannot be at joint ", joint, " of ", truth.joints);
  const Tensor got = on_host(predicted.joints), want = on_host(truth.joints);
  const Tensor offset =
      mean(index_select(got - want, 1, from_vector<int64_t>({pelvis.begin(), pelvis.end()})), {1}, true);
  const Tensor error = got - want - offset;
  const Tensor surface_error = predicted.surface - truth.surface - offset.to(DType::f32).to(truth.surface.device());
  return {{"mpjpe", in_millimetres(mpjpe(got - offset, want))},
          {"pa_mpjpe", in_millimetres(mpjpe(procrustes_aligned(got, want), want))},
          {"pve", mean_lengths(surface_error, kMillimetres)},
          {"accel", mean_lengths(error, fps * fps, 2)}};
}

PoseErrors world_errors(const BodyTrack& predicted, const BodyTrack& truth) {
  const Tensor got = on_host(predicted.joints), want = on_host(truth.joints);
  return {{"wa2_mpjpe", in_millimetres(mpjpe(procrustes_aligned(got, want, kChunk, 2), want))},
          {"waa_mpjpe", in_millimetres(mpjpe(procrustes_aligned(got, want, kChunk, kChunk), want))},
          {"rte", root_errors(unpack<Vec3>(got.select(1, 0)), unpack<Vec3>(want.select(1, 0)))},
          {"jitter", mean_lengths(got, 30 * 30 * 30 / 10.0, 3)},
          {"fs", foot_sliding(predicted.surface, truth.surface)}};
}

}  // namespace kinema
