#include "kernels/route/cuda_choices.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "kernels/common/cache_folder.h"
#include "kernels/route/cuda_tuner.h"

namespace kinema::kernels::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFirstLine = "kinema routes 1", kLastLine = "end";

std::optional<int> parse_choice(std::string_view word) {
  int position = -1;
  const char* const end = word.data() + word.size();
  return std::from_chars(word.data(), end, position).ptr == end && position >= 0 ? std::optional(position)
                                                                                 : std::nullopt;
}

/// Keeps other writers out, on a file system that has locks. Without them a choice may be lost, and is timed again.
class FileLock {
 public:
  explicit FileLock(const fs::path& path) : file_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
    if (file_ >= 0) flock(file_, LOCK_EX);
  }
  ~FileLock() {
    if (file_ >= 0) close(file_);
  }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  int file_;
};

}  // namespace

ChoiceFile::ChoiceFile(std::string name) {
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '-');
  if (const fs::path folder = cache_folder(); !folder.empty()) path_ = folder / "routes" / (name + ".txt");
}

ChoiceFile::Choices ChoiceFile::read() const {
  std::ifstream file(path_);
  if (!file) return {};
  Choices choices;
  std::string line;
  const bool is_ours = std::getline(file, line) && line == kFirstLine;
  while (is_ours && std::getline(file, line)) {
    if (line == kLastLine) return choices;
    const size_t space = line.find(' ');
    const std::optional<int> choice = parse_choice(std::string_view(line).substr(0, space));
    if (!choice || space == std::string::npos) break;
    choices[line.substr(space + 1)] = *choice;
  }
  note(concat(path_, " is damaged or of another version, so its shapes are timed again"));
  return {};
}

void ChoiceFile::write(const Choices& choices) const {
  std::string text = concat(kFirstLine, '\n');
  for (const auto& [task, choice] : choices) text += concat(choice, ' ', task, '\n');
  const std::string partial = concat(path_, '.', getpid());
  std::ofstream file(partial);
  file << text << kLastLine << '\n';
  file.close();
  if (file && std::rename(partial.c_str(), path_.c_str()) == 0) return;
  note(concat("cannot write ", path_, " (", std::strerror(errno), "), so the next run times its shapes again"));
  std::remove(partial.c_str());
}

std::optional<int> ChoiceFile::find(const std::string& task) const {
  const Choices choices = read();
  return choices.contains(task) ? std::optional(choices.at(task)) : std::nullopt;
}

int ChoiceFile::add(const std::string& task, int choice) const {
  if (path_.empty()) {
    note("neither XDG_CACHE_HOME nor HOME is set, so the next run times its shapes again");
    return choice;
  }
  std::error_code shows_in_writing;
  fs::create_directories(path_.parent_path(), shows_in_writing);
  const FileLock lock(fs::path(path_).replace_extension("lock"));
  Choices choices = read();
  if (choices.emplace(task, choice).second) write(choices);
  return choices.at(task);
}

}  // namespace kinema::kernels::cuda
