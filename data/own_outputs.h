// Telling what Kinema wrote from a user's files. The first may be replaced and is no data; the second is the reverse.
#pragma once

#include <filesystem>
#include <set>
#include <string>

namespace kinema::data {

/// The file that every run folder has from its first moment.
inline constexpr const char* kRunMark = "starts.jsonl";
/// What a run fills with files of its own choosing.
inline constexpr const char* kRunSubfolders[] = {"activations", "checkpoints", "logs", "samples"};

bool is_run_folder(const std::filesystem::path& folder);

/// The files that Kinema wrote into a folder: a hidden list of their sizes, names and checksums.
class Manifest {
 public:
  static constexpr const char* kFileName = ".kinema-outputs";

  explicit Manifest(std::filesystem::path folder);

  /// Whether a file of that name is there with a size that is listed.
  bool lists(const std::string& name) const;
  /// Whether it also has the bytes that were written.
  bool vouches_for(const std::string& name) const;
  /// Before `draft` takes that name, so that the list is right wherever the process is killed.
  void add(const std::string& name, const std::filesystem::path& draft);

 private:
  std::filesystem::path folder_;
  std::set<std::string> lines_;
};

}  // namespace kinema::data
