// Video Prediction Policy's reference cases, on the test device.
#include "tests/trainers/harness.h"

namespace kinema::testing {
namespace {

class VppCase : public Harness, public ::testing::WithParamInterface<std::string> {};

TEST_P(VppCase, MatchesTheAuthorsCode) { expect_case_to_match("vpp", fs::path("tests/cases/vpp") / GetParam()); }

INSTANTIATE_TEST_SUITE_P(, VppCase,
                         ::testing::Values("features", "rollout", "sample", "samplers", "text", "train",
                                           "train_options", "train_pixels", "transforms", "vae"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace kinema::testing
