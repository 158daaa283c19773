#include "trainers/core/profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "engine/io/file.h"

namespace kinema::trainers {
namespace {

/// Of some calls, for one step.
struct Total {
  double launches = 0, seconds = 0, estimate = 0, flops = 0, bytes = 0;
  const Span* first = nullptr;

  void add(const Span& span, double weight = 1) {
    launches += weight;
    seconds += weight * span.seconds;
    estimate += weight * span.on_h100.seconds;
    flops += weight * span.flops;
    bytes += weight * span.bytes;
    if (first == nullptr) first = &span;
  }
};

/// A step's calls in groups, the costliest first.
struct Ranking {
  std::vector<std::pair<std::string, Total>> groups;
  Total all;
  Cost by;

  Ranking(std::span<const Span> spans, int64_t steps, Cost given, std::string (*key)(const Span&)) : by(given) {
    std::map<std::string, Total> by_key;
    for (const Span& span : spans) {
      if (!span.is_kernel) continue;
      for (Total* total : {&by_key[key(span)], &all}) total->add(span, 1.0 / static_cast<double>(steps));
    }
    groups.assign(by_key.begin(), by_key.end());
    std::stable_sort(groups.begin(), groups.end(), [&](auto& a, auto& b) { return cost(a.second) > cost(b.second); });
  }

  double cost(const Total& total) const {
    return by == Cost::time ? total.seconds : by == Cost::estimate ? total.estimate : total.bytes;
  }
};

/// The peaks of an H100 SXM, from NVIDIA's data sheet, without sparsity.
constexpr double kBytesPerSecond = 3.35e12;
double flops_per_second(const Span& span, Precision precision) {
  if (span.name == "fp8_gemm") return 1979e12;
  if (precision == Precision::tf32_conv) precision = span.name.starts_with("conv") ? Precision::tf32 : Precision::fp32;
  return precision == Precision::fp32 ? 67e12 : precision == Precision::tf32 ? 494e12 : 989e12;
}

std::string table_by_kind(std::span<const Span> spans, int64_t steps, Cost by) {
  Ranking ranking(spans, steps, by, [](const Span& span) { return span.name; });
  ranking.groups.emplace_back("all kernels", ranking.all);
  std::string table = fmt::format("{:<28}{:>9}{:>11}{:>10}{:>8}", "a step's", "launches", "GFLOP", "MB", "share");
  if (by != Cost::bytes)
    table += fmt::format("{:>11}{:>10}{:>8}", by == Cost::time ? "ms" : "est. ms", "GFLOP/s", "GB/s");
  for (const auto& [name, total] : ranking.groups) {
    const double cost = ranking.cost(total);
    table += fmt::format("\n{:<28}{:>9.0f}{:>11.2f}{:>10.1f}{:>7.1f}%", name, total.launches, total.flops / 1e9,
                         total.bytes / 1e6, 100 * cost / ranking.cost(ranking.all));
    if (by == Cost::bytes || cost == 0) continue;
    table += fmt::format("{:>11.3f}{:>10.0f}{:>8.1f}", 1e3 * cost, total.flops / cost / 1e9, total.bytes / cost / 1e9);
  }
  return table;
}

std::string table_by_shape(std::span<const Span> spans, int64_t steps, Cost by, size_t most) {
  const Ranking ranking(spans, steps, by, [](const Span& span) { return span.name + " " + span.on_h100.operands; });
  const char* mark = by == Cost::time ? "" : "est. ";
  std::string table = fmt::format("{:>9}{:>7}{:>10}{:>10}{:>8}  call", concat(mark, "ms"), "calls", concat(mark, "us"),
                                  "GFLOP/s", "GB/s");
  for (const auto& [call, total] : std::span(ranking.groups).first(std::min(most, ranking.groups.size()))) {
    const double seconds = ranking.cost(total);
    table +=
        fmt::format("\n{:>9.3f}{:>7.0f}{:>10.1f}{:>10.0f}{:>8.0f}  {}", 1e3 * seconds, total.launches,
                    1e6 * seconds / total.launches, total.flops / seconds / 1e9, total.bytes / seconds / 1e9, call);
    for (const kernels::GpuKernel& kernel : total.first->launched)
      table += fmt::format(" | {:.48} {:.1f}", kernel.name, 1e6 * kernel.seconds);
  }
  return table;
}

}  // namespace

std::string kernel_table(std::span<const Span> spans, int64_t steps, Cost by) {
  constexpr size_t kMostTimedShapes = 40;  // the trace has the rest
  const std::string kinds = table_by_kind(spans, steps, by);
  if (by == Cost::bytes) return kinds;
  return kinds + "\n\n" + table_by_shape(spans, steps, by, by == Cost::time ? kMostTimedShapes : spans.size());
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
      "memory and {:.0f}% outside products\nby estimate, not a timing: {:.4g} ms on an H100 SXM",
      all.launches, all.bytes / 1e9, 1e3 * least, 100 * on_memory / least, 100 * outside_products / least,
      1e3 * all.estimate);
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
    if (span.is_kernel)
      event["args"] = {{"flops", span.flops}, {"bytes", span.bytes}, {"operands", span.on_h100.operands}};
    for (const kernels::GpuKernel& kernel : span.launched)
      event["args"]["kernels"].push_back({{"name", kernel.name}, {"us", 1e6 * kernel.seconds}});
    events.push_back(std::move(event));
  }
  io::write_file_atomically(file, nlohmann::json{{"traceEvents", events}}.dump());
}

}  // namespace kinema::trainers
