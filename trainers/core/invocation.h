#pragma once

#include "trainers/core/settings.h"

namespace kinema::trainers {

/// What a user asked for.
struct Invocation {
  std::filesystem::path source;  ///< the run, checkpoint or case
  std::filesystem::path out;
  Assignments settings;
  bool json = false;
};

}  // namespace kinema::trainers
