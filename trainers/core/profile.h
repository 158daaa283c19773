// What `--profile` and `describe` make of a Profiler's spans.
#pragma once

#include <filesystem>
#include <span>

#include "engine/core/precision.h"
#include "engine/core/profile.h"

namespace kinema::trainers {

/// A line for each kind of kernel, with its figures for one step, the costliest first. Spans without times are ranked
/// by their bytes.
std::string kernel_table(std::span<const Span> spans, int64_t steps);

/// The launches, FLOPs and bytes of one step, and the least time that an H100 would need for them.
std::string roofline(std::span<const Span> spans, Precision precision);

/// In the Trace Event format, which Perfetto opens.
void write_trace(const std::filesystem::path& file, std::span<const Span> spans);

}  // namespace kinema::trainers
