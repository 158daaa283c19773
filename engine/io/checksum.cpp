#include "engine/io/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>
#include <zlib.h>

#include <map>

#include "engine/io/file.h"

namespace kinema::io {

std::string checksum(std::string_view bytes) {
  std::string hex(9, '\0');
  hex.resize(std::snprintf(hex.data(), hex.size(), "%08lx",
                           crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size())));
  return hex;
}

std::string checksum_of_file(const std::filesystem::path& file) { return checksum(MappedFile(file).bytes()); }

uint64_t hash(std::string_view bytes, uint64_t seed) { return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed); }

std::string digest(std::string_view bytes) {
  const XXH128_hash_t bits = XXH3_128bits(bytes.data(), bytes.size());
  std::string hex(33, '\0');
  hex.resize(std::snprintf(hex.data(), hex.size(), "%016lx%016lx", bits.high64, bits.low64));
  return hex;
}

std::string digest_of_file(const std::filesystem::path& file) { return digest(MappedFile(file).bytes()); }

std::string digest(const StateDict& tensors) {
  std::string listing;
  for (const auto& [name, tensor] : std::map<std::string, Tensor>(tensors.begin(), tensors.end()))
    listing += concat(name, tensor.shape(), digest(HostBytes(tensor)));
  return digest(listing);
}

}  // namespace kinema::io
