#include "data/container.h"

#include <bit>

namespace kinema::data {
namespace {

// Each *_length gives the length that the container states, or 0.

uint64_t big_endian(std::string_view bytes) {
  uint64_t value = 0;
  for (const uint8_t byte : bytes) value = value << 8 | byte;
  return value;
}

/// One RIFF chunk, and in an AVI file of over 1 GiB several.
uint64_t riff_length(io::Reader file) {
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

/// Where the pixels start, after segments that state their lengths. One of those may hold a whole preview.
uint64_t jpeg_scan(io::Reader file) {
  for (file.take(2); file.remaining() >= 4;) {
    const std::string_view rest = file.bytes().substr(file.position());
    if (rest.starts_with("\xff\xda")) break;
    const bool is_filler = rest[0] != '\xff' || rest[1] == '\xff' || rest[1] == 0;
    file.take(is_filler ? 1 : std::min(2 + big_endian(rest.substr(2, 2)), file.remaining()));
  }
  return file.position();
}

/// Chunks that state their lengths, up to the first of pixels.
bool png_is_animated(io::Reader file) {
  for (file.take(4); file.remaining() >= 12;) {
    file.take(4);  // the checksum of the chunk before, or the end of the signature
    const uint64_t size = big_endian(file.take(4));
    const std::string_view type = file.take(4);
    if (type == "acTL" || type == "IDAT") return type == "acTL";
    file.take(std::min(size, file.remaining()));
  }
  return false;
}

}  // namespace

Picture picture_in(const io::Reader& file) {
  const std::string_view bytes = file.bytes();
  if (bytes.starts_with("\xff\xd8")) return Picture::jpeg;
  if (bytes.starts_with("BM")) return Picture::bmp;
  if (bytes.starts_with("\x89PNG")) return png_is_animated(file) ? Picture::animated_png : Picture::png;
  if (bytes.size() <= 20 || !bytes.starts_with("RIFF") || bytes.substr(8, 4) != "WEBP") return Picture::none;
  return bytes.substr(12, 4) == "VP8X" && (bytes[20] & 2) != 0 ? Picture::animated_webp : Picture::webp;
}

std::string jpeg_without_pixels(const io::Reader& file) {
  std::string bytes = concat(file.bytes().substr(0, jpeg_scan(file) + 32), "\xff\xd9");
  bytes.resize(file.size());  // FFmpeg refuses a file that is too small for its picture
  return bytes;
}

void require_whole_container(const io::Reader& file) {
  constexpr uint64_t kSlack = 8;  // some writers count a chunk's own header or padding
  file.require(
      picture_in(file) != Picture::jpeg || file.bytes().find("\xff\xd9", jpeg_scan(file)) != std::string_view::npos,
      "the file is cut short: its picture has no end; copy it again");
  const bool is_mp4 = file.size() >= 8 && file.bytes().substr(4, 4) == "ftyp";
  const uint64_t stated = is_mp4                             ? mp4_length(file)
                          : file.bytes().starts_with("RIFF") ? riff_length(file)
                                                             : matroska_length(file);
  file.require(stated <= file.size() + kSlack, "the file is cut short: it has ", file.size(), " bytes of ", stated,
               "; copy it again");
}

}  // namespace kinema::data
