// What the models share: the card's measured rates, and the table that holds them. Times are in microseconds.
#pragma once

#include <cmath>
#include <functional>
#include <unordered_map>

#include "kernels/common/view.h"
#include "kernels/estimate/estimate.h"

namespace kinema::kernels::h100 {

inline constexpr double kLaunch = 1.8;
inline constexpr int kMultiprocessors = 132;

inline double time_to_move(double bytes) { return bytes / 3.0e6; }

inline double time_to_multiply(double flops, DType dtype, const Premises& premises) {
  return flops / (is_half(dtype) ? 778e6 : dtype == DType::f32 && premises.tf32 ? 415e6 : 51e6);
}

/// Of things that go on together. The higher the power, the better they hide behind the longest.
inline double overlapped(double power, std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, power);
  return std::pow(sum, 1 / power);
}

/// The meta device's views have no address, so `operator bool` would call them absent.
inline bool is_present(const View& view) { return view.bytes() > 0; }

inline double padded(int64_t size, int64_t tile) { return static_cast<double>(round_up(size, tile)); }

/// `options` follow those of the operands that are present.
Estimate taking(double microseconds, std::initializer_list<View> operands, std::string_view options = "");

class Models {
 public:
  template <class Call>
  void add(Estimate (*model)(const Call&, const Premises&)) {
    by_name[Call::kName] = [model](const void* call, const Premises& premises) {
      return model(*static_cast<const Call*>(call), premises);
    };
  }

  std::unordered_map<std::string_view, std::function<Estimate(const void*, const Premises&)>> by_name;
};

void add_attention(Models& models);
void add_fp8(Models& models);
void add_passes(Models& models);
void add_products(Models& models);

}  // namespace kinema::kernels::h100
