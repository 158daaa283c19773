// The simulated GPU, and the state behind the runtime's handles.
#pragma once

#include <cuda_runtime_api.h>

#include <mutex>
#include <optional>
#include <unordered_set>

#include "tests/simulator/machine/memory.h"
#include "tests/simulator/runtime/cupti.h"
#include "tests/simulator/runtime/registry.h"

/// Marks a function that replaces one of NVIDIA's. Nothing else leaves the library.
#define KINEMA_EXPORT extern "C" __attribute__((visibility("default")))

struct CUstream_st {
  size_t index;
  bool is_blocking;
};

struct CUevent_st {
  bool is_timed;
  std::optional<kinema::sim::VectorClock> clock;  // empty until it is recorded
  kinema::sim::Time recorded_at = 0;
  bool was_polled = false;

  struct Captured {
    uint64_t capture;
    size_t mark;
  };
  std::optional<Captured> captured;  // if it was last recorded in a capture
};

namespace kinema::sim {

/// The GPU that KINEMA_SIM_GPU and KINEMA_SIM_MEMORY ask for.
cudaDeviceProp chosen_properties();

/// How many GPUs KINEMA_SIM_DEVICES asks for.
int chosen_device_count();

/// The calling thread's current GPU, about to be used. A process may use only one, so one Device serves for whichever
/// that is, and a second is a fault: it means a thread that did not select, or a context wasted on another rank's GPU.
int use_current_gpu(const char* caller);
/// Whether the calling thread has done that. The runtime gives a thread its context when needed; the driver does not.
bool thread_has_context();

/// Whether an environment variable is set to something other than nothing or 0.
bool is_switched_on(const char* variable);
/// Nothing if it is not set, and a fault if it is not a whole number.
std::optional<size_t> number_in(const char* variable);

class Device {
 public:
  /// Holds the device's lock, since any host thread may call the runtime.
  class Locked {
   public:
    explicit Locked(Device& device) : device_(device), lock_(device.mutex_) {}
    Device* operator->() const { return &device_; }
    Device& operator*() const { return device_; }

   private:
    Device& device_;
    std::lock_guard<std::recursive_mutex> lock_;
  };

  /// Makes the device at the first call, so a process that never uses CUDA pays nothing and writes no report.
  static Locked get();

  /// The timeline's index for a stream. A destroyed or invented one is a fault.
  size_t stream_index(cudaStream_t stream, const char* caller);
  CUevent_st& event(cudaEvent_t event, const char* caller);

  /// Runs `work()` as one operation on a stream.
  template <class F>
  void operate(const char* name, cudaStream_t stream, F work) {
    timeline.begin(name, stream_index(stream, name));
    work();
    timeline.end();
    record_activity(name);
  }

  /// The host waits. Copies to and from pinned memory that it has now waited for are settled.
  void synchronise(const VectorClock& clock);
  void synchronise_all();

  // A copy may touch pinned memory at any time until the host waits for it.
  /// Watches the source of the current copy, which must not change.
  void watch_upload(const void* host, size_t bytes);
  /// Takes back what the current copy has just written, and leaves NaN there until then.
  void defer_download(void* host, size_t bytes);
  /// Settles copies early, for device work that is about to touch the same memory.
  void settle_copies(const void* host, size_t bytes);

  const cudaDeviceProp properties = chosen_properties();
  Timeline timeline;
  Memory memory{timeline};
  Registry registry{properties.major * 10 + properties.minor, memory};
  std::unordered_set<cudaStream_t> streams;
  std::unordered_set<cudaEvent_t> events;
  /// For the report. Waiting for an event is no synchronisation here: it may be long past.
  struct {
    uint64_t matmuls = 0, cudnn_executions = 0, graph_launches = 0, graph_work = 0, allocations = 0,
             synchronisations = 0;
  } calls;

 private:
  struct PendingCopy {
    Operation operation;
    uint8_t* host;
    std::vector<uint8_t> bytes;
    bool is_download;
  };

  Device();
  template <class F>
  void settle_if(F should_settle);
  void write_report() const;

  std::recursive_mutex mutex_;
  std::vector<PendingCopy> pending_;
};

/// Records an error for `cudaGetLastError`, and returns it.
cudaError_t fail(cudaError_t error);

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

}  // namespace kinema::sim
