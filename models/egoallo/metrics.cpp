#include "models/egoallo/metrics.h"

#include "engine/ops/reduce.h"
#include "models/geometry/skeleton.h"
#include "models/metrics/pose.h"

namespace kinema::egoallo {

using namespace geometry;

Figures body_metrics(const std::vector<Motion>& samples, const Motion& label) {
  constexpr Foot kFeet[] = {{kLeftAnkle, 0.08}, {kRightAnkle, 0.08}, {kLeftToe, 0.04}, {kRightToe, 0.04}};
  double lowest = INFINITY;
  for (const Motion& sample : samples) {
    for (const std::vector<Pose>& joints : sample) {
      for (int j = 1; j < kBodyJoints; ++j) lowest = std::min(lowest, joints[j].position.z);
    }
  }

  Figures figures;
  const auto add = [&](const char* name, const auto& measure) {
    std::vector<double>& values = figures.emplace_back(name, std::vector<double>()).second;
    for (const Motion& sample : samples) values.push_back(measure(sample));
  };
  const Tensor truth = positions_of(label);
  const auto error_of = [&](const Tensor& points) { return 1000 * mean(mpjpe(points, truth)).item(); };
  add("mpjpe", [&](const Motion& m) { return error_of(positions_of(m)); });
  add("pampjpe", [&](const Motion& m) { return error_of(procrustes_aligned(positions_of(m), truth)); });
  add("pampjpe_authors", [&](const Motion& m) { return error_of(procrustes_aligned(truth, positions_of(m))); });
  add("T_head", [&](const Motion& m) { return position_error(m, label, kHead); });
  add("head_ori", [&](const Motion& m) { return orientation_error(m, label, kHead); });
  add("foot_contact", [&](const Motion& m) { return touches_floor(m, kFeet) ? 1.0 : 0.0; });
  add("foot_skate", [&](const Motion& m) { return foot_skate(m, kFeet, lowest); });
  return figures;
}

}  // namespace kinema::egoallo
