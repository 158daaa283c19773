// Registering and launching kernels. The functions named __cuda* are those that nvcc's generated code calls.
#include <cuda_occupancy.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unordered_set>

#include "tests/simulator/fault.h"
#include "tests/simulator/machine/block.h"
#include "tests/simulator/runtime/graphs.h"

namespace kinema::sim {
namespace {

struct Configuration {
  dim3 grid, threads;
  size_t shared_bytes;
  cudaStream_t stream;
  bool starts_early = false;
};

thread_local std::vector<Configuration> configurations;  // a kernel's arguments may launch kernels of their own

Module& module_of(void** handle) { return *reinterpret_cast<Module*>(handle); }

/// A warp takes registers in units of 256, from one of the multiprocessor's four partitions.
int threads_that_fit(const cudaDeviceProp& gpu, int registers) {
  const int per_warp = static_cast<int>(round_up(std::max(registers, 1) * uint64_t{kLanes}, 256));
  return gpu.regsPerBlock / 4 / per_warp * 4 * kLanes;
}

cudaFuncAttributes attributes_of(const cudaDeviceProp& gpu, const Kernel& kernel) {
  const Program& program = *kernel.program;
  cudaFuncAttributes attributes{};
  attributes.sharedSizeBytes = program.static_shared_bytes;
  attributes.localSizeBytes = program.local_bytes;
  attributes.numRegs = kernel.registers;
  attributes.maxThreadsPerBlock = std::min(program.max_threads ? program.max_threads : gpu.maxThreadsPerBlock,
                                           threads_that_fit(gpu, kernel.registers));
  attributes.ptxVersion = attributes.binaryVersion = kernel.module->ptx->architecture;
  attributes.maxDynamicSharedSizeBytes =
      kernel.max_dynamic_shared_bytes.value_or(gpu.sharedMemPerBlock - program.static_shared_bytes);
  attributes.preferredShmemCarveout = cudaSharedmemCarveoutDefault;
  return attributes;
}

bool fits(Dim3 size, const int (&limits)[3]) {
  return size.x <= uint32_t(limits[0]) && size.y <= uint32_t(limits[1]) && size.z <= uint32_t(limits[2]);
}

/// Why hardware would refuse the launch, or nothing.
std::string refusal(const cudaDeviceProp& gpu, const Kernel& kernel, Dim3 grid, Dim3 block, size_t shared_bytes) {
  const uint64_t threads = block.count();
  const uint64_t bound = kernel.program->max_threads,
                 shared_limit = attributes_of(gpu, kernel).maxDynamicSharedSizeBytes;
  if (grid.count() == 0 || threads == 0) return "the grid or the block is empty";
  if (!fits(grid, gpu.maxGridSize)) return "the grid is too large; y and z go up to 65535";
  if (!fits(block, gpu.maxThreadsDim) || threads > uint64_t(gpu.maxThreadsPerBlock)) {
    return "the block is too large; it may have 1024 threads, and 64 along z";
  }
  if (bound && threads > bound) return text("the kernel's launch bounds allow ", bound, " threads");
  if (threads > uint64_t(threads_that_fit(gpu, kernel.registers))) {
    return text("too many registers: at ", kernel.registers, " a thread, only ",
                threads_that_fit(gpu, kernel.registers), " threads fit");
  }
  if (shared_bytes > shared_limit) {
    return text(shared_bytes, " bytes of dynamic shared memory, where the kernel may have ", shared_limit,
                "; cudaFuncSetAttribute can raise that to ",
                gpu.sharedMemPerBlockOptin - kernel.program->static_shared_bytes, " on the ", gpu.name);
  }
  return "";
}

/// Whether an earlier launch was the same but for its allocations, which had the same sizes.
bool is_repeat(const Kernel& kernel, const Launch& launch, const Memory& memory) {
  static std::unordered_set<std::string> seen;
  std::string key = text(kernel.name, launch.grid.describe(), launch.threads.describe(), launch.dynamic_shared_bytes);
  for (size_t at = 0; at < launch.parameters.size(); at += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, &launch.parameters[at], std::min(sizeof word, launch.parameters.size() - at));
    const Allocation* target = Memory::is_device_address(word) ? memory.find(word, 1) : nullptr;
    key += target ? text(" ", word - target->base, "/", target->size) : text(" ", word);
  }
  return !seen.insert(std::move(key)).second;
}

bool is_skipped(const Kernel& kernel, const Launch& launch, const Memory& memory) {
  const char* setting = std::getenv("KINEMA_SIM_SKIP");
  if (setting == nullptr) return false;
  const std::string_view which = setting;
  if (which != "repeats" && which != "all") fault(text("KINEMA_SIM_SKIP is '", setting, "'; expected repeats or all"));
  return which == "all" || is_repeat(kernel, launch, memory);
}

cudaError_t launch(const void* handle, const Configuration& how, void** arguments) {
  const auto device = Device::get();
  Kernel& kernel = device->registry.kernel(handle);
  const Program& program = *kernel.program;
  Launch launch{.grid = {how.grid.x, how.grid.y, how.grid.z},
                .threads = {how.threads.x, how.threads.y, how.threads.z},
                .dynamic_shared_bytes = static_cast<uint32_t>(how.shared_bytes),
                .parameters = std::vector<uint8_t>(program.parameter_bytes),
                .ends_only = is_switched_on("KINEMA_SIM_ENDS_ONLY"),
                .starts_early = how.starts_early};
  if (const std::string why = refusal(device->properties, kernel, launch.grid, launch.threads, how.shared_bytes);
      !why.empty()) {
    fault(text("bad launch: ", why, "\n  in kernel ", demangle(kernel.name), "\n  with grid ", launch.grid.describe(),
               " and block ", launch.threads.describe()));
  }
  for (const Extent& parameter : program.parameters)
    std::memcpy(&launch.parameters[parameter.offset], *arguments++, parameter.size);
  submit(kernel.name.c_str(), how.stream, [&kernel, launch = std::move(launch)](cudaStream_t stream) mutable {
    const auto locked = Device::get();
    ++kernel.launches;
    launch.is_counted = is_switched_on("KINEMA_SIM_COUNT");  // for a graph, when it runs
    if (is_skipped(kernel, launch, locked->memory)) return record_activity(kernel.name.c_str());
    locked->operate(kernel.name.c_str(), stream,
                    [&] { Block(*kernel.program, launch, locked->memory, locked->timeline).run_grid(); });
  });
  return cudaSuccess;
}

}  // namespace

