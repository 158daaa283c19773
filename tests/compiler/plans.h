#pragma once

#include <sstream>

#include "engine/compiler/compiler.h"
#include "engine/core/random.h"
#include "tests/support/expect.h"

namespace kinema::testing {

/// A compiler that notes what it plans.
class CompilerTest : public ::testing::Test {
 protected:
  static Tensor noise(const Dims& shape) { return random_normal("noise", shape); }

  /// The names of the calls that are planned for `work`.
  std::vector<std::string> calls_of(const auto& work) {
    plans.clear();
    compiled(work);
    std::vector<std::string> names;
    for (const std::string& plan : plans) {
      std::istringstream lines(plan);
      for (std::string line; std::getline(lines, line);) names.push_back(line.substr(0, line.find(' ')));
    }
    return names;
  }

  RandomScope draws{0, 0, test_device()};
  std::vector<std::string> plans;
  Compiler compiled{test_device(), {.show_plan = [this](const std::string& plan) { plans.push_back(plan); }}};
};

}  // namespace kinema::testing
