#pragma once

#include "tests/trainers/harness.h"

namespace kinema::testing {

inline const fs::path kDcaeCases = "tests/cases/dcae";

class Dcae : public Harness {};

}  // namespace kinema::testing
