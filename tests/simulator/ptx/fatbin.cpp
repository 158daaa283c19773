#include "tests/simulator/ptx/fatbin.h"

#include <elf.h>
#include <fatbinary_section.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "tests/simulator/fault.h"

namespace kinema::sim {
namespace {

template <class T>
T read(const char* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

struct FileHeader {
  uint32_t magic;
  uint16_t version, header_size;
  uint64_t size;
};

struct EntryHeader {
  uint16_t kind, version;
  uint32_t header_size;
  uint64_t payload_size;
  uint32_t unknown[3], architecture;
  uint64_t name, flags;
};

/// A record of the cubin's `.nv.info` section. With format `kSized`, `size` bytes follow it.
struct InfoHeader {
  uint8_t format, attribute;
  uint16_t size;
};

constexpr uint32_t kMagic = 0xba55ed50;
constexpr uint16_t kPtx = 1, kCubin = 2;
constexpr uint64_t kCompressed = 0x2000 | 0x8000;
constexpr uint8_t kSized = 4, kRegisterCount = 0x2f;

class Elf {
 public:
  explicit Elf(const char* file) : file_(file), header_(read<Elf64_Ehdr>(file)) {}

  /// Its two tables come last.
  size_t size() const {
    return std::max(header_.e_shoff + size_t{header_.e_shnum} * header_.e_shentsize,
                    header_.e_phoff + size_t{header_.e_phnum} * header_.e_phentsize);
  }

  Elf64_Shdr section(size_t i) const { return read<Elf64_Shdr>(file_ + header_.e_shoff + i * header_.e_shentsize); }

  Elf64_Shdr section_named(std::string_view name) const {
    for (size_t i = 0; i < header_.e_shnum; ++i) {
      if (name == file_ + section(header_.e_shstrndx).sh_offset + section(i).sh_name) return section(i);
    }
    return {};
  }

 private:
  const char* file_;
  Elf64_Ehdr header_;
};

}  // namespace

DeviceCode find_device_code(const void* wrapper, int architecture) {
  const auto* file = reinterpret_cast<const char*>(static_cast<const __fatBinC_Wrapper_t*>(wrapper)->data);
  const auto header = read<FileHeader>(file);
  if (header.magic != kMagic) throw DecodeError("the fat binary has an unknown format");

  DeviceCode code;
  int newest_ptx = 0, newest_cubin = 0;
  for (const char *at = file + header.header_size, *end = at + header.size; at < end;) {
    const auto entry = read<EntryHeader>(at);
    const std::string_view payload(at + entry.header_size, entry.payload_size);
    at = payload.data() + payload.size();
    const int version = static_cast<int>(entry.architecture);
    code.oldest_architecture = std::min(code.oldest_architecture, version);
    if (version > architecture || (entry.flags & kCompressed)) continue;
    if (entry.kind == kPtx && version > newest_ptx) {
      code.ptx = payload.substr(0, payload.find('\0'));
      newest_ptx = version;
    } else if (entry.kind == kCubin && version > newest_cubin) {
      code.cubin = payload;
      newest_cubin = version;
    }
  }
  return code;
}

std::string_view cubin_at(const void* start) {
  const auto* file = static_cast<const char*>(start);
  return std::strncmp(file, ELFMAG, SELFMAG) == 0 ? std::string_view(file, Elf(file).size()) : std::string_view();
}

std::string ptx_in(std::string_view cubin) {
  if (cubin.empty()) return {};
  const Elf64_Shdr lines = Elf(cubin.data()).section_named(".nv_debug_ptx_txt");
  std::string ptx(cubin.substr(lines.sh_offset, lines.sh_size));
  std::ranges::replace(ptx, '\0', '\n');
  return ptx;
}

int register_count(std::string_view cubin, std::string_view kernel) {
  if (cubin.empty()) return 0;
  const char* file = cubin.data();
  const Elf elf(file);
  const Elf64_Shdr info = elf.section_named(".nv.info"), symbols = elf.section_named(".symtab");
  const char* names = file + elf.section(symbols.sh_link).sh_offset;
  for (const char *at = file + info.sh_offset, *end = at + info.sh_size; at < end;) {
    const auto record = read<InfoHeader>(at);
    at += sizeof record;
    if (record.format != kSized) continue;
    if (record.attribute == kRegisterCount) {  // a symbol's index, then its count
      const auto symbol = read<Elf64_Sym>(file + symbols.sh_offset + read<uint32_t>(at) * sizeof(Elf64_Sym));
      if (kernel == names + symbol.st_name) return read<int32_t>(at + 4);
    }
    at += record.size;
  }
  return 0;
}

}  // namespace kinema::sim
