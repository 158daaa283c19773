#include "models/egoallo/guidance.h"

#include <algorithm>

#include "engine/autograd/autograd.h"
#include "engine/core/precision.h"
#include "engine/ops/index.h"
#include "engine/ops/matmul.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/rearrange.h"
#include "engine/ops/reduce.h"
#include "models/geometry/least_squares.h"
#include "models/geometry/mesh.h"
#include "models/geometry/tangents.h"
#include "models/geometry/tensors.h"

namespace kinema::egoallo {
namespace {

using namespace geometry;

constexpr float kRotationWeight = 1, kTorsoWeight = 5, kCorrectionWeight = 10, kVelocityWeight = 1,
                kAccelerationWeight = 5, kSkateWeight = 30;
constexpr Joint kWatched[] = {kLeftHip,   kRightHip,   kSpine1,  kSpine2,  kSpine3,
                              kLeftAnkle, kRightAnkle, kLeftToe, kRightToe};
constexpr int64_t kTorsoJoints = 5, kFeet = 4;

/// The residuals of a frame involve it and the two before it.
constexpr int64_t kSpan = 3;

// Tensors are [paths, frames, ...], and the columns of a Jacobian are by frame, joint and axis.

/// Each frame's predecessor. The first frame's residuals that need one have no weight.
Tensor previous(const Tensor& x) {
  Tensor earlier = empty_like(x);
  earlier.narrow(1, 0, 1).copy_(x.narrow(1, 0, 1));
  earlier.narrow(1, 1, x.size(1) - 1).copy_(x.narrow(1, 0, x.size(1) - 1));
  return earlier;
}

TangentRotation previous(const TangentRotation& x) {
  return {previous(x.matrix), pad(previous(x.jacobian), {-3}, {3})};
}

/// `a` for the paths that are `chosen`, and `b` for the others.
Tensor choose(const Tensor& chosen, const Tensor& a, const Tensor& b) {
  return where(chosen, a.movedim(0, -1), b.movedim(0, -1)).movedim(-1, 0);
}

/// The joints at rest, and then the eyes from the head.
std::vector<Vec3> rest_of(const Skeleton& skeleton) {
  std::vector<Vec3> rest = skeleton.rest();
  rest.resize(kBodyJoints);
  rest.push_back(skeleton.eyes);
  return rest;
}

}  // namespace

/// Some frames of some paths.
class Guidance::Problem {
 public:
  /// `part` takes those frames out of anything that has them all.
  Problem(const Guidance& guidance, const Tensor& state, const Tensor& rest, const auto& part)
      : guidance_(guidance),
        predicted_(planar(nearest_orthogonal(kBody.of(part(state)).unflatten(-1, {-1, 3, 3}), false))),
        cpf_(part(guidance.cpf_rotations_)),
        travel_(part(guidance.cpf_travel_).unsqueeze(2)),
        rest_(part(rest)),
        torso_(torso_of(pose(predicted_).places)) {
    const int64_t frames = predicted_.size(1);
    rotation_weights_ = guidance.rotation_weights_.narrow(0, 0, frames);
    const Tensor contacts =
        index_select(kContacts.of(part(state)), 2, guidance.watched_.narrow(0, kTorsoJoints, kFeet) - 1);
    skate_weights_ = (kSkateWeight / 2 * (previous(contacts) + contacts)).unsqueeze(-1).unsqueeze(-1);
    skate_weights_.select(1, 0).fill_(0);
  }

  Tensor solve(int iterations) const {
    constexpr double kTolerance = 1e-5;  // of the cost
    Linearised best = linearise(predicted_);
    Tensor damping = zeros_like(best.cost) + 0.1, unsettled = damping > 0;
    for (int iteration = 1; iteration <= iterations; ++iteration) {
      const Linearised tried = linearise(planar_product(best.rotations, rotation_from_axis_angle(step(best, damping))));
      const Tensor gain = best.cost - tried.cost, better = where(unsettled, gain, 0) > 0;
      unsettled = where(abs(gain) <= kTolerance * best.cost, 0, unsettled.to(DType::f32)) > 0;
      damping = where(better, damping / 2, damping * 10);
      best = {choose(better, tried.rotations, best.rotations), choose(better, tried.turns, best.turns),
              choose(better, tried.places, best.places), choose(better, tried.cost, best.cost)};
      if (iteration % kInnerIterations == 0 && iteration < iterations && sum(unsettled).item() == 0) break;
    }
    return best.rotations;
  }

 private:
  /// In the world's axes, from the central pupil frame.
  struct Posed {
    Tensor axes, places;
  };

  /// Residuals are the last column of their Jacobian.
  struct Linearised {
    Tensor rotations;
    Tensor turns;   ///< [paths, frames, joints, residuals, columns], each joint's by its own steps
    Tensor places;  ///< [paths, frames, residuals, columns], by the steps of the coupled joints
    Tensor cost;    ///< [paths]
  };

