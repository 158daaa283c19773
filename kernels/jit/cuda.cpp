#include "kernels/jit/cuda.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "kernels/jit/cuda_cache.h"
#include "kernels/jit/cuda_compiler.h"

namespace kinema::kernels::cuda::jit {
namespace {

/// A smaller call is over in about the time that it takes to launch, whichever kernel runs.
constexpr int64_t kLeastBytes = int64_t{2} << 20;

/// Names to headers, while kernels are only being named.
thread_local std::map<std::string, std::string_view>* named = nullptr;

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
    if (loaded.binary.cubin.empty()) loaded.binary = binary_of(kernel);
    loaded.kernel = load(loaded.binary);
    return loaded.kernel;
  }

  void compile(const std::map<std::string, std::string_view>& kernels) {
    constexpr size_t kMostThreads = 8;  // each takes about 100 MB, and every rank has them
    const std::lock_guard lock(mutex_);
    std::vector<std::pair<Symbol, Binary*>> jobs;
    for (const auto& [name, header] : kernels) {
      if (Binary& binary = loaded_[name].binary; binary.cubin.empty()) jobs.push_back({{header, name}, &binary});
    }
    std::atomic<size_t> next = 0;
    const auto work = [&] {
      for (size_t i = 0; (i = next++) < jobs.size();) *jobs[i].second = binary_of(jobs[i].first);
    };
    std::vector<std::future<void>> workers(
        std::min<size_t>({jobs.size(), std::thread::hardware_concurrency(), kMostThreads}));
    for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
    for (std::future<void>& worker : workers) worker.get();
  }

 private:
  Binary binary_of(const Symbol& kernel) const {
    const CacheEntry entry(identity_of(kernel));
    if (std::optional<Binary> kept = entry.read()) return *std::move(kept);
    Binary binary = compiler_.compile(kernel.header, kernel.name);
    entry.write(binary);
    return binary;
  }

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
  if (named == nullptr) return Kernels::of(context.device).find(kernel);
  named->emplace(kernel.name, kernel.header);
  return nullptr;
}

void compile_kernels_of(const Context& context, const std::function<void()>& work) {
  std::map<std::string, std::string_view> kernels;
  {
    const std::unique_ptr<void, void (*)(void*)> naming(named = &kernels, [](void*) { named = nullptr; });
    work();
  }
  if (!kernels.empty()) Kernels::of(context.device).compile(kernels);
}

void launch(const Context& context, const Symbol& kernel, dim3 grid, int threads,
            std::initializer_list<const void*> arguments, int shared_bytes) {
  const void* const function = function_of(context, kernel);
  if (function == nullptr) return;
  if (shared_bytes > 0) allow_shared_memory(context, function, shared_bytes);
  check(cudaLaunchKernel(function, grid, threads, const_cast<void**>(arguments.begin()), shared_bytes,
                         stream_of(context)),
        "launch a kernel");
}

std::string identity_of(const Context& context, const Symbol& kernel) {
  return Kernels::of(context.device).identity_of(kernel);
}

}  // namespace kinema::kernels::cuda::jit
