// Curves as an SVG picture.
#pragma once

#include <string>
#include <vector>

namespace kinema::cli {

struct Point {
  double step, value;
};
using Curve = std::vector<Point>;

struct Panel {
  std::string title;
  std::vector<Curve> curves;  ///< one for each label, and possibly empty
};

/// The panels one under another, and then the legend. A panel whose values span a factor of ten is logarithmic.
std::string plot_svg(const std::vector<Panel>& panels, const std::vector<std::string>& labels);

}  // namespace kinema::cli