  Posed pose(const Tensor& rotations) const {
    const Tensor root = eye(3, 3, rotations.device()).to(DType::f32).expand(rotations.shape().with(2, 1));
    const PosedChain chain =
        kinematic_chain(cat({root, rotations}, 2), rest_.narrow(2, 0, kBodyJoints), guidance_.tree_);
    const Tensor axes = chain.transforms.narrow(-1, 0, 3), head = axes.select(2, kHead);
    const Tensor eyes =
        chain.joints.narrow(2, kHead, 1) + matmul(rest_.narrow(2, kBodyJoints, 1), head.transpose(2, 3));
    const Tensor to_world = planar_product(cpf_, head.transpose(2, 3));
    return {planar_product(to_world.unsqueeze(2), axes), matmul(chain.joints - eyes, to_world.transpose(2, 3))};
  }

  Tensor torso_of(const Tensor& places) const {
    return index_select(places, 2, guidance_.watched_.narrow(0, 0, kTorsoJoints));
  }

  Tensor turn_residuals(const Tensor& rotations) const {
    const Dims shape = rotations.shape().with(-1, 3 * kSpan);
    const TangentRotation own{
        rotations, planar(eye(3, 3 * kSpan, rotations.device(), 3 * (kSpan - 1)).to(DType::f32).expand(shape))};
    const TangentRotation correction = between(own, {predicted_, zeros_like(own.jacobian)});
    const TangentRotation velocity = between(previous(own), own);
    std::vector<Tensor> residuals;
    for (const TangentRotation& rotation :
         {correction, between(previous(correction), correction), velocity, between(previous(velocity), velocity)})
      residuals.push_back(linearised_logarithm(rotation));
    return cat(residuals, 3) * rotation_weights_;
  }

  Tensor place_residuals(const Tensor& rotations) const {
    const Posed posed = pose(rotations);
    const Tensor turning = guidance_.coupled_ + 1, places = index_select(posed.places, 2, guidance_.watched_);
    const Tensor levers =
        (places.unsqueeze(3) - index_select(posed.places, 2, turning).unsqueeze(2)) * guidance_.sides_.unsqueeze(-1);
    const Tensor jacobian =
        planar_product(skew(levers), index_select(posed.axes, 2, turning).unsqueeze(2)).transpose(3, 4).flatten(4);

    const Tensor of_torso = jacobian.narrow(2, 0, kTorsoJoints), of_feet = jacobian.narrow(2, kTorsoJoints, kFeet);
    const Tensor feet = places.narrow(2, kTorsoJoints, kFeet);
    const Tensor shift = places.narrow(2, 0, kTorsoJoints) - torso_, slide = feet - previous(feet) + travel_;
    const Tensor torso = cat({zeros_like(of_torso), zeros_like(of_torso), of_torso, shift.unsqueeze(-1)}, -1);
    const Tensor skate = cat({zeros_like(of_feet), -previous(of_feet), of_feet, slide.unsqueeze(-1)}, -1);
    return cat({kTorsoWeight * torso, skate_weights_ * skate}, 2).flatten(2, 3);
  }

  Linearised linearise(const Tensor& rotations) const {
    const Tensor turns = turn_residuals(rotations), places = place_residuals(rotations);
    return {rotations, turns, places,
            sum_of_squares(turns.select(-1, -1), {1, 2, 3}) + sum_of_squares(places.select(-1, -1), {1, 2})};
  }

  /// [paths, frames, joints, 3].
  Tensor step(const Linearised& at, const Tensor& damping) const {
    const int64_t paths = damping.size(0), coupled = guidance_.coupled_.size(0), free = guidance_.free_.size(0);

    const NormalEquations own = NormalEquations::of(index_select(at.turns, 2, guidance_.coupled_));
    const NormalEquations together = NormalEquations::of(at.places);
    const Tensor by_joint = together.matrices.unflatten(3, {kSpan, coupled, 3}).unflatten(2, {kSpan, coupled, 3});
    diagonal(by_joint, 0, 3, 6).add_(own.matrices.unflatten(4, {kSpan, 3}).unflatten(3, {kSpan, 3}).movedim(2, -1));
    together.gradients.unflatten(2, {kSpan, coupled, 3}).add_(own.gradients.unflatten(3, {kSpan, 3}).transpose(2, 3));
    const Tensor of_coupled = together.solve(3 * coupled, damping).unflatten(2, {coupled, 3});

    const Tensor of_free = NormalEquations::of(index_select(at.turns.transpose(1, 2), 1, guidance_.free_).flatten(0, 1))
                               .solve(3, repeat_interleave(damping, 0, free));
    return index_select(cat({of_coupled, of_free.unflatten(0, {paths, free}).transpose(1, 2)}, 2), 2, guidance_.order_);
  }

