#include "models/metrics/frechet.h"

#include <Eigen/Eigenvalues>
#include <cmath>

#include "engine/ops/ops.h"

namespace kinema {
namespace {

Tensor covariance(const Tensor& features) {
  const Tensor centred = features - mean(features, {0});
  return matmul(centred.transpose(0, 1), centred) / (features.size(0) - 1);
}

/// The square root of a symmetric matrix. With fewer samples than features most eigenvalues are rounding noise: as in
/// the published FVD code, the tiniest stay as they are, and the others keep their sign.
Tensor root(const Tensor& matrix) {
  const int64_t n = matrix.size(0);
  const std::vector<double> entries = matrix.to_vector<double>();
  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver(
      Eigen::MatrixXd(Eigen::MatrixXd::Map(entries.data(), n, n)));
  std::vector<double> roots(solver.eigenvalues().data(), solver.eigenvalues().data() + n);
  for (double& value : roots)
    value = std::abs(value) < 1e-10 ? value : std::copysign(std::sqrt(std::abs(value)), value);
  const Tensor vectors = from_host(solver.eigenvectors().data(), {n, n}, DType::f64);  // one a row
  return matmul(vectors.transpose(0, 1) * from_vector(roots), vectors);
}

}  // namespace

double frechet_distance(const Tensor& a, const Tensor& b) {
  require(a.rank() == 2 && b.rank() == 2 && a.size(1) == b.size(1) && a.size(0) > 1 && b.size(0) > 1,
          "the Frechet distance needs two sets [n, width] of one width and at least two samples each, got ", a, " and ",
          b);
  const Tensor x = a.detach().to(Device::cpu()).to(DType::f64), y = b.detach().to(Device::cpu()).to(DType::f64);
  const Tensor x_covariance = covariance(x), y_covariance = covariance(y), x_root = root(x_covariance);
  const Tensor spread = x_covariance + y_covariance - 2 * root(matmul(matmul(x_root, y_covariance), x_root));
  const Tensor diagonal = spread.contiguous().as_strided({a.size(1)}, {a.size(1) + 1}, 0);
  return (sum_of_squares(mean(x, {0}) - mean(y, {0})) + sum(diagonal)).item();
}

}  // namespace kinema
