// What a device offers: memory and streams, and a table of kernels.
//
// A kernel's contract is a plain struct of views and numbers with a `kName`, declared in FAMILY/FAMILY.h. A back end
// implements it as `void f(const Context&, const Call&)`. The engine has checked shapes and types by then. Outputs
// are written in full and, unless the contract says so, are neither read nor aliased. Kernels never synchronise with
// the host. Their sums have a fixed order, so the same hardware and thread count give the same bits.
//
// Its `operands` say what it reads and writes (common/operands.h). For profiles, a contract may also have `flops()`,
// `bytes()` (the least that it must move) and a `label()`.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "kernels/common/error.h"
#include "kernels/common/view.h"

namespace kinema::kernels {

using StreamHandle = void*;
using EventHandle = void*;
using GraphHandle = void*;

/// Temporary device memory: aligned to 256 bytes, not initialised, and good for the work that this call enqueues.
class Scratch {
 public:
  virtual void* take(int64_t bytes) = 0;

 protected:
  ~Scratch() = default;
};

struct Context {
  int device = 0;  ///< already made current
  StreamHandle stream = nullptr;
  bool tf32 = false;  ///< fp32 products may round their inputs to TF32
  Scratch* scratch_source = nullptr;

  template <class T>
  T* scratch(int64_t count) const {
    return static_cast<T*>(scratch_source->take(count * static_cast<int64_t>(sizeof(T))));
  }
  View scratch(DType dtype, const Dims& sizes) const {
    return dense_view(scratch_source->take(sizes.product() * size_of(dtype)), dtype, sizes);
  }
};

class KernelTable {
 public:
  template <class Call>
  using Kernel = void (*)(const Context&, const Call&);

  template <class Call>
  void add(Kernel<Call> kernel) {
    kernels_[Call::kName] = reinterpret_cast<Erased>(kernel);
  }

  template <class Call>
  void run(const Context& context, const Call& call) const {
    const auto found = kernels_.find(Call::kName);
    require<Error>(found != kernels_.end(), "this back end has no kernel ", Call::kName);
    reinterpret_cast<Kernel<Call>>(found->second)(context, call);
  }

 private:
  using Erased = void (*)();
  std::unordered_map<std::string_view, Erased> kernels_;
};

struct DeviceInfo {
  std::string name;
  int64_t total_bytes = 0;
  bool native_bf16 = false;  ///< bf16 products are faster than fp32 ones
};

/// Memory and streams. Everything but `device_count`, `info` and `select` acts on the calling thread's current device.
class Runtime {
 public:
  virtual ~Runtime() = default;

  virtual int device_count() = 0;
  /// Throws an InputError if the device is too old to use.
  virtual DeviceInfo info(int device) = 0;
  virtual void select(int device) = 0;

  /// Aligned to 256 bytes. Null when there is not enough.
  virtual void* allocate(int64_t bytes) = 0;
  virtual void release(void* memory, int64_t bytes) noexcept = 0;

  /// Host to device, in stream order. The source may be any host memory, and can be reused on return.
  virtual void upload(void* to, const void* from, int64_t bytes, StreamHandle stream) = 0;
  /// Device to host; returns once the bytes have arrived.
  virtual void download(void* to, const void* from, int64_t bytes, StreamHandle stream) = 0;

  virtual StreamHandle create_stream() = 0;
  virtual void synchronize(StreamHandle stream) = 0;

  /// Marks the work enqueued so far.
  virtual EventHandle record_event(StreamHandle stream) = 0;
  virtual void wait_event(StreamHandle stream, EventHandle event) = 0;
  virtual void destroy_event(EventHandle event) noexcept = 0;
};

/// What only a GPU has.
class GpuRuntime : public Runtime {
 public:
  /// The calling thread's current device, which other libraries in the process see and set too.
  virtual int selected() = 0;

  /// Until the end of the capture, what this thread gives `stream` is recorded instead of run. Memory may be allocated
  /// meanwhile, but not released.
  virtual void begin_capture(StreamHandle stream) = 0;
  virtual GraphHandle end_capture(StreamHandle stream) = 0;
  virtual void abandon_capture(StreamHandle stream) noexcept = 0;
  virtual void launch_graph(GraphHandle graph, StreamHandle stream) = 0;
  virtual void destroy_graph(GraphHandle graph) noexcept = 0;

  /// An event that notes when it is reached. `seconds_between` waits for two of them.
  virtual EventHandle record_time(StreamHandle stream) = 0;
  virtual double seconds_between(EventHandle earlier, EventHandle later) = 0;

  /// NVTX ranges.
  virtual void push_range(const char* name) noexcept = 0;
  virtual void pop_range() noexcept = 0;
};

struct Backend {
  Runtime* runtime = nullptr;  ///< a GpuRuntime, in a GPU's
  KernelTable kernels;
};

Backend& cpu_backend();

/// The one symbol that libkinema_cuda.so exports. Throws an Error that gives the reason if there is no usable GPU.
using CudaEntryPoint = Backend*();
inline constexpr const char* kCudaEntryPoint = "kinema_cuda_backend";

/// How many threads the CPU kernels use.
int cpu_threads();
void set_cpu_threads(int count);

}  // namespace kinema::kernels
