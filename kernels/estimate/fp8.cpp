// FP8. The product was fitted to 36 timings of cuBLASLt. Quantising has not been timed, and is given a share of the
// memory's rate.
#include "kernels/fp8/fp8.h"

#include "kernels/estimate/models.h"

namespace kinema::kernels::h100 {
namespace {

Estimate quantise(const Quantise& call, const Premises&) {
  constexpr double kShare = 0.9;
  return taking(4 * kLaunch + time_to_move(call.bytes()) / kShare, {call.codes, call.transposed, call.x});
}

Estimate scaled_gemm(const ScaledGemm& call, const Premises&) {
  constexpr double kStart = 4.8, kEnds = 108, kRate = 1433e6;
  const auto& [bias, addend, activation] = call.epilogue;
  const View& out = call.out;
  const double area = padded(out.size(1), 128) * padded(out.size(2), 128);
  double time = overlapped(2.8, {2 * area * (padded(call.a.size(2), 64) + kEnds) / kRate, time_to_move(call.bytes())});
  if (area < 56 * 128 * 128) time *= 1.6;  // a narrow layer's weight gradient leaves multiprocessors idle
  if (is_present(bias) && is_present(addend)) time += 1.1 * time_to_move(out.bytes());  // as in 16 bits
  return taking(kStart + time, {out, call.a, call.b, bias, addend});
}

}  // namespace

void add_fp8(Models& models) {
  models.add(quantise);
  models.add(scaled_gemm);
}

}  // namespace kinema::kernels::h100
