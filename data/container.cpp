#include "data/container.h"

#include <bit>

namespace kinema::data {
namespace {

// Each of these gives the length that the container states, or 0.

uint64_t big_endian(std::string_view bytes) {
  uint64_t value = 0;
  for (const uint8_t byte : bytes) value = value << 8 | byte;
  return value;
}

/// One RIFF chunk, and in a file of over 1 GiB several.
uint64_t avi_length(io::Reader file) {
  while (file.remaining() >= 8 && file.take(4) == "RIFF") {
    const auto size = file.read<uint32_t>();
    if (size == UINT32_MAX) break;
    if (size > file.remaining()) return file.position() + size;
    file.take(size);
  }
  return 0;
}

/// A row of boxes. Cameras append data of their own, so only the boxes that hold the video count.
uint64_t mp4_length(io::Reader file) {
  while (file.remaining() >= 16) {
    const uint64_t start = file.position();
    uint64_t size = big_endian(file.take(4));
    const std::string_view type = file.take(4);
    if (size == 1) size = big_endian(file.take(8));
    if (size < 8 || size > INT64_MAX) break;
    if (size > file.size() - start) return type == "mdat" || type == "moov" || type == "moof" ? start + size : 0;
    file.seek(start + size);
  }
  return 0;
}

/// A header and then the segment, each with a name of 4 bytes and a size whose leading zeros give its width.
uint64_t matroska_length(io::Reader file) {
  for (const std::string_view name : {"\x1a\x45\xdf\xa3", "\x18\x53\x80\x67"}) {
    if (file.remaining() < 12 || file.take(4) != name) break;
    const int width = std::countl_zero(static_cast<uint8_t>(file.bytes()[file.position()])) + 1;
    if (width > 8) break;
    const uint64_t unknown = (uint64_t{1} << 7 * width) - 1, size = big_endian(file.take(width)) & unknown;
    if (size == unknown) break;
    if (size > file.remaining()) return file.position() + size;
    file.take(size);
  }
  return 0;
}

}  // namespace

void require_whole_container(const io::Reader& file) {
  constexpr uint64_t kSlack = 8;  // some writers count a chunk's own header or padding
  const bool is_mp4 = file.size() >= 8 && file.bytes().substr(4, 4) == "ftyp";
  const uint64_t stated = is_mp4                             ? mp4_length(file)
                          : file.bytes().starts_with("RIFF") ? avi_length(file)
                                                             : matroska_length(file);
  file.require(stated <= file.size() + kSlack, "the file is cut short: it has ", file.size(), " bytes of ", stated,
               "; copy it again");
}

}  // namespace kinema::data
