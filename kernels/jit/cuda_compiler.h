// NVRTC, which is loaded when a call first wants it, and the headers that it compiles.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace kinema::kernels::cuda::jit {

struct Header {
  const char *name, *text;
};

/// The build makes this of the files that kernels/cuda.cmake lists.
std::span<const Header> embedded_headers();

/// One kernel's machine code.
struct Binary {
  std::string cubin;
  std::string entry;  ///< its mangled name
};

class Compiler {
 public:
  /// `architecture` is 90 for compute capability 9.0.
  explicit Compiler(int architecture);

  /// Empty if NVRTC loaded, and compiles for that GPU.
  const std::string& why_unusable() const { return why_unusable_; }
  /// All that a binary depends on, but its kernel's name.
  const std::string& identity() const { return identity_; }

  Binary compile(std::string_view header, const std::string& kernel) const;

 private:
  std::string target_, why_unusable_, identity_;
};

}  // namespace kinema::kernels::cuda::jit
