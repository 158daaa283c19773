// Taking a folder for a run, without harm to what a user keeps in it.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace kinema::trainers {

/// Makes the folder and keeps other runs out of it. The system lets go when the process ends, however it ends. A run
/// that never began leaves nothing behind.
class RunFolder {
 public:
  explicit RunFolder(std::filesystem::path path);
  ~RunFolder();
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;

  /// As config.toml, unless that is the file `given` to this command, or any other of the user's.
  void write_config(const std::string& text, const std::filesystem::path& given) const;

 private:
  void claim();

  std::filesystem::path path_;
  int descriptor_ = -1;
  int64_t entries_at_first_ = 0;
};

/// Where a recipe may write the data that it makes up, in a run's folder or a scratch one.
std::filesystem::path claim_generated_data(const std::filesystem::path& folder);
/// The first rank writes there while the others wait. Returns that place.
std::filesystem::path generate_data(const std::filesystem::path& folder,
                                    const std::function<void(const std::filesystem::path&)>& write);

/// `stem` and a number: the latest that `resumes`, or else the next one.
std::filesystem::path numbered_folder(const std::filesystem::path& stem,
                                      const std::function<bool(const std::filesystem::path&)>& resumes);

/// A new folder NAME_TIME, with NAME as a link to it. If no checkpoint comes of it, the link is put back as it was.
class StampedFolder {
 public:
  explicit StampedFolder(const std::filesystem::path& name);
  ~StampedFolder();
  StampedFolder(const StampedFolder&) = delete;
  StampedFolder& operator=(const StampedFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path link_, path_, earlier_;
};

}  // namespace kinema::trainers
