// Allocating, copying and filling memory.
#include <cstring>

#include "tests/simulator/fault.h"
#include "tests/simulator/runtime/graphs.h"

namespace kinema::sim {
namespace {

enum Place { kPageable, kPinned, kDevice };

Place place_of(const Device& device, const void* pointer) {
  if (Memory::is_device_address(address_of(pointer))) return kDevice;
  return device.memory.find(address_of(pointer), 1) ? kPinned : kPageable;
}

/// `count` rows of `bytes`.
struct Rows {
  size_t bytes, count = 1, to_pitch = 0, from_pitch = 0;
};

void copy_row(Device& device, char* to, Place to_place, const char* from, Place from_place, size_t bytes) {
  if (from_place == kPinned) device.settle_copies(from, bytes);
  if (to_place == kPinned) device.settle_copies(to, bytes);
  if (from_place == kPageable && to_place == kPageable) {
    std::memmove(to, from, bytes);
  } else if (from_place == kPageable) {
    device.memory.write(address_of(to), from, bytes);
  } else if (to_place == kPageable) {
    device.memory.read(to, address_of(from), bytes);
  } else {
    device.memory.copy(address_of(to), address_of(from), bytes);
  }
  if (from_place == kPinned) device.watch_upload(from, bytes);
  if (to_place == kPinned) device.defer_download(to, bytes);
}

/// With no stream, the copy is the blocking kind.
cudaError_t copy(const char* name, void* to, const void* from, Rows rows, cudaMemcpyKind kind,
                 std::optional<cudaStream_t> stream) {
  if (rows.bytes == 0 || rows.count == 0) return cudaSuccess;
  const auto device = Device::get();
  const Place to_place = place_of(*device, to), from_place = place_of(*device, from);
  const bool to_device = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
  const bool from_device = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
  if (!to || !from) fault(text("null pointer: a copy of ", rows.bytes, " bytes\n  in ", name));
  if (kind != cudaMemcpyDefault && (to_device != (to_place == kDevice) || from_device != (from_place == kDevice))) {
    fault(text("wrong direction: the copy is from the ", from_place == kDevice ? "device" : "host", " to the ",
               to_place == kDevice ? "device" : "host", ", and its kind says otherwise\n  in ", name));
  }
  if (stream && (to_place == kPageable || from_place == kPageable)) {
    fault(text("pageable memory: an asynchronous copy of it may block; use pinned memory or cudaMemcpy\n  in ", name));
  }

  // From pageable memory, cudaMemcpy waits for earlier work but may return before its own data has landed.
  const bool is_staged = from_place == kPageable && to_place == kDevice;
  if (is_staged) cudaStreamSynchronize(nullptr);
  submit(name, stream.value_or(nullptr), [=](cudaStream_t on) {
    const auto locked = Device::get();
    locked->operate(name, on, [&] {
      for (size_t row = 0; row < rows.count; ++row) {
        copy_row(*locked, static_cast<char*>(to) + row * rows.to_pitch, to_place,
                 static_cast<const char*>(from) + row * rows.from_pitch, from_place, rows.bytes);
      }
    });
  });
  const bool is_on_device = from_place == kDevice && to_place == kDevice;
  return stream || is_staged || is_on_device ? cudaSuccess : cudaStreamSynchronize(nullptr);
}

cudaError_t fill(const char* name, void* to, int value, size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  submit(name, stream, [=](cudaStream_t on) {
    const auto device = Device::get();
    const auto write = [&](uint64_t at, size_t count) {
      std::memset(device->memory.record_write(at, count).at(at), value, count);
    };
    device->operate(name, on, [&] {
      if (!is_switched_on("KINEMA_SIM_ENDS_ONLY")) return write(address_of(to), bytes);
      for (const size_t offset : {size_t{0}, bytes - 1}) write(address_of(to) + offset, 1);
    });
  });
  return cudaSuccess;
}

Allocation& allocation_at(Device& device, void* pointer, Allocation::Kind kind, const char* caller) {
  Allocation* allocation = device.memory.find(address_of(pointer), 1);
  if (allocation && allocation->base == address_of(pointer) && allocation->kind == kind) return *allocation;
  fault(text("bad free: ", hex(address_of(pointer)), " is not the start of a live ",
             kind == Allocation::kDevice ? "device" : "pinned", " allocation\n  in ", caller));
}

/// Like the driver, waits for all work first.
cudaError_t release(void* pointer, Allocation::Kind kind, const char* caller) {
  if (!pointer) return cudaSuccess;
  use_current_gpu(caller);
  const auto device = Device::get();
  forbid_if_any_is_captured(caller);
  device->synchronise_all();
  device->memory.release(allocation_at(*device, pointer, kind, caller));
  return cudaSuccess;
}

}  // namespace

KINEMA_EXPORT cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const auto device = Device::get();
  *total = device->properties.totalGlobalMem;
  *free = *total - std::min<size_t>(*total, device->memory.used());
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  use_current_gpu(__func__);
  const auto device = Device::get();
  forbid_unless_relaxed(__func__);
  ++device->calls.allocations;
  size_t free = 0, total = 0;
  cudaMemGetInfo(&free, &total);
  if (bytes > free) return fail(cudaErrorMemoryAllocation);
  *pointer = bytes ? reinterpret_cast<void*>(device->memory.allocate(bytes).base) : nullptr;
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaFree(void* pointer) { return release(pointer, Allocation::kDevice, __func__); }
KINEMA_EXPORT cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t) {
  return cudaMalloc(pointer, bytes);
}

