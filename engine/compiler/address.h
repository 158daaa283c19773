// In a trace, a view's address names a buffer and a place in it, since most buffers have no memory yet and some will
// never get any. No real address looks like these.
#pragma once

#include <bit>

#include "kernels/common/view.h"

namespace kinema::compiler {

struct Address {
  static constexpr int kOffsetBits = 40, kBufferBits = 23;
  static constexpr uint64_t kMark = uint64_t{1} << 63;

  Address(int buffer, int64_t offset) : buffer(buffer), offset(offset) {}
  explicit Address(const void* pointer)
      : buffer(static_cast<int>((std::bit_cast<uint64_t>(pointer) & ~kMark) >> kOffsetBits)),
        offset(std::bit_cast<int64_t>(pointer) & ((int64_t{1} << kOffsetBits) - 1)) {}

  static bool is_traced(const void* pointer) { return (std::bit_cast<uint64_t>(pointer) & kMark) != 0; }
  void* pointer() const { return std::bit_cast<void*>(kMark | uint64_t{1} * buffer << kOffsetBits | offset); }

  int buffer;
  int64_t offset;  ///< in bytes
};

inline int buffer_of(const kernels::View& view) { return Address(view.data).buffer; }
inline int64_t offset_of(const kernels::View& view) { return Address(view.data).offset; }

}  // namespace kinema::compiler
