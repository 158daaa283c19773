#pragma once

#include "engine/core/scoped.h"

namespace kinema::compiler {

/// In this scope a chain joins its product, and a sum its chain, on any device and at any size, so that small programs
/// can test that.
class ChainingEveryProduct {
 public:
  ChainingEveryProduct();

 private:
  Scoped<bool> everywhere_;
};

bool fuses_everywhere();

}  // namespace kinema::compiler
