// Files and folders that must not outlive the work that needs them.
#pragma once

#include <filesystem>
#include <thread>

namespace kinema::io {

/// A hidden name in a folder. Whatever has that name at the end is removed.
class Temporary {
 public:
  explicit Temporary(const std::filesystem::path& folder);
  ~Temporary();
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// A folder of the user's own among the system's temporary files.
struct ScratchFolder : Temporary {
  ScratchFolder();
};

/// Whether `path` is a Temporary of this process, or lies in one.
bool is_temporary(const std::filesystem::path& path);

/// Removes the temporaries that killed processes of this machine have left in `folder`.
void remove_abandoned_temporaries(const std::filesystem::path& folder);

/// While it lives, SIGINT, SIGTERM and SIGHUP remove every Temporary before they end the process.
class TidyExit {
 public:
  TidyExit();
  ~TidyExit();
  TidyExit(const TidyExit&) = delete;
  TidyExit& operator=(const TidyExit&) = delete;

 private:
  std::thread tidier_;
};

}  // namespace kinema::io
