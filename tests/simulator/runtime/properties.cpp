// The three GPUs that can be simulated, and the runtime's questions about them.
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "tests/simulator/fault.h"
#include "tests/simulator/runtime/device.h"

namespace kinema::sim {
namespace {

struct Profile {
  std::string_view key;
  const char* name;
  int major, minor, multiprocessors, threads_per_multiprocessor, blocks_per_multiprocessor;
  size_t shared_kib_per_multiprocessor, memory_gib;
  int l2_mib, bus_bits, clock_mhz, memory_clock_mhz;
};

constexpr Profile kProfiles[] = {
    {"a100", "NVIDIA A100 (simulated)", 8, 0, 108, 2048, 32, 164, 40, 40, 5120, 1410, 1215},
    {"rtx", "NVIDIA GeForce RTX 3090 (simulated)", 8, 6, 82, 1536, 16, 100, 24, 6, 384, 1695, 9751},
    {"h100", "NVIDIA H100 (simulated)", 9, 0, 132, 2048, 32, 228, 80, 50, 5120, 1980, 2619}};

const Profile& chosen_profile() {
  const char* key = std::getenv("KINEMA_SIM_GPU");
  for (const Profile& profile : kProfiles) {
    if (!key || !*key || profile.key == key) return profile;
  }
  fault(text("KINEMA_SIM_GPU is '", key, "'; expected a100, rtx or h100"));
}

size_t chosen_memory(size_t most) { return std::min(most, number_in("KINEMA_SIM_MEMORY").value_or(most)); }

size_t attribute(const cudaDeviceProp& p, cudaDeviceAttr which) {
  switch (which) {
    case cudaDevAttrMaxThreadsPerBlock: return p.maxThreadsPerBlock;
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY:
    case cudaDevAttrMaxBlockDimZ: return p.maxThreadsDim[which - cudaDevAttrMaxBlockDimX];
    case cudaDevAttrMaxGridDimX:
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return p.maxGridSize[which - cudaDevAttrMaxGridDimX];
    case cudaDevAttrWarpSize: return p.warpSize;
    case cudaDevAttrComputeCapabilityMajor: return p.major;
    case cudaDevAttrComputeCapabilityMinor: return p.minor;
    case cudaDevAttrMultiProcessorCount: return p.multiProcessorCount;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return p.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return p.maxBlocksPerMultiProcessor;
    case cudaDevAttrMaxRegistersPerBlock: return p.regsPerBlock;
    case cudaDevAttrMaxRegistersPerMultiprocessor: return p.regsPerMultiprocessor;
    case cudaDevAttrMaxSharedMemoryPerBlock: return p.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return p.sharedMemPerBlockOptin;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return p.sharedMemPerMultiprocessor;
    case cudaDevAttrReservedSharedMemoryPerBlock: return p.reservedSharedMemPerBlock;
    case cudaDevAttrTotalConstantMemory: return p.totalConstMem;
    case cudaDevAttrL2CacheSize: return p.l2CacheSize;
    case cudaDevAttrGlobalMemoryBusWidth: return p.memoryBusWidth;
    case cudaDevAttrClockRate: return chosen_profile().clock_mhz * size_t{1000};
    case cudaDevAttrMemoryClockRate: return chosen_profile().memory_clock_mhz * size_t{1000};
    case cudaDevAttrAsyncEngineCount: return p.asyncEngineCount;
    case cudaDevAttrUnifiedAddressing:
    case cudaDevAttrCanMapHostMemory:
    case cudaDevAttrConcurrentKernels:
    case cudaDevAttrStreamPrioritiesSupported:
    case cudaDevAttrMemoryPoolsSupported: return 1;
    case cudaDevAttrIntegrated:
    case cudaDevAttrManagedMemory:
    case cudaDevAttrCooperativeLaunch:
    case cudaDevAttrClusterLaunch: return 0;
    default: fault(text("cudaDeviceGetAttribute: attribute ", which, " is not implemented"));
  }
}

thread_local cudaError_t last_error = cudaSuccess;

thread_local bool has_context = false;
thread_local int current_gpu = 0;

bool exists(int device) { return device >= 0 && device < chosen_device_count(); }

template <class T>
cudaError_t answer(T* out, T value) {
  if (!out) return fail(cudaErrorInvalidValue);
  *out = value;
  return cudaSuccess;
}

}  // namespace

cudaDeviceProp chosen_properties() {
  const Profile& profile = chosen_profile();
  cudaDeviceProp p{};
  std::snprintf(p.name, sizeof p.name, "%s", profile.name);
  p.major = profile.major;
  p.minor = profile.minor;
  p.totalGlobalMem = chosen_memory(profile.memory_gib << 30);
  p.totalConstMem = 64 << 10;
  p.l2CacheSize = profile.l2_mib << 20;
  p.memoryBusWidth = profile.bus_bits;
  p.multiProcessorCount = profile.multiprocessors;
  p.maxThreadsPerMultiProcessor = profile.threads_per_multiprocessor;
  p.maxBlocksPerMultiProcessor = profile.blocks_per_multiprocessor;
  p.sharedMemPerMultiprocessor = profile.shared_kib_per_multiprocessor << 10;
  p.reservedSharedMemPerBlock = 1 << 10;
  p.sharedMemPerBlockOptin = p.sharedMemPerMultiprocessor - p.reservedSharedMemPerBlock;
  p.sharedMemPerBlock = 48 << 10;
  p.regsPerBlock = p.regsPerMultiprocessor = 64 << 10;
  p.warpSize = kLanes;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = INT32_MAX;
  p.maxGridSize[1] = p.maxGridSize[2] = 65535;
  p.asyncEngineCount = 2;
  p.unifiedAddressing = p.canMapHostMemory = p.concurrentKernels = p.streamPrioritiesSupported =
      p.memoryPoolsSupported = 1;
  return p;
}

int chosen_device_count() { return static_cast<int>(number_in("KINEMA_SIM_DEVICES").value_or(1)); }

bool thread_has_context() { return has_context; }

int use_current_gpu(const char* caller) {
  has_context = true;
  static const int kFirstUsed = current_gpu;
  if (current_gpu == kFirstUsed) return current_gpu;
  fault(text("wrong GPU: this process works on GPU ", kFirstUsed, ", and this thread's current one is ", current_gpu,
             "\n  in ", demangle(caller)));
}

cudaError_t fail(cudaError_t error) { return last_error = error; }

KINEMA_EXPORT cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
KINEMA_EXPORT cudaError_t cudaPeekAtLastError() { return last_error; }
KINEMA_EXPORT cudaError_t cudaDriverGetVersion(int* version) { return answer(version, CUDART_VERSION); }
KINEMA_EXPORT cudaError_t cudaRuntimeGetVersion(int* version) { return answer(version, CUDART_VERSION); }
KINEMA_EXPORT cudaError_t cudaGetDevice(int* device) { return answer(device, current_gpu); }

KINEMA_EXPORT cudaError_t cudaSetDeviceFlags(unsigned) { return cudaSuccess; }

KINEMA_EXPORT cudaError_t cudaSetDevice(int device) {
  if (!exists(device)) return fail(cudaErrorInvalidDevice);
  current_gpu = device;
  has_context = true;
  if (!is_switched_on("KINEMA_SIM_SPARE_CONTEXTS")) use_current_gpu(__func__);
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaGetDeviceCount(int* count) {
  Device::get();  // asking is enough to get a report
  return answer(count, chosen_device_count());
}

KINEMA_EXPORT cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (!exists(device)) return fail(cudaErrorInvalidDevice);
  cudaDeviceProp own = Device::get()->properties;
  std::snprintf(own.uuid.bytes, sizeof own.uuid.bytes, "GPU %d", device);
  return answer(properties, own);
}

KINEMA_EXPORT cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  if (!exists(device)) return fail(cudaErrorInvalidDevice);
  return answer(value, static_cast<int>(attribute(Device::get()->properties, which)));
}

KINEMA_EXPORT cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -5;
  return cudaSuccess;
}

}  // namespace kinema::sim
