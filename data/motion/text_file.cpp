#include "data/motion/text_file.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

namespace kinema::data {

std::string_view trimmed(std::string_view text, std::string_view junk) {
  const size_t first = text.find_first_not_of(junk);
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(junk) + 1 - first);
}

std::string with_forward_slashes(std::string_view path) {
  std::string text(path);
  std::replace(text.begin(), text.end(), '\\', '/');
  return text;
}

TextFile::TextFile(const std::filesystem::path& path) : file_(path), unread_(file_.bytes()) {
  file_.reject_placeholder();
  file_.require(unread_.substr(0, 256).find('\0') == std::string_view::npos,
                "it is binary or UTF-16, expected UTF-8 text");
  if (unread_.starts_with("\xef\xbb\xbf")) unread_.remove_prefix(3);
}

std::optional<std::string_view> TextFile::line() {
  while (current_.empty() && !unread_.empty()) {
    size_t end = 0;
    while (end < unread_.size() && unread_[end] != '\n' && unread_[end] != '\r') ++end;
    current_ = trimmed(unread_.substr(0, end));
    unread_.remove_prefix(std::min(end + (unread_.substr(end, 2) == "\r\n" ? 2 : 1), unread_.size()));
    ++line_number_;
  }
  if (current_.empty()) return std::nullopt;
  return std::exchange(current_, {});
}

std::string_view TextFile::word() {
  const std::string_view rest = line().value_or(""), first = rest.substr(0, rest.find_first_of(" \t"));
  current_ = trimmed(rest.substr(first.size()));
  return first;
}

double TextFile::number(std::string_view text) const {
  double value = NAN;
  const auto result = std::from_chars(text.begin() + (text.starts_with('+') ? 1 : 0), text.end(), value);
  require(result.ptr == text.end() && std::isfinite(value), "expected a finite number, got '", text.substr(0, 40), "'");
  return value;
}

}  // namespace kinema::data
