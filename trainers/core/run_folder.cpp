#include "trainers/core/run_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <fstream>

#include "data/own_outputs.h"
#include "engine/io/file.h"
#include "engine/io/temporary.h"
#include "trainers/core/job.h"
#include "trainers/core/log.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfigFile = "config.toml";
/// What a run replaces. The rest it only adds to.
constexpr const char* kReplaced[] = {"activations", "metrics.jsonl", "samples", "trace.json"};

int64_t count_entries(const fs::path& folder) {
  std::error_code absent;
  return std::distance(fs::directory_iterator(folder, absent), {});
}

bool has_begun(const fs::path& folder) { return data::is_run_folder(folder) && !fs::is_empty(folder / data::kRunMark); }

bool has_checkpoints(const fs::path& folder) {
  return fs::exists(folder) && !locate_checkpoints(folder, Prefer::last).empty();
}

void touch(const fs::path& file) { require(std::ofstream(file, std::ios::app).good(), "cannot write ", file); }

}  // namespace

RunFolder::RunFolder(fs::path path) : path_(std::move(path)) {
  require_outside_checkpoints(path_);
  require(!fs::exists(path_ / "last/state.toml"), path_,
          " holds a run's checkpoints. Give the folder above it as --out");
  if (!data::is_run_folder(path_) && !has_checkpoints(path_)) {
    for (const char* name : kReplaced) {
      require(!fs::exists(path_ / name) || fs::is_empty(path_ / name), "a run would write over ", path_ / name,
              ". Move it, or choose another --out");
    }
  }
  io::make_directories(path_);
  descriptor_ = open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  try {
    claim();
  } catch (...) {
    close(descriptor_);
    throw;
  }
}

void RunFolder::claim() {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
    require(errno != EWOULDBLOCK, "another run is using ", path_, ". Wait for it, or choose another --out");
    note(concat("warning: this file system has no locks, so nothing keeps a second run out of ", path_));
  }
  for (const char* folder : {"", "activations", "samples"}) io::remove_abandoned_temporaries(path_ / folder);
  if (data::is_run_folder(path_)) return;
  touch(path_ / data::kRunMark);
  entries_at_first_ = count_entries(path_);
}

RunFolder::~RunFolder() {
  if (count_entries(path_) == entries_at_first_) unlink((path_ / data::kRunMark).c_str());
  rmdir(path_.c_str());  // only if it is empty
  close(descriptor_);
}

void RunFolder::write_config(const std::string& text, const fs::path& given) const {
  const fs::path file = path_ / kConfigFile;
  data::Manifest manifest(path_);
  if (std::error_code absent; fs::exists(fs::symlink_status(file))) {
    const auto is_copy = [&](const fs::path& checkpoint) {
      return io::have_same_bytes(file, checkpoint / kConfigFile);
    };
    if (fs::equivalent(file, given, absent) ||
        !(manifest.vouches_for(kConfigFile) || std::ranges::any_of(locate_checkpoints(path_, Prefer::last), is_copy)))
      return note(concat(file, " stays as it is. Each checkpoint has the settings that were used"));
  }
  io::replace_file(file, [&](const fs::path& draft) {
    io::Writer writer(draft, file);
    writer.write(text);
    writer.flush();
    manifest.add(kConfigFile, draft);
  });
}

fs::path numbered_folder(const fs::path& stem, const std::function<bool(const fs::path&)>& resumes) {
  const std::string pattern = concat(stem.filename(), "%8d");
  int latest = -1, resumed = -1;
  std::error_code none_yet;
  for (const auto& entry : fs::directory_iterator(stem.parent_path(), none_yet)) {
    int number = -1;
    if (std::sscanf(entry.path().filename().c_str(), pattern.c_str(), &number) != 1) continue;
    latest = std::max(latest, number);
    if (resumes(entry.path())) resumed = std::max(resumed, number);
  }
  return concat(stem, resumed >= 0 ? resumed : latest + 1);
}

fs::path generate_data(const fs::path& folder, const std::function<void(const fs::path&)>& write) {
  on_first_rank("generating the data", [&] {
    write(claim_generated_data(folder));
    return "";
  });
  return folder / "data";
}

fs::path claim_generated_data(const fs::path& folder) {
  fs::path generated = folder / "data";
  const fs::path mark = generated / data::Manifest::kFileName;
  require(!fs::exists(generated) || fs::exists(mark) || has_begun(folder), "generated data would go into ", generated,
          ", which is there already. Pass it as --data, or choose another --out");
  io::make_directories(generated);
  touch(mark);
  return generated;
}

StampedFolder::StampedFolder(const fs::path& name) : link_(name.has_filename() ? name : name.parent_path()) {
  const std::chrono::duration<double> time = std::chrono::system_clock::now().time_since_epoch();
  path_ = fmt::format("{}_{:.6f}", link_.string(), time.count());
  require_outside_checkpoints(path_);
  io::make_directories(path_);
  if (fs::is_symlink(link_) && fs::read_symlink(link_).string().starts_with(concat(link_.filename(), '_'))) {
    earlier_ = fs::read_symlink(link_);
    fs::remove(link_);
  }
  std::error_code name_is_taken;
  fs::create_directory_symlink(path_.filename(), link_, name_is_taken);
}

StampedFolder::~StampedFolder() {
  std::error_code ignored;
  if (fs::read_symlink(link_, ignored) != path_.filename() || fs::exists(path_ / "checkpoints/last", ignored)) return;
  fs::remove(link_, ignored);
  if (!earlier_.empty()) fs::create_directory_symlink(earlier_, link_, ignored);
}

}  // namespace kinema::trainers
