#include "data/tsv.h"

#include <charconv>
#include <sstream>

#include "data/text.h"
#include "kernels/common/error.h"

namespace kinema::data {
namespace {

constexpr std::string_view kSpecial = "\\\t\n\r", kLetters = "\\tnr", kDigits = "0123456789abcdef";

std::string escaped(std::string_view text) {
  const bool is_text = is_utf8(text);
  std::string field = text.find_first_of("=+-@\"'") == 0 ? "'" : "";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (const size_t special = kSpecial.find(c); special != kSpecial.npos) {
      field += concat('\\', kLetters[special]);
    } else if (byte < ' ' || byte == 0x7f || (byte > 0x7f && !is_text)) {
      field += concat("\\x", kDigits[byte / 16], kDigits[byte % 16]);
    } else {
      field += c;
    }
  }
  return field;
}

std::string unescaped(std::string_view field) {
  std::string text;
  for (size_t at = field.starts_with('\'') ? 1 : 0; at < field.size(); ++at) {
    if (field[at] != '\\' || at + 1 == field.size()) {
      text += field[at];
    } else if (const size_t special = kLetters.find(field[++at]); special != kLetters.npos) {
      text += kSpecial[special];
    } else {
      const std::string_view digits = field.substr(at + 1, 2);
      int byte = 0;
      std::from_chars(digits.begin(), digits.end(), byte, 16);
      text += static_cast<char>(byte);
      at += digits.size();
    }
  }
  return text;
}

}  // namespace

std::string tsv_row(const std::vector<std::string>& fields) {
  std::string line;
  for (const std::string& field : fields) line += concat(escaped(field), &field == &fields.back() ? '\n' : '\t');
  return line;
}

std::vector<std::vector<std::string>> tsv_rows(const std::string& text) {
  std::vector<std::vector<std::string>> rows;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::vector<std::string>& row = rows.emplace_back();
    std::istringstream fields(line + '\t');
    for (std::string field; std::getline(fields, field, '\t');) row.push_back(unescaped(field));
  }
  return rows;
}

}  // namespace kinema::data
