// For Gaussian data the ideal denoiser and the end of the probability-flow ODE are known in closed form.
#include <gmock/gmock.h>

#include <cmath>

#include "engine/core/random.h"
#include "engine/ops/ops.h"
#include "models/diffusion/ddpm.h"
#include "models/diffusion/solvers.h"
#include "tests/support/compare.h"
#include "tests/support/expect.h"

namespace kinema::testing {
namespace {

using namespace diffusion;

constexpr double kDeviation = 0.5, kVariance = kDeviation * kDeviation;

class Diffusion : public ::testing::Test {
 protected:
  const RandomScope draws{0, 0, Device::cpu()};
  const NoiseSchedule schedule{BetaSchedule::linear, 1000};
  const TimestepDenoiser ideal = [this](const Tensor& x_t, int64_t timestep) {
    const double alpha_bar = schedule.alpha_bar(timestep);
    return x_t * (std::sqrt(alpha_bar) * kVariance / (alpha_bar * kVariance + 1 - alpha_bar));
  };
};

TEST_F(Diffusion, TheLinearScheduleIsThePapers) {
  EXPECT_EQ(schedule.alpha_bar(-1), 1);
  EXPECT_DOUBLE_EQ(schedule.alpha_bar(0), 0.9999);
  EXPECT_NEAR(schedule.alpha_bar(999), 4.0358e-5, 1e-9);
  EXPECT_THAT(respaced_timesteps("4", 1000), ::testing::ElementsAre(999, 666, 333, 0));
  EXPECT_THAT(respaced_timesteps("ddim4", 1000), ::testing::ElementsAre(750, 500, 250, 0));
  EXPECT_REFUSED(respaced_timesteps("1001", 1000), "from 1 to 1000");
}

TEST_F(Diffusion, EachSampleIsNoisedToItsOwnTimestep) {
  const Tensor x_t = Noising(schedule, Device::cpu())(ones({2, 3}), from_vector<int64_t>({0, 999}), full({2, 3}, 2));
  EXPECT_NEAR(x_t[0][2].item(), std::sqrt(0.9999) + 2 * 0.01, 1e-6);
  EXPECT_NEAR(x_t[1][0].item(), std::sqrt(4.0358e-5) + 2 * std::sqrt(1 - 4.0358e-5), 1e-6);
}

TEST_F(Diffusion, DdimFollowsTheFlowOrKeepsItsDistribution) {
  const Tensor noise = random_normal("x", {20000});
  const std::vector<int64_t> timesteps = respaced_timesteps("1000", 1000);
  EXPECT_LT(relative_error(Ddim()(schedule, ideal, noise, timesteps), kDeviation * noise), 0.01);

  const Ddim ancestral{.deviation = [&](int64_t from, int64_t to) { return schedule.posterior_deviation(from, to); }};
  const Tensor x = ancestral(schedule, ideal, noise, timesteps);
  EXPECT_NEAR(mean(x * x).item(), kVariance, 0.05 * kVariance);
  EXPECT_LT(std::abs(mean(x * noise).item()), 0.02);
}

TEST_F(Diffusion, EverySolverRunsAModelOfTimesteps) {
  using enum Solver::Method;
  const Tensor noise = random_normal("x", {64});
  for (const Solver::Method method : {ddim, euler, heun, dpm, dpmpp_2s, dpmpp_2m}) {
    const Solver solver{
        .method = method, .steps = 200, .sigma_min = schedule.sigma(0), .sigma_max = schedule.sigma(999)};
    const RandomScope same_noise(0, 0, Device::cpu());
    const Tensor x = solver(schedule.by_sigma(ideal), {64});
    EXPECT_LT(relative_error(x, kDeviation * noise), 0.02) << static_cast<int>(method);
  }
}

}  // namespace
}  // namespace kinema::testing
