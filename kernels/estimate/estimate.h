// How long a call would take on an H100 SXM, worked out from its shapes alone. See "Estimates" in docs/performance.md.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace kinema::kernels {

struct Estimate {
  double seconds = 0;
  std::string operands;  ///< the types and sizes of those that matter, results first
};

/// What an estimate supposes.
struct Premises {
  bool tf32 = false;  ///< as in a Context
  /// The kernels are those of the commit that an H100 timed, whose calls the models are checked against.
  bool as_timed = false;
};

namespace detail {
/// Nothing if that contract has no model of its own.
std::optional<Estimate> estimate_by_model(std::string_view name, const void* call, const Premises& premises);
/// For a kernel that is specialised, or whose products run on tensor cores in 16 bits.
Estimate estimate_by_roofline(double flops, double bytes);
}  // namespace detail

template <class Call>
Estimate estimate(const Call& call, const Premises& premises = {}) {
  if (auto modelled = detail::estimate_by_model(Call::kName, &call, premises)) return *std::move(modelled);
  double flops = 0, bytes = 0;
  if constexpr (requires { call.flops(); }) flops = call.flops();
  if constexpr (requires { call.bytes(); }) bytes = static_cast<double>(call.bytes());
  return detail::estimate_by_roofline(flops, bytes);
}

}  // namespace kinema::kernels
