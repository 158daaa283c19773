// The configuration that a command line names.
#pragma once

#include "trainers/core/program.h"

namespace kinema::trainers {

/// `named`, if it exists. Otherwise "configs/vqvae/tiny.toml" and, for the recipe "vqvae", plain "tiny" are among those
/// installed with the program. If there is no such one either, it is `named` again.
std::filesystem::path find_config(const std::filesystem::path& named, const std::string& recipe);

/// TOML, or the authors' YAML if the program reads that.
Assignments read_config(const std::filesystem::path& file, const Program& program);

}  // namespace kinema::trainers
