#include "trainers/core/prerequisites.h"

#include <fmt/core.h>

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;

/// As one word of a shell command.
std::string shell_word(const std::string& text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return word + "'";
}

/// Prints the verdict, and returns whether a run could start.
bool check(const Prerequisite& needed) {
  std::string present, missing;
  for (const auto& [path, how_to_get] : needed.files) {
    if (fs::exists(path)) {
      present += concat("  ", path, '\n');
    } else {
      missing += concat(path.empty() ? "" : concat("  ", path, '\n'), "    ", how_to_get, '\n');
    }
  }
  if (!missing.empty()) {
    fmt::print("{}: {}\n{}", needed.purpose, needed.optional ? "missing, but training goes on" : "MISSING", missing);
    return needed.optional;
  }
  try {
    needed.load();
  } catch (const InputError& error) {
    fmt::print("{}: DOES NOT FIT\n  {}\n", needed.purpose, error.what());
    return false;
  }
  fmt::print("{}: ok\n{}", needed.purpose, present);
  return true;
}

}  // namespace

void check_prerequisites(Recipe& recipe, const Invocation& invocation) {
  recipe.settings.apply(invocation.settings);
  const std::vector<Prerequisite> all = recipe.prerequisites();
  if (all.empty()) fmt::print("this configuration needs no pretrained file\n");
  std::string wanting;
  for (const Prerequisite& needed : all) {
    if (!check(needed)) wanting += concat(wanting.empty() ? "" : "; ", needed.purpose);
  }
  require(wanting.empty(), "files are missing or unfit for ", wanting);
}

Prerequisite::File from_url(const fs::path& file, const std::string& url) {
  return {file, concat("curl --fail --location --create-dirs --output ", shell_word(file), ' ', shell_word(url))};
}

Prerequisite::File from_hub(const fs::path& folder, const std::string& model, const std::string& flag) {
  const std::string target = shell_word(folder.empty() ? fs::path(model).filename() : folder);
  return {folder, concat("hf download ", model, " --local-dir ", target,
                         folder.empty() ? concat("  # and pass ", flag, ' ', target) : "")};
}

Prerequisite::File by_hand(const fs::path& file, const std::string& advice) { return {file, "# " + advice}; }

}  // namespace kinema::trainers
