#include "trainers/core/profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "engine/io/file.h"

namespace kinema::trainers {
namespace {

struct Total {
  double launches = 0, seconds = 0, flops = 0, bytes = 0;

  void add(const Span& span, double weight = 1) {
    launches += weight;
    seconds += weight * span.seconds;
    flops += weight * span.flops;
    bytes += weight * span.bytes;
  }
};

/// The peaks of an H100 SXM, from NVIDIA's data sheet, without sparsity.
constexpr double kBytesPerSecond = 3.35e12;
double flops_per_second(const Span& span, Precision precision) {
  if (precision == Precision::tf32_conv) precision = span.name.starts_with("conv") ? Precision::tf32 : Precision::fp32;
  return precision == Precision::fp32 ? 67e12 : precision == Precision::tf32 ? 494e12 : 989e12;
}

}  // namespace

std::string kernel_table(std::span<const Span> spans, int64_t steps) {
  std::map<std::string, Total> by_name;
  Total all;
  for (const Span& span : spans) {
    if (!span.is_kernel) continue;
    for (Total* total : {&by_name[span.name], &all}) total->add(span, 1.0 / static_cast<double>(steps));
  }
  const bool is_timed = all.seconds > 0;
  const auto cost = [&](const Total& total) { return is_timed ? total.seconds : total.bytes; };
  std::vector<std::pair<std::string, Total>> rows(by_name.begin(), by_name.end());
  std::stable_sort(rows.begin(), rows.end(), [&](auto& a, auto& b) { return cost(a.second) > cost(b.second); });
  rows.emplace_back("all kernels", all);

  std::string table = fmt::format("{:<28}{:>9}{:>11}{:>10}{:>8}", "a step's", "launches", "GFLOP", "MB", "share");
  if (is_timed) table += fmt::format("{:>11}{:>10}{:>8}", "ms", "GFLOP/s", "GB/s");
  for (const auto& [name, total] : rows) {
    table += fmt::format("\n{:<28}{:>9.0f}{:>11.2f}{:>10.1f}{:>7.1f}%", name, total.launches, total.flops / 1e9,
                         total.bytes / 1e6, 100 * cost(total) / cost(all));
    if (total.seconds == 0) continue;
    table += fmt::format("{:>11.3f}{:>10.0f}{:>8.1f}", 1e3 * total.seconds, total.flops / total.seconds / 1e9,
                         total.bytes / total.seconds / 1e9);
  }
  return table;
}

std::string roofline(std::span<const Span> spans, Precision precision) {
  Total all;
  double least = 0, on_memory = 0, outside_products = 0;
  for (const Span& span : spans) {
    if (!span.is_kernel) continue;
    all.add(span);
    const double computing = span.flops / flops_per_second(span, precision), moving = span.bytes / kBytesPerSecond;
    least += std::max(computing, moving);
    if (moving > computing) on_memory += moving;
    if (span.flops == 0) outside_products += moving;
  }
  return fmt::format(
      "by count: {:.0f} kernel calls move at least {:.4g} GB; at an H100's peaks, {:.3g} ms, {:.0f}% of it bound by "
      "memory and {:.0f}% outside products",
      all.launches, all.bytes / 1e9, 1e3 * least, 100 * on_memory / least, 100 * outside_products / least);
}

void write_trace(const std::filesystem::path& file, std::span<const Span> spans) {
  nlohmann::json events = nlohmann::json::array();
  for (const Span& span : spans) {
    nlohmann::json event{{"name", span.name},
                         {"cat", span.is_kernel ? "kernel" : "range"},
                         {"ph", "X"},
                         {"pid", 0},
                         {"tid", 0},
                         {"ts", 1e6 * span.start},
                         {"dur", 1e6 * span.seconds}};
    if (span.is_kernel) event["args"] = {{"flops", span.flops}, {"bytes", span.bytes}};
    events.push_back(std::move(event));
  }
  io::write_file_atomically(file, nlohmann::json{{"traceEvents", events}}.dump());
}

}  // namespace kinema::trainers
