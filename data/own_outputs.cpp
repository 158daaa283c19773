#include "data/own_outputs.h"

#include <cstring>
#include <fstream>

#include "data/tsv.h"
#include "engine/io/checksum.h"
#include "engine/io/file.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;

std::string start_of_line(const std::string& name, const fs::path& file) {
  std::error_code absent;
  std::string line = tsv_row({concat(fs::file_size(file, absent)), name});
  line.back() = '\t';
  return line;
}

std::string line_of(const std::string& name, const fs::path& file) {
  const auto unobserved = io::observe_files(nullptr);
  return start_of_line(name, file) + io::checksum_of_file(file);
}

}  // namespace

bool is_run_folder(const fs::path& folder) {
  std::error_code unreadable;
  return fs::exists(folder / kRunMark, unreadable);
}

Manifest::Manifest(fs::path folder) : folder_(std::move(folder)) {
  std::ifstream file(folder_ / kFileName);
  for (std::string line; std::getline(file, line);) lines_.insert(line);
}

bool Manifest::lists(const std::string& name) const {
  if (lines_.empty()) return false;
  const std::string start = start_of_line(name, folder_ / name);
  const auto line = lines_.lower_bound(start);
  return line != lines_.end() && line->starts_with(start);
}

bool Manifest::vouches_for(const std::string& name) const {
  return lists(name) && lines_.contains(line_of(name, folder_ / name));
}

void Manifest::add(const std::string& name, const fs::path& draft) {
  const auto [line, is_new] = lines_.insert(line_of(name, draft));
  if (!is_new) return;
  std::ofstream file(folder_ / kFileName, std::ios::app);
  file << '\n' + *line << std::flush;  // the line before may have been cut short
  require(file.good(), "cannot write ", folder_ / kFileName, ": ", std::strerror(errno));
}

}  // namespace kinema::data
