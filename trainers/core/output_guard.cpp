#include "trainers/core/output_guard.h"

#include <sys/stat.h>

#include "data/video.h"
#include "trainers/core/checkpoint.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

std::optional<std::pair<dev_t, ino_t>> inode_of(const fs::path& file) {
  struct stat status {};
  if (::stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return std::pair(status.st_dev, status.st_ino);
}

/// The entry that a rename would replace: links are followed up to its folder, but not beyond.
fs::path place_of(const fs::path& file) {
  return fs::weakly_canonical(fs::absolute(file).parent_path()) / file.filename();
}

/// A checkpoint of the authors' trainers that save through Accelerate.
bool is_accelerates(const fs::path& folder) {
  return fs::exists(folder / "optimizer.bin") && fs::exists(folder / "model.safetensors");
}

/// Whether a search for data could take it.
bool is_like_data(const fs::path& file) {
  const std::string type = data::extension_of(file);
  return type == ".bvh" || type == ".npz" || data::is_image_file(file) || data::is_video_file(file);
}

[[noreturn]] void refuse_input(const fs::path& file) {
  fail("cannot write ", file, ": it is an input of this command. Write elsewhere");
}

}  // namespace

OutputGuard::OutputGuard(const fs::path& named) : named_file_(inode_of(named)), observing_(io::observe_files(this)) {
  if (named.empty()) return;
  require_outside_checkpoints(named);
  named_ = place_of(named);
}

void OutputGuard::reading(const fs::path& file) {
  const std::optional<Inode> inode = inode_of(file);
  if (!inode) return;
  inputs_.insert(*inode);
  if (inode == named_file_) refuse_input(named_);
}

void OutputGuard::writing(const fs::path& file, const fs::path& draft) {
  if (io::is_temporary(file)) return;
  require_outside_checkpoints(file);
  const fs::path place = place_of(file), folder = place.parent_path();
  const std::string name = place.filename();
  data::Manifest& manifest = manifest_of(folder);
  const bool is_given = place == named_;

  if (fs::exists(fs::symlink_status(place))) {
    if (const auto inode = inode_of(place); inode && inputs_.contains(*inode)) refuse_input(file);
    require(!is_accelerates(folder), "cannot write ", file, ": it is part of a checkpoint. Write elsewhere");
    // A command that is run again may well write the same bytes, which only its draft can tell.
    const bool loses_nothing = draft.empty() ? named_file_.has_value() : io::have_same_bytes(place, draft);
    require(is_given || loses_nothing || manifest.vouches_for(name), "cannot write ", file,
            ": a file of that name is there, which Kinema does not know as its own. Move it, or write elsewhere");
  }
  if (draft.empty()) return;
  if (!is_given || is_like_data(place)) manifest.add(name, draft);
  inputs_.erase(inode_of(draft).value());  // the number may once have been that of a file that was read
}

data::Manifest& OutputGuard::manifest_of(const fs::path& folder) {
  const auto [entry, is_new] = manifests_.try_emplace(folder, folder);
  if (is_new) io::remove_abandoned_temporaries(folder);
  return entry->second;
}

}  // namespace kinema::trainers