KINEMA_EXPORT cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  if (!pointer) return cudaSuccess;
  const auto device = Device::get();
  Allocation& allocation = allocation_at(*device, pointer, Allocation::kDevice, __func__);
  device->operate(__func__, stream, [&] {
    const bool others_may_run = device->timeline.horizon() < device->timeline.now();
    if (others_may_run) device->memory.record_write(allocation.base, allocation.size);
    device->memory.release(allocation);
  });
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned) {
  use_current_gpu(__func__);
  const auto device = Device::get();
  forbid_unless_relaxed(__func__);
  ++device->calls.allocations;
  *pointer = bytes ? std::memset(device->memory.allocate_pinned(bytes).data, kUnwrittenByte, bytes) : nullptr;
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaMallocHost(void** pointer, size_t bytes) { return cudaHostAlloc(pointer, bytes, 0); }
KINEMA_EXPORT cudaError_t cudaFreeHost(void* pointer) { return release(pointer, Allocation::kPinned, __func__); }

KINEMA_EXPORT cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned) {
  if (place_of(*Device::get(), on_host) != kPinned) return fail(cudaErrorInvalidValue);
  *on_device = on_host;
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const Place place = place_of(*Device::get(), pointer);
  *attributes = {};
  attributes->type = place == kDevice   ? cudaMemoryTypeDevice
                     : place == kPinned ? cudaMemoryTypeHost
                                        : cudaMemoryTypeUnregistered;
  attributes->devicePointer = place == kPageable ? nullptr : const_cast<void*>(pointer);
  attributes->hostPointer = place == kDevice ? nullptr : const_cast<void*>(pointer);
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return copy(__func__, to, from, {bytes}, kind, std::nullopt);
}

KINEMA_EXPORT cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                                          cudaStream_t stream) {
  return copy(__func__, to, from, {bytes}, kind, stream);
}

KINEMA_EXPORT cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                                            size_t width, size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  if (width > std::min(to_pitch, from_pitch)) return fail(cudaErrorInvalidPitchValue);
  return copy(__func__, to, from, {width, height, to_pitch, from_pitch}, kind, stream);
}

KINEMA_EXPORT cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return fill(__func__, to, value, bytes, nullptr);
}

KINEMA_EXPORT cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return fill(__func__, to, value, bytes, stream);
}

KINEMA_EXPORT cudaError_t cudaGetSymbolAddress(void** pointer, const void* symbol) {
  *pointer = reinterpret_cast<void*>(Device::get()->registry.variable(symbol));
  return *pointer ? cudaSuccess : fail(cudaErrorInvalidSymbol);
}

KINEMA_EXPORT cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset,
                                             cudaMemcpyKind kind) {
  void* to = nullptr;
  if (const cudaError_t error = cudaGetSymbolAddress(&to, symbol)) return error;
  return copy(__func__, static_cast<char*>(to) + offset, from, {bytes}, kind, std::nullopt);
}

KINEMA_EXPORT cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset,
                                               cudaMemcpyKind kind) {
  void* from = nullptr;
  if (const cudaError_t error = cudaGetSymbolAddress(&from, symbol)) return error;
  return copy(__func__, to, static_cast<char*>(from) + offset, {bytes}, kind, std::nullopt);
}

}  // namespace kinema::sim
