#include <fmt/core.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/contents.h"

namespace kinema::cli {
namespace {

/// On one line, and with nothing that a terminal would obey.
std::string printable(std::string text, size_t longest = std::string::npos) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < 0x20 || c == 0x7f; }, ' ');
  if (text.size() <= longest) return text;
  while (longest > 0 && (text[longest] & 0xc0) == 0x80) --longest;  // not inside a character
  return text.substr(0, longest) + "...";
}

}  // namespace

void inspect(const std::filesystem::path& path, const std::string& prefix) {
  constexpr size_t kWidestColumn = 80, kLongestValue = 100;
  Contents contents = read_contents(path, prefix, Unsupported::list);
  for (const auto& [key, text] : contents.metadata) contents.others.emplace_back("(metadata) " + key, text);

  size_t width = 1;
  double elements = 0, bytes = 0;
  for (const auto& [name, tensor] : contents.tensors) {
    width = std::max(width, name.size());
    elements += static_cast<double>(tensor.numel());
    bytes += static_cast<double>(tensor.nbytes());
  }
  for (const auto& [name, text] : contents.others) width = std::max(width, name.size());
  for (const auto& [name, type] : contents.unsupported) width = std::max(width, name.size());
  width = std::min(width, kWidestColumn);

  for (const auto& [name, tensor] : contents.tensors)
    fmt::print("{:<{}}  {}\n", printable(name), width, concat(tensor.dtype(), tensor.shape()));
  for (const auto& [name, type] : contents.unsupported)
    fmt::print("{:<{}}  {}, not supported\n", printable(name), width, printable(type, kLongestValue));
  for (const auto& [name, text] : contents.others)
    fmt::print("{:<{}}  = {}\n", printable(name), width, printable(text, kLongestValue));
  fmt::print("{}: {} tensors, {:.0f} elements, {}\n", contents.format, contents.tensors.size(), elements,
             format_bytes(bytes));
}

}  // namespace kinema::cli
