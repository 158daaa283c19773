// The record layouts are those of PKWARE's APPNOTE.TXT, section 4.3.
#include "engine/io/zip.h"

#include <zlib.h>

#include <algorithm>
#include <climits>

namespace kinema::io {
namespace {

constexpr std::string_view kLocalHeader = "PK\3\4", kDirectoryEntry = "PK\1\2", kEnd = "PK\5\6", kEnd64 = "PK\6\6",
                           kEnd64Locator = "PK\6\7";
constexpr uint32_t kSeeZip64 = 0xffffffff;
constexpr uint16_t kZip64Field = 1, kPaddingField = 0x4246, kZip64Version = 45;
constexpr uint16_t kStored = 0, kDeflated = 8, kEncrypted = 1, kUtf8Name = 1 << 11;
constexpr uint64_t kLocatorSize = 20, kEndSize = 22;

uint32_t checksum(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

void expect_record(Reader& file, std::string_view signature) {
  file.require(file.take(signature.size()) == signature, "the zip archive is damaged");
}

/// Moves to the central directory and returns its number of entries.
uint64_t seek_directory(Reader& file) {
  const size_t tail = file.size() - std::min(file.size(), kEndSize + UINT16_MAX);  // a comment may follow
  const size_t in_tail = file.bytes().substr(tail).rfind(kEnd), end = tail + in_tail;
  file.require(in_tail != std::string_view::npos && file.size() - end >= kEndSize,
               "the file is cut short: its zip directory is missing; copy it again");
  if (end < kLocatorSize || !file.bytes().substr(end - kLocatorSize).starts_with(kEnd64Locator)) {
    file.seek(end + 10);
    const auto count = file.read<uint16_t>();
    file.take(4);  // the directory's size
    file.seek(file.read<uint32_t>());
    return count;
  }
  file.seek(end - kLocatorSize + 8);
  file.seek(file.read<uint64_t>());
  expect_record(file, kEnd64);
  file.take(28);  // size, versions, disks
  const auto count = file.read<uint64_t>();
  file.take(8);  // the directory's size
  file.seek(file.read<uint64_t>());
  return count;
}

ZipEntry read_entry(Reader& directory) {
  expect_record(directory, kDirectoryEntry);
  directory.take(4);  // versions
  directory.require((directory.read<uint16_t>() & kEncrypted) == 0, "the zip archive needs a password; unpack it");
  const auto method = directory.read<uint16_t>();
  directory.take(4);  // time
  const auto crc = directory.read<uint32_t>();
  uint64_t stored_size = directory.read<uint32_t>(), size = directory.read<uint32_t>();
  const auto name_size = directory.read<uint16_t>(), extra_size = directory.read<uint16_t>(),
             comment_size = directory.read<uint16_t>();
  directory.take(8);  // disk, attributes
  uint64_t offset = directory.read<uint32_t>();
  const std::string name(directory.take(name_size));
  for (Reader extra = directory.section(extra_size); extra.remaining() >= 4;) {
    const auto id = extra.read<uint16_t>();
    Reader field = extra.section(extra.read<uint16_t>());
    for (uint64_t* value : {&size, &stored_size, &offset})
      if (id == kZip64Field && *value == kSeeZip64) *value = field.read<uint64_t>();
  }
  directory.take(comment_size);

  Reader file = directory;
  file.seek(offset);
  expect_record(file, kLocalHeader);
  file.take(22);  // what the directory has said
  const auto local_name_size = file.read<uint16_t>();
  file.take(local_name_size + file.read<uint16_t>());
  return {name, file.section(stored_size), size, crc, method};
}

Reader inflated(const ZipEntry& entry) {
  constexpr uint64_t kBestRatio = 1032;  // of deflate, so a damaged size cannot ask for much memory
  const Reader& stored = entry.stored;
  stored.require(entry.size / kBestRatio <= stored.size(), "the size of ", entry.name,
                 " is wrong: the file is damaged");
  const std::shared_ptr<char[]> bytes(new char[entry.size]);

  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(stored.bytes().data()));
  stream.next_out = reinterpret_cast<Bytef*>(bytes.get());
  int status = Z_OK;
  while (status == Z_OK) {  // zlib counts in 32 bits
    stream.avail_in = std::min<uint64_t>(stored.size() - stream.total_in, UINT_MAX);
    stream.avail_out = std::min<uint64_t>(entry.size - stream.total_out, UINT_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  stored.require(status == Z_STREAM_END && stream.total_out == entry.size, entry.name,
                 " cannot be unpacked: the file is damaged");
  return stored.unpacked(bytes, entry.size);
}

}  // namespace

Reader ZipEntry::open() const {
  stored.require(method == kStored || method == kDeflated, name, " is compressed by method ", method,
                 ", expected deflate or none; pack the archive again");
  stored.require(method != kStored || size == stored.size(), "the size of ", name, " is wrong: the file is damaged");
  Reader contents = method == kStored ? stored : inflated(*this);
  // PyTorch can be told to write zeros for checksums.
  stored.require(crc == 0 || crc == checksum(contents.bytes()), "the checksum of ", name,
                 " is wrong: the file is damaged");
  return contents;
}

std::map<std::string, ZipEntry> read_zip(Reader file) {
  std::map<std::string, ZipEntry> entries;
  uint64_t stored = 0;
  for (uint64_t count = seek_directory(file); count > 0; --count) {
    const ZipEntry entry = read_entry(file);
    file.require((stored += entry.stored.size()) <= file.size(), "the zip archive is damaged: its entries overlap");
    entries.insert_or_assign(entry.name, entry);  // as in Python, one that was appended replaces its namesake
  }
  return entries;
}

void ZipWriter::add(std::string_view name, std::string_view bytes) {
  require(name.size() <= UINT16_MAX, "the name ", name.substr(0, 40), "... is too long for a zip archive");
  std::string common;  // the fields that the local header and the directory share
  put<uint16_t>(common, kZip64Version);
  put<uint16_t>(common, std::ranges::any_of(name, [](unsigned char c) { return c >= 0x80; }) ? kUtf8Name : 0);
  put<uint16_t>(common, kStored);
  put<uint32_t>(common, 0x00210000);  // midnight on 1 January 1980, so that equal contents give equal files
  put<uint32_t>(common, checksum(bytes));
  put<uint32_t>(common, kSeeZip64);
  put<uint32_t>(common, kSeeZip64);
  put<uint16_t>(common, name.size());
  const auto zip64_field = [](std::initializer_list<uint64_t> values) {
    std::string field;
    put<uint16_t>(field, kZip64Field);
    put<uint16_t>(field, 8 * values.size());
    for (uint64_t value : values) put<uint64_t>(field, value);
    return field;
  };

  std::string extra = zip64_field({bytes.size(), bytes.size(), file_.position()});
  directory_ += kDirectoryEntry;
  put<uint16_t>(directory_, kZip64Version);
  directory_ += common;
  put<uint16_t>(directory_, extra.size());
  directory_.append(10, '\0');  // comment, disk, attributes
  put<uint32_t>(directory_, kSeeZip64);
  directory_ += concat(name, extra);
  ++count_;

  std::string header = concat(kLocalHeader, common);
  extra = zip64_field({bytes.size(), bytes.size()});
  put<uint16_t>(extra, kPaddingField);
  const uint64_t padding = -(file_.position() + header.size() + 2 + name.size() + extra.size() + 2) % 64;
  put<uint16_t>(extra, padding);
  extra.append(padding, '\0');
  put<uint16_t>(header, extra.size());
  file_.write(concat(header, name, extra));
  file_.write(bytes);
}

void ZipWriter::finish() {
  std::string end(kEnd64);
  put<uint64_t>(end, 44);  // the rest of this record
  put<uint16_t>(end, kZip64Version);
  put<uint16_t>(end, kZip64Version);
  put<uint64_t>(end, 0);  // disks
  put<uint64_t>(end, count_);
  put<uint64_t>(end, count_);
  put<uint64_t>(end, directory_.size());
  put<uint64_t>(end, file_.position());

  end += kEnd64Locator;
  put<uint32_t>(end, 0);
  put<uint64_t>(end, file_.position() + directory_.size());
  put<uint32_t>(end, 1);  // disks in all

  end += kEnd;
  put<uint32_t>(end, 0);   // disks
  end.append(12, '\xff');  // counts, size and offset: see above
  put<uint16_t>(end, 0);   // comment
  file_.write(directory_ + end);
}

}  // namespace kinema::io
