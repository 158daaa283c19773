#include "cli/plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace kinema::cli {
namespace {

constexpr int kWidth = 760, kLeft = 70, kRight = 730, kTitle = 36, kPlot = 240, kPanel = 310, kLine = 18, kTicks = 4;
/// Okabe and Ito's, which most eyes tell apart. Later curves take them again, dashed.
constexpr const char* kColours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"};

std::string stroke(size_t curve) {
  const size_t round = curve / std::size(kColours);
  return fmt::format(R"(fill="none" stroke="{}" stroke-width="2" stroke-linecap="round" stroke-dasharray="{}")",
                     kColours[curve % std::size(kColours)], round == 0 ? "none" : fmt::format("{} 5", 3 * round));
}

std::string text(double x, double y, const char* anchor, const std::string& words) {
  std::string escaped;
  for (const char c : words) escaped += c == '<' ? "&lt;" : c == '&' ? "&amp;" : c == '>' ? "&gt;" : std::string(1, c);
  return fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\">{}</text>\n", x, y, anchor, escaped);
}

std::string draw(const Panel& panel, int top) {
  double last = 1, low = INFINITY, high = -INFINITY;
  for (const Curve& curve : panel.curves) {
    for (const Point& point : curve) {
      last = std::max(last, point.step);
      low = std::min(low, point.value);
      high = std::max(high, point.value);
    }
  }
  if (!std::isfinite(low)) low = 0;
  if (high <= low) high = low + std::max(std::abs(low), 1.0);
  const bool is_log = low > 0 && high > 10 * low;
  const auto x_of = [&](double share) { return kLeft + (kRight - kLeft) * share; };
  const auto y_of = [&](double share) { return top + kTitle + kPlot * (1 - share); };

  std::string svg = text(kLeft, top + kTitle - 12, "start", panel.title + " by step");
  for (int tick = 0; tick <= kTicks; ++tick) {
    const double share = static_cast<double>(tick) / kTicks;
    const double value = is_log ? low * std::pow(high / low, share) : std::lerp(low, high, share);
    svg += fmt::format("<path d=\"M{} {:.1f}H{}\" stroke=\"#ddd\"/>\n", kLeft, y_of(share), kRight);
    svg += text(kLeft - 6, y_of(share) + 4, "end", fmt::format("{:.3g}", value));
    svg += text(x_of(share), y_of(0) + kLine, "middle", fmt::format("{:.0f}", share * last));
  }
  for (size_t i = 0; i < panel.curves.size(); ++i) {
    std::string points;
    for (const Point& point : panel.curves[i]) {
      const double share =
          is_log ? std::log(point.value / low) / std::log(high / low) : (point.value - low) / (high - low);
      points += fmt::format("{:.1f},{:.1f} ", x_of(point.step / last), y_of(share));
    }
    if (panel.curves[i].size() == 1) points += points;  // a dot
    svg += fmt::format("<polyline {} points=\"{}\"/>\n", stroke(i), points);
  }
  return svg;
}

}  // namespace

std::string plot_svg(const std::vector<Panel>& panels, const std::vector<std::string>& labels) {
  std::string body;
  int y = 0;
  for (const Panel& panel : panels) body += draw(panel, std::exchange(y, y + kPanel));
  for (size_t i = 0; i < labels.size(); ++i) {
    y += kLine;
    body +=
        fmt::format("<path d=\"M{} {}h30\" {}/>\n", kLeft, y - 4, stroke(i)) + text(kLeft + 38, y, "start", labels[i]);
  }
  return fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{}\" height=\"{}\" font-family=\"sans-serif\" "
      "font-size=\"12\">\n"
      "<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}</svg>\n",
      kWidth, y + kLine, body);
}

}  // namespace kinema::cli
