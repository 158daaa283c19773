#pragma once

#include <filesystem>
#include <utility>

namespace kinema::io {

/// An open file of the system's, or -1, on which every call fails.
class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(const std::filesystem::path& path, int flags);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept { return std::swap(number_, other.number_), *this; }
  ~Descriptor();

  bool is_open() const { return number_ >= 0; }
  operator int() const { return number_; }

 private:
  int number_ = -1;
};

}  // namespace kinema::io