  const Guidance& guidance_;
  Tensor predicted_, cpf_, travel_, rest_, torso_, rotation_weights_, skate_weights_;
};

Guidance::Guidance(const std::vector<std::vector<Pose>>& paths, const BodyModel& body, Device device,
                   int64_t frames_at_once)
    : frames_at_once_(frames_at_once), tree_({kBodyParents.begin(), kBodyParents.end()}, device) {
  require(frames_at_once >= 8, "guidance needs at least 8 frames at once, not ", frames_at_once);
  std::vector<Mat3> rotations;
  std::vector<Vec3> travel, directions;
  for (const std::vector<Pose>& path : paths) {
    require(path.size() > 1 && path.size() == paths[0].size(), "guidance needs paths of one length, at least 2 poses");
    for (size_t t = 1; t < path.size(); ++t) {
      rotations.push_back(to_matrix(path[t].rotation));
      travel.push_back(path[t].position - path[t - 1].position);
    }
  }
  cpf_rotations_ = pack(rotations, {std::ssize(paths), -1, 3, 3}).to(device);
  cpf_travel_ = pack(travel, {std::ssize(paths), -1, 3}).to(device);

  rest_mean_ = pack(rest_of(body.mean), {-1}).to(device);
  for (size_t k = 0; k < std::min<size_t>(kBetas, body.directions.size()); ++k)
    std::ranges::copy(rest_of(body.directions[k]), std::back_inserter(directions));
  directions.resize(kBetas * (kBodyJoints + 1));
  rest_directions_ = pack(directions, {kBetas, -1}).to(device);

  // With the head pinned, turning a joint moves what is on its far side from the head: its own subtree, or else the
  // rest of the body, the other way.
  const auto side = [&](int moved, int turned) {
    return moved == turned ? 0 : int{body.mean.descends(kHead, turned)} - int{body.mean.descends(moved, turned)};
  };
  std::vector<int64_t> coupled, free, order(kBodyRotations);
  for (int j = 1; j < kBodyJoints; ++j)
    (std::ranges::any_of(kWatched, [&](int moved) { return side(moved, j) != 0; }) ? coupled : free).push_back(j - 1);
  for (int64_t i = 0; i < kBodyRotations; ++i)
    order[i < std::ssize(coupled) ? coupled[i] : free[i - coupled.size()]] = i;
  std::vector<float> sides;
  for (const Joint moved : kWatched) {
    for (const int64_t turned : coupled) sides.push_back(static_cast<float>(side(moved, static_cast<int>(turned) + 1)));
  }
  coupled_ = from_vector(coupled, device);
  free_ = from_vector(free, device);
  order_ = from_vector(order, device);
  watched_ = from_vector(std::vector<int64_t>(std::begin(kWatched), std::end(kWatched)), device);
  sides_ = from_vector(sides, device).reshape({std::size(kWatched), -1});

  std::vector<Vec3> weights;
  for (int64_t t = 0; t < std::min(frames_at_once, cpf_travel_.size(1)); ++t) {
    for (const double weight :
         {kRotationWeight, t < 1 ? 0 : kCorrectionWeight, t < 1 ? 0 : kVelocityWeight, t < 2 ? 0 : kAccelerationWeight})
      weights.push_back({weight, weight, weight});
  }
  rotation_weights_ = pack(weights, {-1, 1, 12, 1}).to(device);
}

void Guidance::operator()(const Tensor& state, int iterations) const {
  require(state.rank() == 3 && state.shape().slice(0, 2) == cpf_travel_.shape().slice(0, 2), "guidance was made for ",
          cpf_travel_.size(0), " paths of ", cpf_travel_.size(1), " frames, and got the state ", state);
  const NoGrad no_grad;
  const PrecisionScope exact(Precision::fp32);
  const int64_t paths = state.size(0), frames = state.size(1);
  const Tensor rest = (matmul(mean(kShape.of(state), {1}, true), rest_directions_) + rest_mean_)
                          .unflatten(2, {-1, 3})
                          .expand({paths, frames, kBodyJoints + 1, 3});

  // A frame's pull on its neighbours dies out within a margin, so a long path is solved in overlapping pieces.
  const int64_t margin = frames > frames_at_once_ ? frames_at_once_ / 8 : 0, piece = frames_at_once_ - 2 * margin;
  const int64_t group = std::max<int64_t>(frames_at_once_ / frames, 1);
  const Tensor guided = empty_like(kBody.of(state));
  for (int64_t path = 0; path < paths; path += group) {
    for (int64_t start = 0; start < frames; start += piece) {
      const int64_t count = std::min(group, paths - path), kept = std::min(piece, frames - start);
      const int64_t first = std::max<int64_t>(start - margin, 0), end = std::min(start + piece + margin, frames);
      const auto part = [&](const Tensor& x) { return x.narrow(0, path, count).narrow(1, first, end - first); };
      const Tensor solved = Problem(*this, state, rest, part).solve(iterations).flatten(2);
      part(guided).narrow(1, start - first, kept).copy_(solved.narrow(1, start - first, kept));
    }
  }
  kBody.of(state).copy_(guided);
}

}  // namespace kinema::egoallo