KINEMA_EXPORT void** __cudaRegisterFatBinary(void* fatbin) {
  return reinterpret_cast<void**>(&Device::get()->registry.add_module(fatbin));
}
KINEMA_EXPORT void __cudaRegisterFatBinaryEnd(void**) {}
KINEMA_EXPORT void __cudaUnregisterFatBinary(void** module) { module_of(module).fatbin = nullptr; }
KINEMA_EXPORT char __cudaInitModule(void**) { return 1; }

KINEMA_EXPORT void __cudaRegisterFunction(void** module, const char* host_function, char*, const char* name, int,
                                          uint3*, uint3*, dim3*, dim3*, int*) {
  Device::get()->registry.add_kernel(module_of(module), host_function, name);
}

KINEMA_EXPORT void __cudaRegisterVar(void** module, char* host_variable, char*, const char* name, int, size_t, int,
                                     int) {
  Device::get()->registry.add_variable(module_of(module), host_variable, name);
}

KINEMA_EXPORT cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption*, void**,
                                              unsigned jit_options, cudaLibraryOption*, void**,
                                              unsigned library_options) {
  if (jit_options + library_options != 0) fault("cudaLibraryLoadData: options are not implemented");
  forbid_unless_relaxed("cudaLibraryLoadData");
  *library = reinterpret_cast<cudaLibrary_t>(&Device::get()->registry.add_cubin(code));
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  Kernel* const found = Device::get()->registry.find_kernel(*reinterpret_cast<Module*>(library), name);
  *kernel = reinterpret_cast<cudaKernel_t>(found);
  return found != nullptr ? cudaSuccess : fail(cudaErrorSymbolNotFound);
}

