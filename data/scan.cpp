#include "data/scan.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>

#include "data/holdout.h"
#include "data/own_outputs.h"
#include "engine/io/file.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;

class Scanner {
 public:
  Scanner(const fs::path& root, const ScanOptions& options) : root_(root), options_(options) {
    std::map<fs::path, bool> is_item;  // a picture that was an item may now be a frame of one
    for (const std::string& name : options.known) {
      const auto [folder, is_new] = is_item.try_emplace((root / name).parent_path());
      if (is_new) folder->second = options.is_one_item(folder->first);
      if (folder->second) continue;
      if (struct stat status{}; ::stat((root / name).c_str(), &status) == 0) {
        found_.insert(name);
        seen_.emplace(status.st_dev, status.st_ino);
      }
    }
    for (waiting_.emplace(); !waiting_.empty();) visit(waiting_.extract(waiting_.begin()).value());
    if (found_.empty()) found_.swap(outputs_);
    for (const fs::path& name : outputs_) pass_over(name, "Kinema's own output");
  }

  std::vector<std::string> names() const { return {found_.begin(), found_.end()}; }

  void report() const {
    for (const auto& [reason, names] : passed_over_) {
      options_.on_note(concat("passed over ", root_ / names[0],
                              names.size() > 1 ? concat(" and ", names.size() - 1, " more") : "", ": ", reason));
    }
  }

 private:
  /// In the order in which names are preferred.
  struct Entry {
    bool is_outside_splits = false, has_link = false;
    fs::path name;
    bool is_output = false;

    bool operator<(const Entry& other) const {
      return std::tie(is_outside_splits, has_link, name) <
             std::tie(other.is_outside_splits, other.has_link, other.name);
    }
  };

  void visit(const Entry& entry) {
    if (found_.contains(entry.name)) return;
    const fs::path path = root_ / entry.name;
    struct stat status {};
    const bool exists = ::stat(path.c_str(), &status) == 0;  // a dangling link is for its reader to refuse
    const bool is_folder = entry.name.empty() || S_ISDIR(status.st_mode);
    if (!is_folder && !options_.wanted(path)) return pass_over(entry.name, "another type of file");
    if (exists && !seen_.emplace(status.st_dev, status.st_ino).second)
      return pass_over(entry.name, "a second name for what was found");
    if (!is_folder) return void((entry.is_output ? outputs_ : found_).insert(entry.name));
    if (!entry.name.empty() && is_run_folder(path)) return pass_over(entry.name, "a run's folder");
    if (!entry.name.empty() && options_.is_one_item(path))
      return void((has_only_outputs(path) ? outputs_ : found_).insert(entry.name));
    enter(entry);
  }

  static bool has_only_outputs(const fs::path& folder) {
    const Manifest manifest(folder);
    return std::all_of(fs::directory_iterator(folder), {}, [&](const fs::path& file) {
      return file.filename() == Manifest::kFileName || manifest.lists(file.filename());
    });
  }

  void enter(const Entry& folder) {
    const fs::path path = root_ / folder.name;
    const Manifest manifest(path);
    const bool is_run = is_run_folder(path);
    for (const fs::directory_entry& entry : std::set<fs::directory_entry>(fs::directory_iterator(path), {})) {
      const std::string own_name = entry.path().filename();
      const fs::path name = folder.name / own_name;
      if (own_name.starts_with('.')) {
        if (own_name != Manifest::kFileName) pass_over(name, "hidden");
      } else if (is_run && std::ranges::count(kRunSubfolders, own_name) > 0) {
        pass_over(name, "a run's folder");
      } else {
        waiting_.insert({!split_in_name(name / ""), folder.has_link || entry.is_symlink(), name,
                         !options_.takes_outputs && manifest.lists(own_name)});
      }
    }
  }

  void pass_over(const fs::path& name, const char* reason) { passed_over_[reason].push_back(name); }

  const fs::path& root_;
  const ScanOptions& options_;
  std::set<Entry> waiting_;
  std::set<std::pair<dev_t, ino_t>> seen_;
  std::set<fs::path> found_, outputs_;
  std::map<std::string, std::vector<fs::path>> passed_over_;
};

}  // namespace

std::vector<std::string> scan_folder(const fs::path& root, const ScanOptions& options) {
  const Scanner scanner(root, options);
  if (options.on_note) scanner.report();
  std::vector<std::string> names = scanner.names();
  for (const std::string& name : names) io::expect_input(root / name);
  return names;
}

std::vector<fs::path> find_files(const fs::path& source, const ScanOptions& options) {
  require(fs::exists(source), "there is no data at ", source);
  if (!fs::is_directory(source) || options.is_one_item(source)) {
    io::expect_input(source);
    return {source};
  }
  std::vector<fs::path> files;
  for (const std::string& name : scan_folder(source, options)) files.push_back(source / name);
  return files;
}

}  // namespace kinema::data
