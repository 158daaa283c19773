#include "kernels/jit/cuda_cache.h"

#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>

#include "kernels/common/cache_folder.h"
#include "kernels/common/error.h"
#include "kernels/common/philox.h"

namespace kinema::kernels::cuda::jit {

namespace fs = std::filesystem;

CacheEntry::CacheEntry(std::string key) : key_(std::move(key)) {
  if (const fs::path folder = cache_folder(); !folder.empty())
    path_ = folder / "kernels" / concat(hash_name(key_), ".cubin");
}

/// The checksum covers the key, so a file under another's name counts as damaged.
std::string CacheEntry::contents(const Binary& binary) const {
  const std::string body = concat(binary.cubin, '\n', binary.entry);
  return concat(body, '\n', hash_name(key_ + body));
}

std::optional<Binary> CacheEntry::read() const {
  std::ostringstream stream;
  stream << std::ifstream(path_, std::ios::binary).rdbuf();
  const std::string file = stream.str(), body = file.substr(0, file.rfind('\n'));
  const size_t end = body.rfind('\n');
  Binary binary{body.substr(0, end), body.substr(end + 1)};
  if (contents(binary) != file) return std::nullopt;
  return binary;
}

void CacheEntry::write(const Binary& binary) const {
  if (path_.empty()) return;
  std::error_code error;
  fs::create_directories(path_.parent_path(), error);
  // Writers on several machines may share the folder, and a process id.
  const fs::path partial = concat(path_, '.', std::random_device()());
  std::ofstream file(partial, std::ios::binary);
  file << contents(binary);
  file.close();
  if (file) fs::rename(partial, path_, error);
  fs::remove(partial, error);
}

}  // namespace kinema::kernels::cuda::jit