KINEMA_EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 threads, size_t shared_bytes, cudaStream_t stream) {
  configurations.push_back({grid, threads, shared_bytes, stream});
  return 0;
}

KINEMA_EXPORT cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* threads, size_t* shared_bytes, void* stream) {
  if (configurations.empty()) return fail(cudaErrorMissingConfiguration);
  const Configuration how = configurations.back();
  configurations.pop_back();
  *grid = how.grid;
  *threads = how.threads;
  *shared_bytes = how.shared_bytes;
  *static_cast<cudaStream_t*>(stream) = how.stream;
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  *kernel = reinterpret_cast<cudaKernel_t>(&Device::get()->registry.kernel(function));
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 threads, void** arguments,
                                             size_t shared_bytes, cudaStream_t stream) {
  return launch(kernel, {grid, threads, shared_bytes, stream}, arguments);
}

KINEMA_EXPORT cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 threads, void** arguments,
                                           size_t shared_bytes, cudaStream_t stream) {
  return launch(function, {grid, threads, shared_bytes, stream}, arguments);
}

KINEMA_EXPORT cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                              void** arguments) {
  Configuration how{config->gridDim, config->blockDim, config->dynamicSmemBytes, config->stream};
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const cudaLaunchAttributeID id = config->attrs[i].id;
    if (id == cudaLaunchAttributeProgrammaticStreamSerialization) {
      how.starts_early = config->attrs[i].val.programmaticStreamSerializationAllowed != 0;
    } else if (id != cudaLaunchAttributePriority) {
      fault(text("cudaLaunchKernelEx: attribute ", id, " is not implemented"));
    }
  }
  return launch(function, how, arguments);
}

KINEMA_EXPORT cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  const auto device = Device::get();
  *attributes = attributes_of(device->properties, device->registry.kernel(function));
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  const auto device = Device::get();
  Kernel& kernel = device->registry.kernel(function);
  if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout)
    return value < -1 || value > 100 ? fail(cudaErrorInvalidValue) : cudaSuccess;
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize)
    fault(text("cudaFuncSetAttribute: attribute ", attribute, " is not implemented"));
  if (value < 0 || size_t(value) + kernel.program->static_shared_bytes > device->properties.sharedMemPerBlockOptin)
    return fail(cudaErrorInvalidValue);
  if (value < kernel.max_dynamic_shared_bytes.value_or(0)) {
    fault(text("lowered limit: another thread may be about to launch with the ", *kernel.max_dynamic_shared_bytes,
               " bytes of dynamic shared memory that were allowed\n  in kernel ", demangle(kernel.name)));
  }
  kernel.max_dynamic_shared_bytes = value;
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* function,
                                                                                 int threads, size_t shared_bytes,
                                                                                 unsigned) {
  const auto device = Device::get();
  const cudaOccDeviceProp gpu(device->properties);
  const cudaOccFuncAttributes attributes(attributes_of(device->properties, device->registry.kernel(function)));
  const cudaOccDeviceState state;
  cudaOccResult result{};
  if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &attributes, &state, threads, shared_bytes) !=
      CUDA_OCC_SUCCESS)
    return fail(cudaErrorInvalidValue);
  *blocks = result.activeBlocksPerMultiprocessor;
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function, int threads,
                                                                        size_t shared_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads, shared_bytes, 0);
}

/// For the completeness check: decodes every registered kernel and prints each failure.
KINEMA_EXPORT void kinema_sim_decode_all(int* decoded, int* failed) {
  const auto device = Device::get();
  for (Kernel& kernel : device->registry.kernels()) {
    if (device->registry.is_too_new(kernel)) continue;
    try {
      device->registry.decode(kernel);
      ++*decoded;
    } catch (const DecodeError& error) {
      std::fprintf(stderr, "cannot decode: %s\n", error.what());
      ++*failed;
    }
    kernel.program.reset();
  }
}

}  // namespace kinema::sim
