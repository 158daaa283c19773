// Reading lists and the text formats of motion, however an editor has saved them.
#pragma once

#include <optional>

#include "engine/io/file.h"

namespace kinema::data {

/// The lines of a file that are not blank, without the spaces around them or a byte-order mark. Lines may end in any
/// of the three ways.
class TextFile {
 public:
  explicit TextFile(const std::filesystem::path& path);

  /// Nothing at the end.
  std::optional<std::string_view> line();
  /// The next word, from this line or a later one; empty at the end. `line` then gives the rest of its line.
  std::string_view word();
  /// The whole of `text` as a finite number.
  double number(std::string_view text) const;

  template <class... Parts>
  void require(bool holds, const Parts&... message) const {
    kinema::require(holds, file_.path(), " line ", line_number_, ": ", message...);
  }

 private:
  io::Reader file_;
  std::string_view unread_, current_;
  int64_t line_number_ = 0;
};

std::string_view trimmed(std::string_view text, std::string_view junk = " \t");
/// A path from a list that was made on Windows.
std::string with_forward_slashes(std::string_view path);

}  // namespace kinema::data
