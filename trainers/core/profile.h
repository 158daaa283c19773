// What `--profile` and `describe` make of a Profiler's spans.
#pragma once

#include <filesystem>
#include <span>

#include "engine/core/precision.h"
#include "engine/core/profile.h"

namespace kinema::trainers {

enum class Cost { time, estimate, bytes };

/// A line for each kind of kernel, with its figures for one step, the costliest first. Times and estimates are then
/// given by shape too.
std::string kernel_table(std::span<const Span> spans, int64_t steps, Cost by = Cost::time);

/// The launches and bytes of one step, the least time that an H100 would need for them, and the sum of their estimates.
std::string roofline(std::span<const Span> spans, Precision precision);

/// In the Trace Event format, which Perfetto opens.
void write_trace(const std::filesystem::path& file, std::span<const Span> spans);

}  // namespace kinema::trainers
