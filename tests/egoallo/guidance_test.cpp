// Guidance on the test device, against its cost as the authors define it, written out in f64.
#include "models/egoallo/guidance.h"

#include "data/motion/generated_walks.h"
#include "engine/core/random.h"
#include "engine/ops/algebra.h"
#include "engine/ops/index.h"
#include "engine/ops/matmul.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "models/geometry/tensors.h"
#include "models/metrics/pose.h"
#include "tests/egoallo/harness.h"

namespace kinema::testing {
namespace {

using namespace geometry;
using Rotations = std::vector<std::vector<Quat>>;

TEST(FrontalSolve, FindsTheUnknownsOfOverlappingBlocks) {
  const RandomScope draws(0, 0, {});
  for (const Dims& sizes : {Dims{4, 9, 3}, Dims{3, 108, 37}, Dims{1, 5, 2}, Dims{3, 1, 1}}) {
    const int64_t count = sizes[0], width = sizes[1], stride = sizes[2];
    const Tensor roots = random_normal("roots", {2, count, width, 2 * width});
    const Tensor blocks = matmul(roots, roots.transpose(2, 3)), damping = from_vector(std::vector{0.0F, 3.0F});
    const Tensor want = random_normal("x", {2, (count - 1) * stride + width});
    const Tensor vectors = empty({2, count, width});
    for (int64_t t = 0; t < count; ++t) {
      const Tensor own = want.narrow(1, t * stride, width), damped = damping.unsqueeze(1) * own;
      if (t + 1 < count) damped.narrow(1, stride, width - stride).fill_(0);
      vectors.select(1, t).copy_(sum(blocks.select(1, t) * own.unsqueeze(1), {2}) + damped);
    }
    const auto solve = [&](const Tensor& matrices) {
      const Device device = test_device();
      return frontal_solve(matrices.to(device), vectors.to(device), stride, damping.to(device)).to(Device::cpu());
    };
    EXPECT_LE(relative_error(solve(blocks), want), 1e-5) << concat(sizes);
    EXPECT_TRUE(std::isnan(solve(-blocks)[0][0].item())) << concat(sizes);
  }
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
      return egoallo::state_of({{"betas", noise * 25 * random_normal("betas", {kFrames, 16})},
                                {"body_quats", frames("body_quats") + noise * random_normal("noise", {kFrames, 21, 4})},
                                {"contacts", frames("contacts")}},
                               false);
    };
    clean = state(0);
    shaken = state(0.02);
    cpf = unpack<Pose>(frames("T_world_cpf"));
    for (Pose& pose : cpf) pose.rotation = normalized(pose.rotation);
  }

  /// Of states [paths, frames, width], all along one path.
  static Tensor guide(const Tensor& states, std::vector<Pose> path, int iterations, int64_t frames_at_once = 1024) {
    path.insert(path.begin(), Pose{});
    const Tensor guided = states.to(test_device()).clone();
    egoallo::Guidance(std::vector(states.size(0), path), generic_body(), test_device(), frames_at_once)(guided,
                                                                                                        iterations);
    return guided.to(Device::cpu());
  }

  double cost(const Rotations& q) const {
    const egoallo::Sequence predicted(shaken);
    const Rotations& given = predicted.rotations;
    const Skeleton skeleton = generic_body().skeleton(predicted.mean_betas());
    double total = 0;
    const auto add = [&](double weight, const Vec3& residual) { total += weight * weight * dot(residual, residual); };
    const auto from = [](const Quat& a, const Quat& b) { return inverse(a) * b; };
    for (int64_t t = 0; t < kFrames; ++t) {
      for (int j = 0; j < egoallo::kBodyRotations; ++j) {
        add(1, to_axis_angle(from(q[t][j], given[t][j])));
        if (t < 1) continue;
        add(10, to_axis_angle(from(from(q[t - 1][j], given[t - 1][j]), from(q[t][j], given[t][j]))));
        add(1, to_axis_angle(from(q[t - 1][j], q[t][j])));
        if (t > 1) add(5, to_axis_angle(from(from(q[t - 2][j], q[t - 1][j]), from(q[t - 1][j], q[t][j]))));
      }
      const auto place = [&](const Rotations& rotations, int64_t frame, Joint j) {
        return skeleton.pose_under(cpf[frame], rotations[frame])[j].position;
      };
      for (const Joint j : {kLeftHip, kRightHip, kSpine1, kSpine2, kSpine3})
        add(5, place(q, t, j) - place(given, t, j));
      if (t < 1) continue;
      for (const Joint j : {kLeftAnkle, kRightAnkle, kLeftToe, kRightToe})
        add(15 * (predicted.contacts[t - 1][j - 1] + predicted.contacts[t][j - 1]),
            place(q, t, j) - place(q, t - 1, j));
    }
    return total;
  }

