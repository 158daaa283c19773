#include <gmock/gmock.h>

#include "engine/core/random.h"
#include "engine/ops/ops.h"
#include "models/metrics/image.h"
#include "models/metrics/pose.h"
#include "tests/support/expect.h"

namespace kinema::testing {
namespace {

TEST(Metrics, PsnrIsOfEachImageAndCapped) {
  const Tensor truth = zeros({2, 3, 4, 4}),
               figures = psnr(truth + from_vector<float>({0.1F, 0}).reshape({2, 1, 1, 1}), truth);
  EXPECT_THAT(figures.to_vector<double>(), ::testing::Pointwise(::testing::DoubleNear(1e-4), {20.0, 100.0}));
}

TEST(Metrics, ProcrustesUndoesASimilarityOfEachFrame) {
  const RandomScope draws(0, 0, Device::cpu());
  const Tensor truth = random_normal("joints", {2, 5, 3}).to(DType::f64);
  const Tensor turned = stack({-truth.select(2, 1), truth.select(2, 0), truth.select(2, 2)}, 2);
  const Tensor moved = turned * from_vector<double>({2, 3}).reshape({2, 1, 1}) + 1;
  EXPECT_NEAR(mpjpe(truth + from_vector<double>({3, 4, 0}), truth)[1].item(), 5, 1e-12);
  EXPECT_LT(amax(mpjpe(procrustes_aligned(moved, truth), truth)).item(), 1e-9);
  EXPECT_GT(mpjpe(procrustes_aligned(moved, truth, 2, 1), truth)[1].item(), 0.1) << "the first frame's fit";
  EXPECT_REFUSED(mpjpe(truth, truth[0]), "of one shape");
}

}  // namespace
}  // namespace kinema::testing
