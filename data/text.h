// Unicode text, as the Python libraries in front of a tokeniser leave it.
#pragma once

#include <string>
#include <string_view>

namespace kinema::data {

bool is_utf8(std::string_view text);
/// An error if `text` is not UTF-8.
std::u32string decode_utf8(std::string_view text);
std::string encode_utf8(std::u32string_view text);

bool is_space(char32_t c);
bool is_letter(char32_t c);
bool is_number(char32_t c);

/// Decodes numbered HTML entities, and the named ones of Latin-1 and common punctuation.
std::u32string unescape_html(std::u32string_view text);

/// As ftfy.fix_text, but for undoing wrong encodings: decodes entities in what is not HTML, takes Latin ligatures
/// apart, narrows full-width forms, straightens quotes, drops control characters, and composes to NFC.
std::u32string repair(std::u32string text);

/// As Python's str.lower.
std::u32string lower(std::u32string_view text);

}  // namespace kinema::data
