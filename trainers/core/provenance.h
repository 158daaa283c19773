#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/core/device.h"

namespace kinema::trainers {

extern const char* const kCommit;  ///< made by the build

/// The files of the libraries that matter to results. Their names hold their versions.
std::vector<std::string> loaded_libraries();

/// One JSON object on one line: when and how this process was started, the build, its libraries, and the hardware.
std::string describe_process(Device device, int64_t first_step);

/// Whether the run in `folder` was ever started with this process's command line, give or take --resume.
bool was_started_like_this(const std::filesystem::path& folder);

/// This process's resident memory now.
int64_t resident_bytes();
/// The most that it has been.
int64_t peak_resident_bytes();
/// Seconds since the system started this process, so with the loading of its libraries. Exact to a clock tick.
double process_age();

}  // namespace kinema::trainers
