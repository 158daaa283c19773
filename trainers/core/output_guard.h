// The one rule for what a command may write.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>

#include "data/own_outputs.h"
#include "engine/io/file.h"
#include "engine/io/temporary.h"

namespace kinema::trainers {

/// While it lives, this thread replaces no file that it has read, nothing in a checkpoint, and beside `named` only what
/// Kinema itself wrote. Files are known by their inodes, so links and relative paths make no difference. A signal that
/// ends the process leaves no partial file.
class OutputGuard final : io::FileObserver {
 public:
  /// `named` is the file or folder that the user gave, if any.
  explicit OutputGuard(const std::filesystem::path& named);

 private:
  using Inode = std::pair<dev_t, ino_t>;

  void reading(const std::filesystem::path& file) override;
  void writing(const std::filesystem::path& file, const std::filesystem::path& draft) override;
  data::Manifest& manifest_of(const std::filesystem::path& folder);

  std::filesystem::path named_;
  std::optional<Inode> named_file_;  ///< if it was there at the start
  std::set<Inode> inputs_;
  std::map<std::filesystem::path, data::Manifest> manifests_;
  io::TidyExit tidy_exit_;
  Scoped<io::FileObserver*> observing_;
};

}  // namespace kinema::trainers
