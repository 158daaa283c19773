#include "models/egoallo/guidance.h"

#include <algorithm>

#include "engine/ops/reduce.h"
#include "models/geometry/tensors.h"

namespace kinema::egoallo {
namespace {

using namespace geometry;

constexpr double kRotationWeight = 1, kTorsoWeight = 5, kCorrectionWeight = 10, kVelocityWeight = 1,
                 kAccelerationWeight = 5, kSkateWeight = 30;
constexpr Joint kTorso[] = {kLeftHip, kRightHip, kSpine1, kSpine2, kSpine3};
constexpr Joint kFeet[] = {kLeftAnkle, kRightAnkle, kLeftToe, kRightToe};

/// A rotation in a product: a constant, or an unknown q, which a step d changes to q exp(d).
struct Factor {
  Quat value;
  int64_t unknown = -1;
  bool inverted = false;

  Factor inverse() const { return {geometry::inverse(value), unknown, !inverted}; }
};

}  // namespace

/// Sums the residuals' squares and, if there are equations, adds their derivatives to them.
class Guidance::Residuals {
 public:
  Residuals(const Guidance& problem, BandedLeastSquares* equations) : problem_(problem), equations_(equations) {}

  double cost() const { return cost_; }

  /// The logarithm of a product.
  void add_rotation(double weight, std::initializer_list<Factor> factors) {
    Quat product;
    for (auto last = std::rbegin(factors); last != std::rend(factors); ++last) {
      const Factor& factor = *last;
      const Quat after = std::exchange(product, factor.value * product);
      if (equations_ == nullptr || factor.unknown < 0) continue;
      derivatives_.push_back(
          {factor.unknown, factor.inverted ? -1 * to_matrix(inverse(product)) : to_matrix(inverse(after))});
    }
    const Vec3 angle = to_axis_angle(product);
    if (equations_ != nullptr) {
      const Mat3 outer = weight * logarithm_jacobian(angle);
      for (auto& derivative : derivatives_) derivative.jacobian = outer * derivative.jacobian;
    }
    add(weight * angle);
  }

  /// A joint's place, as a term of the residual that `add` is given next. With the head pinned, turning a joint moves
  /// what is on its far side from the head: its own subtree, or else the rest of the body, the other way.
  Vec3 place(double weight, const Motion& motion, int64_t frame, int joint) {
    const std::vector<Pose>& joints = motion[frame];
    for (int k = 1; equations_ != nullptr && k < kBodyJoints; ++k) {
      const int side = int{problem_.skeleton_.descends(kHead, k)} - int{problem_.skeleton_.descends(joint, k)};
      if (side == 0 || k == joint) continue;
      const Mat3 lever = skew(joints[joint].position - joints[k].position);
      derivatives_.push_back({problem_.unknown(frame, k), side * weight * (lever * to_matrix(joints[k].rotation))});
    }
    return weight * joints[joint].position;
  }

  void add(const Vec3& residual) {
    cost_ += dot(residual, residual);
    if (equations_ != nullptr) equations_->add(residual, derivatives_);
    derivatives_.clear();
  }