  Tensor clean, shaken;
  std::vector<Pose> cpf;
};

TEST_F(Guided, TheSolutionIsAMinimumOfTheCost) {
  const auto steepest_slope = [&](const Tensor& state) {
    Rotations rotations = egoallo::Sequence(state).rotations;
    double steepest = 0;
    for (int joint = 0; joint < egoallo::kBodyRotations; ++joint) {
      Quat& q = rotations[joint % kFrames][joint];
      const auto cost_at = [&, start = q](double step) {
        q = start * from_axis_angle(step * Vec3{0.6, -0.5, 0.6});
        return cost(rotations);
      };
      steepest = std::max(steepest, std::abs(cost_at(1e-6) - cost_at(-1e-6)) / 2e-6);
    }
    return steepest;
  };
  EXPECT_LT(steepest_slope(guide(shaken.unsqueeze(0), cpf, egoallo::kPostIterations)[0]),
            1e-3 * steepest_slope(shaken));
}

TEST_F(Guided, APathDoesNotDependOnTheOthers) {
  const Tensor states = stack({clean * NAN, shaken, clean}, 0);
  const Tensor together = guide(states, cpf, 2, 2 * kFrames);
  for (const int64_t i : {1, 2}) EXPECT_LE(relative_error(together[i], guide(states.narrow(0, i, 1), cpf, 2)[0]), 1e-6);
}

TEST_F(Guided, OneFrameStaysAsItIs) {
  const Tensor state = shaken.narrow(0, 0, 1).unsqueeze(0);
  EXPECT_LE(relative_error(guide(state, {cpf[0]}, 1), state), 1e-6);
}

TEST_F(Guided, ALongPathIsSolvedInPiecesAsItWouldBeWhole) {
  if (test_device() != Device::cpu()) GTEST_SKIP() << "it takes a simulator minutes";
  // There and back, again and again.
  std::vector<int64_t> frames;
  std::vector<Pose> path;
  for (int64_t t = 0; t < 1100; ++t) {
    frames.push_back(std::abs((t + kFrames - 1) % (2 * kFrames - 2) - (kFrames - 1)));
    path.push_back(cpf[frames.back()]);
  }
  const Tensor state = index_select(shaken, 0, from_vector(frames)).unsqueeze(0);
  const Rotations whole = egoallo::Sequence(guide(state, path, egoallo::kInnerIterations, 1100)[0]).rotations,
                  pieces = egoallo::Sequence(guide(state, path, egoallo::kInnerIterations)[0]).rotations;
  double worst = 0;
  for (size_t t = 0; t < whole.size(); ++t) {
    for (int j = 0; j < egoallo::kBodyRotations; ++j)
      worst = std::max(worst, norm(to_axis_angle(inverse(whole[t][j]) * pieces[t][j])));
  }
  EXPECT_LT(worst, 1e-3);
}

TEST_F(Guided, FeetSlideLessAndTheBodyComesCloserToTheTruth) {
  egoallo::kShape.of(shaken).fill_(0);
  const auto body = [&](const Tensor& state) { return egoallo::Sequence(state).under(cpf, generic_body()); };
  const Foot toes[] = {{kLeftToe, 0.04}, {kRightToe, 0.04}};
  const Motion before = body(shaken), after = body(guide(shaken.unsqueeze(0), cpf, egoallo::kInnerIterations)[0]);
  EXPECT_LT(foot_skate(after, toes, 0), 0.5 * foot_skate(before, toes, 0));
  EXPECT_LT(mpjpe(after, body(clean)), mpjpe(before, body(clean)));
}

}  // namespace
}  // namespace kinema::testing
