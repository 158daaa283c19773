// What the reference cases cannot show: rotations that are proper, and the guidance.
#include <gtest/gtest.h>

#include "data/motion/generated_walks.h"
#include "engine/core/random.h"
#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "models/egoallo/guidance.h"
#include "models/geometry/fit.h"
#include "models/geometry/tensors.h"
#include "models/metrics/pose.h"

namespace kinema::testing {
namespace {

using namespace geometry;

TEST(Rotations, ConvertBothWaysOnEveryBranch) {
  for (const Vec3& angle : {Vec3{3, 0.2, 0}, {0.1, -3, 0.3}, {0, 0.4, 3.1}, {0.3, 0.2, -0.1}, {1e-4, 0, 2e-4}, {}})
    EXPECT_LT(norm(to_axis_angle(to_quaternion(to_matrix(from_axis_angle(angle)))) - angle), 1e-12);
  for (const Vec3& to : {Vec3{0, 1, 0}, {-1, 0, 0}, {1, 0, 0}})
    EXPECT_LT(norm(rotation_between({2, 0, 0}, to) * Vec3{1, 0, 0} - to), 1e-12);
}

TEST(Rotations, TheNearestRotationIsNeverAReflection) {
  const Mat3 m{{3, 0, 0}, {0, -2, 0}, {0, 0, 1}};
  EXPECT_NEAR(dot(nearest_orthogonal(m), {{1, 0, 0}, {0, -1, 0}, {0, 0, 1}}), 3, 1e-12);
  EXPECT_NEAR(dot(nearest_rotation(m), {{1, 0, 0}, {0, -1, 0}, {0, 0, -1}}), 3, 1e-12);
}

TEST(Rotations, TheNearestOrthogonalMatrixLeavesASymmetricOne) {
  const RandomScope draws(0, 0, {});
  std::vector<Mat3> matrices = unpack<Mat3>(random_normal("matrices", {200, 3, 3}));
  matrices.insert(matrices.end(),
                  {outer({1, 2, 3}, {0, 0, 2}), outer({1, 2, 3}, {3, 1, 2}) + outer({0, 1, 0}, {1, 0, 0}), {}});
  for (const Mat3& m : matrices) {
    const Mat3 q = nearest_orthogonal(m), rest = m * transposed(q);
    const Mat3 unorthogonal = q * transposed(q) - kIdentity, asymmetry = rest - transposed(rest);
    EXPECT_LT(dot(unorthogonal, unorthogonal) + dot(asymmetry, asymmetry), 1e-24);
    EXPECT_GE(std::min({rest.x.x, rest.y.y, rest.z.z, dot(rest.x, cross(rest.y, rest.z))}), -1e-12);
  }
}

TEST(BandedLeastSquares, FindsTheUnknownsOfAChain) {
  const Vec3 want[] = {{1, 2, 3}, {-1, 0, 4}, {2, 2, -5}, {0, 7, 1}};
  const Mat3 own{{2, 1, 0}, {0, 3, 1}, {1, 0, 2}}, earlier = skew({1, -2, 0.5});
  BandedLeastSquares problem(4, 2);
  for (int i = 0; i < 4; ++i) {
    const int other = std::max(i - 2, 0);
    const BandedLeastSquares::Derivative derivatives[] = {{i, own}, {other, earlier}};
    problem.add(-(own * want[i] + earlier * want[other]), derivatives);
  }
  const std::vector<Vec3> got = problem.solve(0).value();
  for (int i = 0; i < 4; ++i) EXPECT_LT(norm(got[i] - want[i]), 1e-9);
  EXPECT_FALSE(BandedLeastSquares(1, 0).solve(0).has_value());
}

/// A walk whose rotations have been shaken, so that its feet slide.
class Guided : public ::testing::Test {
 protected:
  static constexpr int64_t kFrames = 12;

  Guided() {
    const data::MotionClip clip = data::generated_walks().clips[0];
    const auto frames = [&](const char* array) { return clip.read(array).narrow(0, 0, kFrames); };
    const RandomScope draws(0, 0, {});
    const auto state = [&](double noise) {
      return egoallo::state_of({{"betas", zeros({kFrames, 16})},
                                {"body_quats", frames("body_quats") + noise * random_normal("noise", {kFrames, 21, 4})},
                                {"contacts", frames("contacts")}},
                               false);
    };
    clean = state(0);
    shaken = state(0.02);
    cpf = unpack<Pose>(frames("T_world_cpf"));
  }

  Tensor clean, shaken;
  std::vector<Pose> cpf;
};

TEST_F(Guided, TheSolutionIsAMinimumOfTheCost) {
  const egoallo::Guidance problem(egoallo::Sequence(shaken), cpf,
                                  generic_body().skeleton(egoallo::Sequence(shaken).mean_betas()));
  const auto steepest_slope = [&](egoallo::Guidance::Rotations rotations) {
    double steepest = 0;
    for (int joint = 0; joint < egoallo::kBodyRotations; ++joint) {
      Quat& q = rotations[joint % kFrames][joint];
      const auto cost_at = [&, start = q](double step) {
        q = start * from_axis_angle(step * Vec3{0.6, -0.5, 0.6});
        return problem.cost(rotations);
      };
      steepest = std::max(steepest, std::abs(cost_at(1e-6) - cost_at(-1e-6)) / 2e-6);
    }
    return steepest;
  };
  EXPECT_LT(steepest_slope(problem.solve(egoallo::kPostIterations)), 1e-3 * steepest_slope(problem.predicted()));
}

TEST_F(Guided, ALongPathIsSolvedInPiecesAsItWouldBeWhole) {
  // There and back, again and again.
  std::vector<int64_t> frames;
  std::vector<Pose> path{cpf[0]};
  for (int64_t t = 0; t < 1000; ++t) {
    frames.push_back(std::abs((t + kFrames - 1) % (2 * kFrames - 2) - (kFrames - 1)));
    path.push_back(cpf[frames.back()]);
  }
  const Tensor state = index_select(shaken, 0, from_vector(frames));
  const egoallo::Sequence predicted(state);
  const auto whole =
      egoallo::Guidance(predicted, std::span(path).subspan(1), generic_body().skeleton(predicted.mean_betas()))
          .solve(egoallo::kInnerIterations);
  egoallo::guide(state.unsqueeze(0), {path}, generic_body(), egoallo::kInnerIterations);
  const egoallo::Sequence guided(state);
  double worst = 0;
  for (size_t t = 0; t < whole.size(); ++t) {
    for (int j = 0; j < egoallo::kBodyRotations; ++j)
      worst = std::max(worst, norm(to_axis_angle(inverse(whole[t][j]) * guided.rotations[t][j])));
  }
  EXPECT_LT(worst, 1e-3);
}

TEST_F(Guided, FeetSlideLessAndTheBodyComesCloserToTheTruth) {
  const auto body = [&](const Tensor& state) { return egoallo::Sequence(state).under(cpf, generic_body()); };
  const Foot toes[] = {{kLeftToe, 0.04}, {kRightToe, 0.04}};
  const Motion before = body(shaken);
  std::vector<Pose> path = cpf;
  path.insert(path.begin(), Pose{});
  egoallo::guide(shaken.unsqueeze(0), {path}, generic_body(), egoallo::kPostIterations);
  EXPECT_LT(foot_skate(body(shaken), toes, 0), 0.5 * foot_skate(before, toes, 0));
  EXPECT_LT(mpjpe(body(shaken), body(clean)), mpjpe(before, body(clean)));
}

}  // namespace
}  // namespace kinema::testing
