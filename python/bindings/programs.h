// A trainer's command line, as the main function of a Python script.
#pragma once

#include "trainers/core/program.h"

namespace kinema::python {

using Words = std::vector<std::string>;

/// With the GIL, which it releases. `script` is the command that started this process. Returns the exit status.
int run(trainers::Program program, const Words& script, const Words& words);

}  // namespace kinema::python
