#include "data/clip_tokenizer.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <unordered_map>

#include "data/text.h"
#include "engine/io/file.h"

namespace kinema::data {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMostMerges = 48'894;
constexpr size_t kLongestTable = 8 << 20, kLongestText = 10'000;  // bytes
constexpr std::u32string_view kStart = U"<|startoftext|>", kEnd = U"<|endoftext|>";

bool is_visible(int byte) { return (byte >= 33 && byte <= 126) || (byte >= 161 && byte != 173); }

/// The visible bytes come first.
const std::array<int64_t, 256> kTokenOfByte = [] {
  std::array<int64_t, 256> tokens{};
  int64_t next = 0;
  for (const bool visible : {true, false}) {
    for (int byte = 0; byte < 256; ++byte) {
      if (is_visible(byte) == visible) tokens[byte] = next++;
    }
  }
  return tokens;
}();

/// As the merge table spells them: a visible byte is the character of its number, and the others follow from U+0100.
std::unordered_map<std::string, int64_t> byte_tokens() {
  std::unordered_map<std::string, int64_t> tokens;
  char32_t stand_in = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const std::string spelling = encode_utf8(std::u32string(1, is_visible(byte) ? byte : stand_in++));
    tokens[spelling] = kTokenOfByte[byte];
    tokens[spelling + "</w>"] = 256 + kTokenOfByte[byte];
  }
  return tokens;
}

fs::path merges_file(const fs::path& path) {
  if (!fs::is_directory(path)) return path;
  for (const char* name : {"merges.txt", "bpe_simple_vocab_16e6.txt.gz"}) {
    if (fs::exists(path / name)) return path / name;
  }
  fail(path, " holds no CLIP vocabulary: expected merges.txt or bpe_simple_vocab_16e6.txt.gz");
}

/// The start of a file that may be gzipped: many times what the merges that count take.
std::string text_of(const fs::path& path) {
  io::Reader(path).reject_placeholder();
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  std::string text;
  int size = file != nullptr ? 1 : -1;
  for (char block[1 << 16]; size > 0 && text.size() < kLongestTable;)
    if ((size = gzread(file.get(), block, sizeof block)) > 0) text.append(block, size);
  int status = Z_OK;
  if (size >= 0) gzerror(file.get(), &status);
  require(size >= 0 && status == Z_OK, path, " is damaged or cut short; download it again");
  require(text.substr(0, 256).find('\0') == text.npos, path, " is binary or UTF-16, expected UTF-8 text");
  return text;
}

/// Of the word that `text` starts with.
size_t word_length(std::u32string_view text) {
  for (const std::u32string_view whole :
       {kStart, kEnd, {U"'s"}, {U"'t"}, {U"'re"}, {U"'ve"}, {U"'m"}, {U"'ll"}, {U"'d"}}) {
    if (text.starts_with(whole)) return whole.size();
  }
  if (is_number(text[0])) return 1;
  const auto ends_word = [&](char32_t c) { return is_space(c) || is_number(c) || is_letter(c) != is_letter(text[0]); };
  return std::find_if(text.begin(), text.end(), ends_word) - text.begin();
}

}  // namespace

ClipTokenizer::ClipTokenizer(const fs::path& path) {
  const fs::path file = merges_file(path);
  std::string text = text_of(file);
  std::replace(text.begin(), text.end(), '\r', '\n');
  std::istringstream lines(text);
  std::string line;
  std::getline(lines, line);
  require(line.find("#version") != line.npos, file, " is not a table of merges: its first line should give a #version");

  auto tokens = byte_tokens();
  while (merge_count_ < kMostMerges && std::getline(lines, line)) {
    std::string left, right, more;
    std::istringstream words(line);
    words >> left >> right >> more;
    if (left.empty()) continue;
    require(more.empty() && tokens.contains(left) && tokens.contains(right), file, ": merge ", merge_count_ + 1,
            " should be two earlier tokens, got '", line, "'");
    const int64_t token = kByteTokens + merge_count_++;
    merges_[{tokens[left], tokens[right]}] = token;
    tokens[left + right] = token;
  }
  require(merge_count_ == kMostMerges || text.size() < kLongestTable, file,
          " is not CLIP's table of merges: it has only ", merge_count_, " in ", kLongestTable, " bytes");
}

void ClipTokenizer::append_word(std::vector<int64_t>& tokens, std::string_view word) const {
  std::vector<int64_t> parts;
  for (const char byte : word) parts.push_back(kTokenOfByte[static_cast<uint8_t>(byte)]);
  parts.back() += 256;
  while (true) {
    size_t best = 0;
    int64_t earliest = start_token();  // later than any merge
    for (size_t i = 0; i + 1 < parts.size(); ++i) {
      const auto merge = merges_.find({parts[i], parts[i + 1]});
      if (merge != merges_.end() && merge->second < earliest) std::tie(best, earliest) = std::pair(i, merge->second);
    }
    if (earliest == start_token()) break;
    parts[best] = earliest;
    parts.erase(parts.begin() + static_cast<ptrdiff_t>(best) + 1);
  }
  tokens.insert(tokens.end(), parts.begin(), parts.end());
}

std::vector<int64_t> ClipTokenizer::encode(std::string_view text, Dialect dialect) const {
  require(text.size() <= kLongestText, "a text has ", text.size(), " bytes, and at most ", kLongestText, " are taken");
  const std::u32string repaired = repair(decode_utf8(text));
  const std::u32string clean = lower(dialect == Dialect::openai ? unescape_html(unescape_html(repaired)) : repaired);
  std::vector<int64_t> tokens{start_token()};
  for (std::u32string_view rest = clean; !rest.empty();) {
    const std::u32string_view word = rest.substr(0, is_space(rest[0]) ? 1 : word_length(rest));
    rest.remove_prefix(word.size());
    if (word == kStart || word == kEnd) {
      tokens.push_back(word == kStart ? start_token() : end_token());
    } else if (!is_space(word[0])) {
      append_word(tokens, encode_utf8(word));
    }
  }
  tokens.push_back(end_token());
  return tokens;
}

}  // namespace kinema::data
