#include "models/vpp/normalizer.h"

#include <cmath>

#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"

namespace kinema::vpp {

Statistics Statistics::of(const Tensor& rows) {
  const Tensor x = rows.to(DType::f64), centre = kinema::mean(x, {0});
  const Tensor spread = sqrt(kinema::mean(pow(x - centre, 2), {0}));
  return {centre.to_vector<double>(), where(spread > 1e-6 * abs(centre), spread, 1).to_vector<double>()};
}

bool Statistics::suit(const Statistics& data) const {
  if (mean.empty() || mean.size() != data.mean.size() || deviation.size() != mean.size()) return false;
  double squares = 0;
  for (size_t i = 0; i < mean.size(); ++i)
    squares += std::pow(std::hypot(data.mean[i] - mean[i], data.deviation[i]) / deviation[i], 2);
  const double size = std::sqrt(squares / static_cast<double>(mean.size()));
  return size > 1.0 / 3 && size < 3;
}

Normalizer::Normalizer(const Statistics& statistics, double spread, Device device) {
  if (statistics.mean.empty()) return;
  mean_ = from_vector(statistics.mean).to(DType::f32).to(device);
  unit_ = (from_vector(statistics.deviation) / spread).to(DType::f32).to(device);
}

Tensor Normalizer::operator()(const Tensor& x) const { return mean_.defined() ? (x - mean_) / unit_ : x; }

Tensor Normalizer::inverse(const Tensor& x) const { return mean_.defined() ? x * unit_ + mean_ : x; }

}  // namespace kinema::vpp
