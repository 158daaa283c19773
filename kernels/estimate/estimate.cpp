#include "kernels/common/error.h"
#include "kernels/estimate/models.h"

namespace kinema::kernels {

Estimate h100::taking(double microseconds, std::initializer_list<View> operands, std::string_view options) {
  std::string text;
  for (const View& view : operands) {
    if (!is_present(view)) continue;
    text += concat(text.empty() ? "" : " ", view.dtype, '[');
    for (int axis = 0; axis < view.sizes.size(); ++axis)
      text += concat(axis > 0 ? "x" : "", view.stride(axis) != 0 ? view.size(axis) : 1);
    text += ']';
  }
  return {microseconds / 1e6, text.append(options)};
}

std::optional<Estimate> detail::estimate_by_model(std::string_view name, const void* call, const Premises& premises) {
  static const h100::Models models = [] {
    h100::Models all;
    for (auto add : {h100::add_attention, h100::add_fp8, h100::add_passes, h100::add_products}) add(all);
    return all;
  }();
  const auto found = models.by_name.find(name);
  if (found == models.by_name.end()) return std::nullopt;
  return found->second(call, premises);
}

Estimate detail::estimate_by_roofline(double flops, double bytes) {
  using namespace h100;
  constexpr double kShare = 0.95;
  const double least = overlapped(3, {time_to_multiply(flops, DType::bf16, {}), time_to_move(bytes)});
  return taking(kLaunch + least / kShare, {});
}

}  // namespace kinema::kernels
