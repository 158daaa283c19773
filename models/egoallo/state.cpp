#include "models/egoallo/state.h"

#include "engine/ops/body.h"
#include "engine/ops/index.h"
#include "models/geometry/tensors.h"

namespace kinema::egoallo {

using namespace geometry;

Tensor state_of(const StateDict& batch, bool with_hands) {
  const auto floats = [&](const char* name) { return batch.at(name).to(DType::f32); };
  const auto matrices = [&](const char* name) { return quaternions_to_matrices(floats(name)).flatten(-3); };
  std::vector<Tensor> parts{floats("betas"), matrices("body_quats"), floats("contacts")};
  if (with_hands) parts.push_back(matrices("hand_quats"));
  return cat(parts, -1);
}

void project_matrices(const Tensor& state, const Part& part, bool proper) {
  const Tensor own = part.of(state);
  own.copy_(kinema::nearest_orthogonal(own.unflatten(-1, {-1, 3, 3}), !proper).flatten(-3));
}

Sequence::Sequence(const Tensor& state) {
  const Tensor host = state.to(Device::cpu());
  for (int64_t t = 0; t < host.size(0); ++t) {
    betas.push_back(kShape.of(host[t]).to_vector<double>());
    contacts.push_back(kContacts.of(host[t]).to_vector<double>());
    std::vector<Quat>& frame = rotations.emplace_back();
    for (const Part& part : {kBody, kHands}) {
      if (part.end() > host.size(1)) break;
      for (const Mat3& m : unpack<Mat3>(part.of(host[t]))) frame.push_back(to_quaternion(m));
    }
    frame.resize(kBodyRotations + kHandRotations);
  }
}

std::vector<double> Sequence::mean_betas() const {
  std::vector<double> mean(kBetas);
  for (const std::vector<double>& frame : betas) {
    for (int k = 0; k < kBetas; ++k) mean[k] += frame[k] / static_cast<double>(betas.size());
  }
  return mean;
}

Motion Sequence::under(std::span<const Pose> cpf, const BodyModel& body) const {
  Motion motion;
  for (size_t t = 0; t < rotations.size(); ++t)
    motion.push_back(body.skeleton(betas[t]).pose_under(cpf[t], std::span(rotations[t]).first(kBodyRotations)));
  return motion;
}

}  // namespace kinema::egoallo
