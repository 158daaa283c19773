#include "kernels/jit/cuda.h"

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

#include "kernels/jit/cuda_cache.h"
#include "kernels/jit/cuda_compiler.h"

namespace kinema::kernels::cuda::jit {
namespace {

/// A smaller call is over in about the time that it takes to launch, whichever kernel runs.
constexpr int64_t kLeastBytes = int64_t{2} << 20;

int architecture_of(int device) {
  int major = 0, minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device), "describe the GPU");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device), "describe the GPU");
  return 10 * major + minor;
}

/// One GPU's kernels, which are never unloaded.
class Kernels {
 public:
  static Kernels& of(int device) {
    static std::mutex mutex;
    static auto* const all = new std::map<int, Kernels>;
    const std::lock_guard lock(mutex);
    return all->try_emplace(device, device).first->second;
  }

  explicit Kernels(int device) : compiler_(architecture_of(device)) {}

  /// Says so, the first time that they are not.
  bool are_available() {
    if (why_unavailable().empty()) return true;
    std::call_once(noted_, [this] {
      std::fprintf(stderr, "note: NVRTC is not usable (%s), so memory-bound kernels are slower\n",
                   why_unavailable().c_str());
    });
    return false;
  }

  const std::string& why_unavailable() const { return compiler_.why_unusable(); }

  std::string identity_of(const Symbol& kernel) const { return concat(compiler_.identity(), ' ', kernel.name); }

  const void* find(const Symbol& kernel) {
    const std::lock_guard lock(mutex_);
    Loaded& loaded = loaded_[kernel.name];
    if (loaded.kernel != nullptr) return loaded.kernel;
    const CacheEntry entry(identity_of(kernel));
    if (std::optional<Binary> kept = entry.read()) {
      loaded.binary = std::move(*kept);
    } else {
      loaded.binary = compiler_.compile(kernel.header, kernel.name);
      entry.write(loaded.binary);
    }
    loaded.kernel = load(loaded.binary);
    return loaded.kernel;
  }

 private:
  struct Loaded {
    Binary binary;
    cudaKernel_t kernel = nullptr;
  };

  /// Loading may allocate, which a capture forbids in case the graph was meant to.
  static cudaKernel_t load(const Binary& binary) {
    cudaLibrary_t library = nullptr;
    cudaKernel_t kernel = nullptr;
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    check(cudaThreadExchangeStreamCaptureMode(&mode), "relax the rules of capture");
    cudaError_t status = cudaLibraryLoadData(&library, binary.cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
    if (status == cudaSuccess) status = cudaLibraryGetKernel(&kernel, library, binary.entry.c_str());
    check(cudaThreadExchangeStreamCaptureMode(&mode), "restore the rules of capture");
    check(status, "load a kernel that NVRTC compiled (KINEMA_CUDA_JIT=off does without)");
    return kernel;
  }

  const Compiler compiler_;
  std::once_flag noted_;
  std::mutex mutex_;
  std::unordered_map<std::string, Loaded> loaded_;
};

}  // namespace

bool is_wanted(const Context& context, int64_t bytes) {
  const char* setting = std::getenv("KINEMA_CUDA_JIT");
  const std::string_view choice = setting != nullptr ? setting : "auto";
  require(choice == "auto" || choice == "always" || choice == "off",
          "KINEMA_CUDA_JIT must be auto, always or off, got '", choice, "'");
  if (choice == "off" || (choice == "auto" && bytes < kLeastBytes)) return false;
  Kernels& kernels = Kernels::of(context.device);
  require(choice == "auto" || kernels.why_unavailable().empty(),
          "KINEMA_CUDA_JIT is always, but NVRTC is not usable: ", kernels.why_unavailable());
  return kernels.are_available();
}

std::string_view type_of(DType dtype) {
  constexpr std::string_view kNames[] = {"float",   "BFloat16", "Float16", "double",
                                         "int64_t", "int32_t",  "uint8_t", "bool"};
  return kNames[static_cast<int>(dtype)];
}

const void* function_of(const Context& context, const Symbol& kernel) {
  return Kernels::of(context.device).find(kernel);
}

void launch(const Context& context, const Symbol& kernel, dim3 grid, int threads,
            std::initializer_list<const void*> arguments, int shared_bytes) {
  const void* const function = function_of(context, kernel);
  if (shared_bytes > 0) allow_shared_memory(context, function, shared_bytes);
  check(cudaLaunchKernel(function, grid, threads, const_cast<void**>(arguments.begin()), shared_bytes,
                         stream_of(context)),
        "launch a kernel");
}

std::string identity_of(const Context& context, const Symbol& kernel) {
  return Kernels::of(context.device).identity_of(kernel);
}

}  // namespace kinema::kernels::cuda::jit
