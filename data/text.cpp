#include "data/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <optional>

#include "kernels/common/error.h"

namespace kinema::data {
namespace {

bool in(char32_t c, char32_t first, char32_t last) { return first <= c && c <= last; }
utf8proc_category_t category(char32_t c) { return utf8proc_category(static_cast<utf8proc_int32_t>(c)); }

std::u32string normalised(std::u32string_view text, decltype(utf8proc_NFC) form) {
  const std::string bytes = encode_utf8(text);
  const std::unique_ptr<void, void (*)(void*)> result(form(reinterpret_cast<const uint8_t*>(bytes.c_str())), std::free);
  if (result == nullptr) throw std::bad_alloc();
  return decode_utf8(static_cast<const char*>(result.get()));
}

/// What stands between & and ;.
std::optional<char32_t> entity(std::string_view name) {
  if (name.starts_with('#')) {
    const bool hex = name.starts_with("#x") || name.starts_with("#X");
    name.remove_prefix(hex ? 2 : 1);
    uint32_t number = 0;
    if (name.empty() || std::from_chars(name.begin(), name.end(), number, hex ? 16 : 10).ptr != name.end()) return {};
    return number > 0 && number <= 0x10ffff && !in(number, 0xd800, 0xdfff) ? number : 0xfffd;
  }
  constexpr std::pair<char32_t, std::string_view> kRuns[] = {
      // the names of consecutive characters
      {U'"', "quot "},
      {U'&', "amp apos "},
      {U'<', "lt equals gt "},
      {0x2013, "ndash mdash "},
      {0x2018, "lsquo rsquo sbquo "},
      {0x201c, "ldquo rdquo bdquo "},
      {0x2022, "bull "},
      {0x2026, "hellip "},
      {0x20ac, "euro "},
      {0x2122, "trade "},
      {0x2190, "larr uarr rarr darr "},
      {0xa0,
       "nbsp iexcl cent pound curren yen brvbar sect uml copy ordf laquo not shy reg macr deg plusmn sup2 sup3 acute "
       "micro para middot cedil sup1 ordm raquo frac14 frac12 frac34 iquest Agrave Aacute Acirc Atilde Auml Aring "
       "AElig "
       "Ccedil Egrave Eacute Ecirc Euml Igrave Iacute Icirc Iuml ETH Ntilde Ograve Oacute Ocirc Otilde Ouml times "
       "Oslash "
       "Ugrave Uacute Ucirc Uuml Yacute THORN szlig agrave aacute acirc atilde auml aring aelig ccedil egrave eacute "
       "ecirc euml igrave iacute icirc iuml eth ntilde ograve oacute ocirc otilde ouml divide oslash ugrave uacute "
       "ucirc "
       "uuml yacute thorn yuml "}};
  for (auto [character, names] : kRuns) {
    for (; !names.empty(); names.remove_prefix(names.find(' ') + 1), ++character) {
      if (names.substr(0, names.find(' ')) == name) return character;
    }
  }
  return {};
}

bool is_dropped(char32_t c) {
  return c <= 8 || c == 0xb || in(c, 0xe, 0x1f) || c == 0x7f || in(c, 0x206a, 0x206f) || c == 0xfeff ||
         in(c, 0xfff9, 0xfffc);
}

std::u32string plain_form(char32_t c) {
  if (is_dropped(c)) return U"";
  if (c == 0x2bc || in(c, 0x2018, 0x201b)) return U"'";
  if (in(c, 0x201c, 0x201f)) return U"\"";
  const bool ligature =
      in(c, 0x132, 0x133) || c == 0x149 || in(c, 0x1c4, 0x1cc) || in(c, 0x1f1, 0x1f3) || in(c, 0xfb00, 0xfb06);
  const bool other_width = c == 0x3000 || in(c, 0xff01, 0xffef);
  return ligature || other_width ? normalised({&c, 1}, utf8proc_NFKC) : std::u32string(1, c);
}

bool is_cased(char32_t c) { return category(c) >= UTF8PROC_CATEGORY_LU && category(c) <= UTF8PROC_CATEGORY_LT; }

/// Whether the next character that has a say in casing is cased.
template <class Iterator>
bool meets_cased(Iterator from, Iterator to) {
  const auto found = std::find_if(from, to, [](char32_t c) {
    const utf8proc_category_t kind = category(c);
    return std::u32string_view(U"'.:·").find(c) == std::u32string_view::npos && kind != UTF8PROC_CATEGORY_MN &&
           kind != UTF8PROC_CATEGORY_ME && kind != UTF8PROC_CATEGORY_CF && kind != UTF8PROC_CATEGORY_LM &&
           kind != UTF8PROC_CATEGORY_SK;
  });
  return found != to && is_cased(*found);
}

}  // namespace

bool is_utf8(std::string_view text) {
  for (utf8proc_int32_t c = 0; !text.empty();) {
    const auto length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &c);
    if (length <= 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::u32string decode_utf8(std::string_view text) {
  std::u32string decoded;
  for (size_t at = 0; at < text.size();) {
    utf8proc_int32_t c = 0;
    const auto length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(&text[at]), std::ssize(text.substr(at)), &c);
    require(length > 0, "the text is not UTF-8 after '", text.substr(0, at), "'");
    decoded += static_cast<char32_t>(c);
    at += length;
  }
  return decoded;
}

std::string encode_utf8(std::u32string_view text) {
  std::string encoded;
  for (const char32_t c : text) {
    uint8_t bytes[4];
    encoded.append(bytes, bytes + utf8proc_encode_char(static_cast<utf8proc_int32_t>(c), bytes));
  }
  return encoded;
}

bool is_space(char32_t c) {
  return in(c, 9, 13) || c == 0x85 || (category(c) >= UTF8PROC_CATEGORY_ZS && category(c) <= UTF8PROC_CATEGORY_ZP);
}
bool is_letter(char32_t c) { return category(c) >= UTF8PROC_CATEGORY_LU && category(c) <= UTF8PROC_CATEGORY_LO; }
bool is_number(char32_t c) { return category(c) >= UTF8PROC_CATEGORY_ND && category(c) <= UTF8PROC_CATEGORY_NO; }

std::u32string unescape_html(std::u32string_view text) {
  constexpr size_t kLongestName = 24;
  std::u32string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t length = text[at] == U'&' ? text.substr(at + 1, kLongestName).find(U';') : text.npos;
    const auto character = length != text.npos ? entity(encode_utf8(text.substr(at + 1, length))) : std::nullopt;
    plain += character.value_or(text[at]);
    if (character) at += length + 1;
  }
  return plain;
}

std::u32string repair(std::u32string text) {
  const bool may_be_html = text.find(U'<') != text.npos;
  for (std::u32string before; text != before;) {  // one repair can uncover the next
    before = text;
    std::u32string plain;
    for (const char32_t c : may_be_html ? text : unescape_html(text)) plain += plain_form(c);
    text = normalised(plain, utf8proc_NFC);
  }
  return text;
}

std::u32string lower(std::u32string_view text) {
  std::u32string lowered;
  for (auto c = text.begin(); c != text.end(); ++c) {
    if (*c == U'İ') {
      lowered += U"i\u0307";
    } else if (*c == U'Σ' && meets_cased(std::reverse_iterator(c), text.rend()) && !meets_cased(c + 1, text.end())) {
      lowered += U'ς';
    } else {
      lowered += static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(*c)));
    }
  }
  return lowered;
}

}  // namespace kinema::data
