#include "engine/ops/finite.h"

#include <algorithm>
#include <cmath>

#include "engine/ops/reduce.h"

namespace kinema {

std::string first_not_finite(const Tensor& x) {
  if (!is_floating(x.dtype()) || x.numel() == 0 || x.device() == Device::meta()) return "";
  if (std::isfinite(sum_of_squares(x.detach()).item())) return "";  // one pass settles nearly every case
  const std::vector<double> values = x.to_vector<double>();
  const auto bad = std::ranges::find_if(values, [](double value) { return !std::isfinite(value); });
  if (bad == values.end()) return "";
  return concat(std::isnan(*bad) ? "NaN" : "an infinity",
                x.rank() > 1 ? concat(" in row ", (bad - values.begin()) / x[0].numel()) : "");
}

}  // namespace kinema
