#pragma once

#include "engine/core/scoped.h"
#include "engine/core/state_dict.h"

namespace kinema {

/// An ordered queue of work on one device. Streams last as long as the process. On the CPU, work is done at once.
class Stream {
 public:
  static Stream create(Device device);
  /// Where this thread's ops on `device` go: its innermost StreamScope there, or else the device's main stream.
  static Stream current(Device device);

  /// A cudaStream_t, which must outlast the tensors that are made on it.
  static Stream from_handle(Device device, void* handle) { return {device, handle}; }

  Device device() const { return device_; }
  void* handle() const { return handle_; }

  /// Later work on this stream waits for what `other` has been given so far.
  void wait_for(const Stream& other) const;
  /// Declares that this stream uses a tensor made on another, so that its memory is not reused too early.
  void uses(const Tensor& tensor) const;

 private:
  Stream(Device device, void* handle) : device_(device), handle_(handle) {}

  Device device_;
  void* handle_;
};

class StreamScope {
 public:
  explicit StreamScope(const Stream& stream);

 private:
  Scoped<void*> handle_;
};

/// Moves batches to a device. On a GPU each is copied on a stream of its own, while the one before is being worked on.
class Uploader {
 public:
  explicit Uploader(Device device) : copies_(Stream::create(device)) {}

  Device device() const { return copies_.device(); }
  /// Ready for the current stream.
  StateDict operator()(const StateDict& batch);

 private:
  Stream copies_;
  StateDict latest_;
};

}  // namespace kinema
