#include "engine/io/checksum.h"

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

std::string checksum(const StateDict& tensors) {
  std::string listing;
  for (const auto& [name, tensor] : std::map<std::string, Tensor>(tensors.begin(), tensors.end()))
    listing += concat(name, tensor.shape(), checksum(HostBytes(tensor)));
  return checksum(listing);
}

}  // namespace kinema::io
