// A robot's numbers come in any unit, and the policy's noise levels assume a fixed spread.
#pragma once

#include <vector>

#include "engine/core/tensor.h"

namespace kinema::vpp {

/// Of each component. Both are empty if there are none.
struct Statistics {
  /// Of [count, width]. A component that never changes gets a deviation of 1.
  static Statistics of(const Tensor& rows);

  /// Whether data with those statistics is within a factor of 3 of unit size, once it is standardised by these.
  bool suit(const Statistics& data) const;

  std::vector<double> mean, deviation;
};

/// Gives each component of the last axis a mean of 0 and the deviation `spread`. Without statistics it does nothing.
class Normalizer {
 public:
  Normalizer() = default;
  Normalizer(const Statistics& statistics, double spread, Device device);

  Tensor operator()(const Tensor& x) const;
  Tensor inverse(const Tensor& x) const;

 private:
  Tensor mean_, unit_;
};

}  // namespace kinema::vpp
