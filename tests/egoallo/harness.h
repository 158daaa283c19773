#pragma once

#include "tests/trainers/harness.h"
#include "trainers/egoallo/recipe.h"

namespace kinema::testing {

inline const fs::path kEgoCases = "tests/cases/egoallo", kEgoSample = kEgoCases / "sample";

class EgoAllo : public Harness {};

}  // namespace kinema::testing
