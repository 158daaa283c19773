// The commands of `kinema`. Each prints its result. `prefix` is as for read_contents.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace kinema::cli {

void inspect(const std::filesystem::path& path, const std::string& prefix);

/// The format is the one that `to`'s extension names.
void convert(const std::filesystem::path& from, const std::filesystem::path& to, const std::string& prefix);

struct CompareOptions {
  double tolerance = 0;  ///< of a tensor's relative L2 error
  bool common = false;   ///< a tensor that only one file has is no difference
};

/// Whether they agree.
bool compare(const std::filesystem::path& first, const std::filesystem::path& second, const std::string& prefix,
             const CompareOptions& options);

/// Tabulates the runs in `folders` by the settings that differ, with `metrics` as metrics.jsonl names them. `plot`, if
/// given, is an SVG file for their curves.
void tabulate_runs(const std::vector<std::string>& folders, std::vector<std::string> metrics,
                   const std::filesystem::path& plot);

/// Reports the machine, and returns whether the self-check passed. It ends the process if that takes over `seconds`.
bool examine_machine(const std::string& device, double seconds);

/// Runs `doctor` of the trainer whose configuration `words[0]` is, and returns its exit status.
int examine_config(std::span<char* const> words);

}  // namespace kinema::cli
