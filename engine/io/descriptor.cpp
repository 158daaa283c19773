#include "engine/io/descriptor.h"

#include <fcntl.h>
#include <unistd.h>

namespace kinema::io {

Descriptor::Descriptor(const std::filesystem::path& path, int flags)
    : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {}

Descriptor::~Descriptor() {
  if (is_open()) ::close(number_);
}

}  // namespace kinema::io