 private:
  const Guidance& problem_;
  BandedLeastSquares* equations_;
  std::vector<BandedLeastSquares::Derivative> derivatives_;
  double cost_ = 0;
};

Guidance::Guidance(const Sequence& predicted, std::span<const Pose> cpf, Skeleton skeleton)
    : skeleton_(std::move(skeleton)), contacts_(predicted.contacts), order_(kBodyJoints) {
  for (size_t t = 0; t < cpf.size(); ++t) {
    cpf_.push_back({normalized(cpf[t].rotation), cpf[t].position});
    std::vector<Quat>& frame = predicted_.emplace_back();
    for (int j = 0; j < kBodyRotations; ++j) frame.push_back(normalized(predicted.rotations[t][j]));
    predicted_joints_.push_back(skeleton_.pose_under(cpf_[t], frame));
  }
  int last = kBodyRotations;
  for (int j = 1; j < kBodyJoints; ++j) {
    const auto moves = [&](int foot) { return foot != j && skeleton_.descends(foot, j); };
    order_[j] =
        skeleton_.descends(kHead, j) || std::ranges::any_of(kFeet, moves) ? static_cast<int>(coupled_++) : --last;
  }
}

int64_t Guidance::unknown(int64_t frame, int joint) const {
  return order_[joint] < coupled_ ? frame * coupled_ + order_[joint] : order_[joint] * std::ssize(cpf_) + frame;
}

double Guidance::evaluate(const Rotations& rotations, BandedLeastSquares* equations) const {
  Residuals residuals(*this, equations);
  Motion motion;
  for (int64_t t = 0; t < std::ssize(cpf_); ++t) {
    for (int j = 1; j < kBodyJoints; ++j) {
      const auto q = [&](int64_t frame) { return Factor{rotations[frame][j - 1], unknown(frame, j)}; };
      const auto given = [&](int64_t frame) { return Factor{predicted_[frame][j - 1]}; };
      residuals.add_rotation(kRotationWeight, {q(t).inverse(), given(t)});
      if (t < 1) continue;
      residuals.add_rotation(kCorrectionWeight, {given(t - 1).inverse(), q(t - 1), q(t).inverse(), given(t)});
      residuals.add_rotation(kVelocityWeight, {q(t - 1).inverse(), q(t)});
      if (t < 2) continue;
      residuals.add_rotation(kAccelerationWeight, {q(t - 1).inverse(), q(t - 2), q(t - 1).inverse(), q(t)});
    }

    motion.push_back(skeleton_.pose_under(cpf_[t], rotations[t]));
    for (Joint j : kTorso)
      residuals.add(residuals.place(kTorsoWeight, motion, t, j) - kTorsoWeight * predicted_joints_[t][j].position);
    if (t < 1) continue;
    for (Joint j : kFeet) {
      const double weight = kSkateWeight * (contacts_[t - 1][j - 1] + contacts_[t][j - 1]) / 2;
      const Vec3 before = residuals.place(-weight, motion, t - 1, j);
      residuals.add(before + residuals.place(weight, motion, t, j));
    }
  }
  return residuals.cost();
}

Guidance::Rotations Guidance::solve(int iterations) const {
  constexpr double kTolerance = 1e-5;  // of the cost
  Rotations best = predicted_;
  std::optional<BandedLeastSquares> equations;
  double damping = 0.1, lowest = 0;
  for (int iteration = 0; iteration < iterations; ++iteration) {
    if (!equations) lowest = evaluate(best, &equations.emplace(std::ssize(cpf_) * kBodyRotations, 2 * coupled_));
    Rotations tried = best;
    const auto step = equations->solve(damping);
    for (int64_t t = 0; step && t < std::ssize(tried); ++t) {
      for (int j = 1; j < kBodyJoints; ++j) tried[t][j - 1] = best[t][j - 1] * from_axis_angle((*step)[unknown(t, j)]);
    }
    const double gain = step ? lowest - cost(tried) : NAN;
    if (gain > 0) {
      best = std::move(tried);
      equations.reset();
    }
    if (std::abs(gain) <= kTolerance * lowest) break;
    damping *= gain > 0 ? 0.5 : 10;
  }
  return best;
}

void guide(const Tensor& state, const std::vector<std::vector<Pose>>& paths, const BodyModel& body, int iterations) {
  // A frame's pull on its neighbours dies out within a margin, so a long path is solved in pieces, in bounded memory.
  constexpr int64_t kPiece = 768, kMargin = 128;
  for (int64_t i = 0; i < state.size(0); ++i) {
    const Tensor host = state[i].to(Device::cpu());
    const int64_t frames = host.size(0);
    const Skeleton skeleton = body.skeleton(mean(kShape.of(host).to(DType::f64), {0}).to_vector<double>());
    std::vector<Mat3> matrices;
    for (int64_t start = 0; start < frames; start += kPiece) {
      const int64_t first = std::max<int64_t>(start - kMargin, 0),
                    length = std::min(start + kPiece + kMargin, frames) - first;
      const Guidance piece(Sequence(host.narrow(0, first, length)), std::span(paths[i]).subspan(1 + first, length),
                           skeleton);
      const Guidance::Rotations solved = piece.solve(iterations);
      for (int64_t t = start; t < std::min(start + kPiece, frames); ++t) {
        for (const Quat& rotation : solved[t - first]) matrices.push_back(to_matrix(rotation));
      }
    }
    kBody.of(state[i]).copy_(pack(matrices, {-1, kBody.width}));
  }
}

}  // namespace kinema::egoallo
