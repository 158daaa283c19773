#pragma once

#include <string>

#include "models/geometry/pose.h"

namespace kinema::egoallo {

/// Each figure's name, and its value for each sample.
using Figures = std::vector<std::pair<std::string, std::vector<double>>>;

/// Of several samples of one sequence's 22 body joints. The MPJPEs are in millimetres. "pampjpe" is what is left
/// once the sample is fitted to the label, and "pampjpe_authors" how far the label moves when it is fitted to the
/// sample.
Figures body_metrics(const std::vector<geometry::Motion>& samples, const geometry::Motion& label);

}  // namespace kinema::egoallo
