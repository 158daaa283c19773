// The one search of a folder for data of any kind.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace kinema::data {

struct ScanOptions {
  std::function<bool(const std::filesystem::path&)> wanted;
  /// Is told of each kind of entry that was passed over, in a line.
  std::function<void(const std::string&)> on_note;
  /// For data that Kinema is meant to have made, such as latents. Otherwise its files count only if there is no other.
  bool takes_outputs = false;
  /// Whether a folder is found as a file would be, and not searched.
  std::function<bool(const std::filesystem::path&)> is_one_item = [](const auto&) { return false; };
  /// Names by which a run knows its items. Those that are still there are found, whatever else applies to them.
  std::vector<std::string> known;
};

/// The wanted files at any depth, sorted, and relative to `root`. Hidden entries and run folders are passed over. Links
/// are followed, but a file has one name however many lead to it: one in a split's folder if there is any, and then one
/// without links.
std::vector<std::string> scan_folder(const std::filesystem::path& root, const ScanOptions& options);

/// The same as whole paths. A file, or a folder that is one item, stands for itself.
std::vector<std::filesystem::path> find_files(const std::filesystem::path& source, const ScanOptions& options);

}  // namespace kinema::data
