#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "cli/commands.h"
#include "cli/contents.h"

namespace kinema::cli {
namespace {

/// It holds every i64 and f64 exactly, and their squares do not overflow.
using Wide = long double;

struct Element {
  int64_t position = 0;  ///< in row-major order
  Wide got = 0, want = 0, distance = 0;
};

struct Difference {
  int64_t count = 0;  ///< of elements that are not equal
  Element first, largest;
  double error = 0;  ///< |got - want| / |want|; infinite if only one of two elements is finite
};

std::vector<Wide> widened(const Tensor& flat) {
  const auto widen = [](const auto& values) { return std::vector<Wide>(values.begin(), values.end()); };
  return flat.dtype() == DType::i64 ? widen(flat.to_vector<int64_t>()) : widen(flat.to_vector<double>());
}

/// Two NaNs count as equal.
Difference difference_of(const Tensor& got, const Tensor& want) {
  constexpr int64_t kAtOnce = 1 << 16;
  Difference difference;
  if (want.numel() == 0) return difference;
  const Tensor all_got = got.reshape({-1}), all_want = want.reshape({-1});
  Wide error = 0, norm = 0;
  for (int64_t start = 0; start < want.numel(); start += kAtOnce) {
    const int64_t count = std::min(kAtOnce, want.numel() - start);
    const auto a = widened(all_got.narrow(0, start, count)), b = widened(all_want.narrow(0, start, count));
    for (int64_t i = 0; i < count; ++i) {
      if (std::isfinite(b[i])) norm += b[i] * b[i];
      if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
      const Element element{start + i, a[i], b[i], std::isfinite(a[i] - b[i]) ? std::abs(a[i] - b[i]) : INFINITY};
      if (difference.count++ == 0) difference.first = element;
      if (element.distance > difference.largest.distance) difference.largest = element;
      error += element.distance * element.distance;
    }
  }
  if (difference.count > 0) difference.error = static_cast<double>(std::sqrt(error / norm));
  return difference;
}

/// "at [1, 0]: 0.5 against 0.25"
std::string describe(const Element& element, const Tensor& got, const Tensor& want) {
  Dims index = want.shape();
  for (int64_t axis = index.size() - 1, rest = element.position; axis >= 0; rest /= want.shape()[axis--])
    index[axis] = rest % want.shape()[axis];
  const auto show = [](Wide value, DType dtype) {
    if (!is_floating(dtype)) return concat(static_cast<int64_t>(value));
    return dtype == DType::f64 ? concat(static_cast<double>(value)) : fmt::format("{}", static_cast<float>(value));
  };
  return concat("at ", index, ": ", show(element.got, got.dtype()), " against ", show(element.want, want.dtype()));
}

}  // namespace

bool compare(const std::filesystem::path& first, const std::filesystem::path& second, const std::string& prefix,
             const CompareOptions& options) {
  require(options.tolerance >= 0 && std::isfinite(options.tolerance), "--tolerance must be finite and at least 0");
  const StateDict all_got = read_contents(first, prefix).tensors, all_want = read_contents(second, prefix).tensors;
  require(std::ranges::any_of(all_got, [&](const auto& entry) { return all_want.contains(entry.first); }), first,
          " and ", second, " have no tensor's name in common. `kinema inspect` lists them");

  int64_t compared = 0, differing = 0;
  std::pair<double, std::string> largest;
  const auto report = [&](const std::string& name, const std::string& how, const std::string& detail = "") {
    const bool is_first = differing++ == 0;
    fmt::print("{}{}: {}\n{}", is_first ? "first difference: " : "", name, how, is_first ? detail : "");
  };
  for (const auto& [name, got] : all_got) {
    const Tensor want = all_want.find(name);
    if (!want.defined()) {
      if (!options.common) report(name, concat("only in ", first));
      continue;
    }
    ++compared;
    if (got.shape() != want.shape()) {
      report(name, concat("the shape ", got.shape(), " against ", want.shape()));
      continue;
    }
    const Difference d = difference_of(got, want);
    if (d.error > largest.first) largest = {d.error, name};
    const bool must_be_exact = options.tolerance == 0 || !is_floating(got.dtype()) || !is_floating(want.dtype());
    if (must_be_exact ? d.count == 0 : d.error <= options.tolerance) continue;
    report(name, fmt::format("error {:.2g}, in {} of {} elements", d.error, d.count, want.numel()),
           concat("  first ", describe(d.first, got, want), "\n  largest ", describe(d.largest, got, want), '\n'));
  }
  for (const auto& [name, want] : all_want) {
    if (!options.common && !all_got.contains(name)) report(name, concat("only in ", second));
  }
  fmt::print(
      "{} tensors compared, {} differences{}\n", compared, differing,
      largest.first > 0 ? fmt::format("; the largest error is {:.2g}, in {}", largest.first, largest.second) : "");
  return differing == 0;
}

}  // namespace kinema::cli
