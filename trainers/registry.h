// The shipped models, by the names that follow "kinema-".
#pragma once

#include "trainers/core/model.h"
#include "trainers/core/program.h"

namespace kinema::trainers {

/// Each one's name, and what makes its command line and its recipe.
const std::map<std::string, Program (*)()>& shipped_models();

Program program_named(const std::string& name);

/// As `load<Kind>`, for a model that is known only by its name.
Model load(const std::string& name, const std::filesystem::path& source, const Overrides& overrides = {});

}  // namespace kinema::trainers
