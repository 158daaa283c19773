#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/core/device.h"
#include "kernels/common/dtype.h"

namespace kinema {

struct Remake;

/// The bytes behind one or more tensors.
class Storage {
 public:
  /// From the device's caching allocator, on the current stream.
  Storage(Device device, int64_t bytes);
  /// With no memory until `allocate`, which a compiled step may never call.
  struct Deferred {};
  Storage(Device device, int64_t bytes, Deferred);
  /// A part of another.
  Storage(const std::shared_ptr<Storage>& whole, int64_t byte_offset, int64_t bytes);
  /// Memory that `owner` keeps alive.
  Storage(Device device, void* data, int64_t bytes, std::shared_ptr<void> owner);
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  Device device() const { return device_; }
  void* data() const { return data_; }
  int64_t bytes() const { return bytes_; }
  /// Whether no other storage or foreign code shares these bytes.
  bool owns_memory() const { return owner_ == nullptr && whole_ == nullptr; }
  /// The one that this is a part of, if any, and where.
  const std::shared_ptr<Storage>& whole() const { return whole_; }
  int64_t offset_in_whole() const { return offset_in_whole_; }

  bool has_memory() const { return has_memory_; }
  void allocate();
  /// If it has no memory yet, it never will: the work that was to fill it has failed.
  void lose() { is_lost_ = !has_memory_; }
  bool is_lost() const { return is_lost_; }

  /// Rises with each write in place, which is how saved tensors and rounded copies are found to be stale.
  uint64_t version() const { return version_; }
  void mark_changed();

  /// Gives up its own memory for a part of `flat`, which already holds the same contents. Every tensor on this storage
  /// follows, so an optimiser can gather parameters into one buffer behind the layers' backs.
  void move_into(const std::shared_ptr<Storage>& flat, int64_t byte_offset);

  void used_on(void* stream);

  /// A 16-bit copy of fp32 weights with the same element offsets, good while `version` is the storage's.
  struct Rounded {
    std::shared_ptr<Storage> storage;
    DType dtype = DType::f32;
    uint64_t version = 0;
  };
  /// Engaged for weights, which are used many times between changes.
  std::optional<Rounded> rounded;
  /// The same in 8 bits; see ops/int8.h.
  Rounded quantised;

  /// How to get these contents back; see offer_remake.
  std::weak_ptr<Remake> remake;

 private:
  void release() noexcept;

  Device device_;
  void* data_ = nullptr;
  int64_t bytes_;
  int64_t block_bytes_ = 0;
  void* stream_ = nullptr;
  std::vector<void*> other_streams_;
  std::shared_ptr<void> owner_;
  std::shared_ptr<Storage> whole_;
  int64_t offset_in_whole_ = 0;
  uint64_t version_ = 1;
  bool has_memory_ = true, is_lost_ = false;
};

}  // namespace kinema
