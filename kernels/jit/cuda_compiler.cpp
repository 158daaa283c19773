#include "kernels/jit/cuda_compiler.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "kernels/common/error.h"
#include "kernels/common/philox.h"

namespace kinema::kernels::cuda::jit {
namespace {

/// Line information lets profilers show a kernel's source, as it does for those that nvcc compiles.
constexpr const char* kOptions[] = {"--std=c++20", "--device-as-default-execution-space", "--device-int128",
                                    "--generate-line-info"};
/// All of these are jit/standard.cuh.
constexpr const char* kStandardHeaders[] = {"bit", "cmath", "cstdint", "numbers", "string_view", "type_traits"};
/// And these are jit/no_host.cuh.
constexpr const char* kHostHeaders[] = {"kernels/common/hopper.h", "kernels/common/pack.cuh",
                                        "kernels/common/warp.cuh"};

// As nvrtc.h has them, so that the build needs nothing of NVRTC.
using nvrtcResult = int;
using nvrtcProgram = void*;
constexpr nvrtcResult kSuccess = 0;

struct Nvrtc {
  static const Nvrtc& get() {
    static const auto* const library = new Nvrtc;
    return *library;
  }

  void* open() {
    const char* chosen = std::getenv("KINEMA_NVRTC_LIBRARY");
    const std::string name = chosen != nullptr ? chosen : concat("libnvrtc.so.", CUDART_VERSION / 1000);
    void* const opened = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (opened == nullptr) why_unusable = dlerror();
    return opened;
  }

  void* find(const char* name) {
    if (file == nullptr) return nullptr;
    void* const function = dlsym(file, name);
    if (function == nullptr) why_unusable = concat("the library lacks ", name);
    return function;
  }

  /// The size of its file tells apart the releases that share a number.
  std::string version() const {
    int major = 0, minor = 0;
    nvrtcVersion(&major, &minor);
    Dl_info info{};
    dladdr(reinterpret_cast<void*>(nvrtcVersion), &info);
    std::error_code leaves_the_number;
    return concat(major, '.', minor, '+', std::filesystem::file_size(info.dli_fname, leaves_the_number));
  }

  std::string why_unusable;
  void* file = open();
#define KINEMA_IMPORT(name, ...) std::add_pointer_t<__VA_ARGS__> name = reinterpret_cast<decltype(name)>(find(#name))
  KINEMA_IMPORT(nvrtcVersion, nvrtcResult(int*, int*));
  KINEMA_IMPORT(nvrtcGetErrorString, const char*(nvrtcResult));
  KINEMA_IMPORT(nvrtcCreateProgram,
                nvrtcResult(nvrtcProgram*, const char*, const char*, int, const char* const*, const char* const*));
  KINEMA_IMPORT(nvrtcDestroyProgram, nvrtcResult(nvrtcProgram*));
  KINEMA_IMPORT(nvrtcAddNameExpression, nvrtcResult(nvrtcProgram, const char*));
  KINEMA_IMPORT(nvrtcCompileProgram, nvrtcResult(nvrtcProgram, int, const char* const*));
  KINEMA_IMPORT(nvrtcGetProgramLogSize, nvrtcResult(nvrtcProgram, size_t*));
  KINEMA_IMPORT(nvrtcGetProgramLog, nvrtcResult(nvrtcProgram, char*));
  KINEMA_IMPORT(nvrtcGetCUBINSize, nvrtcResult(nvrtcProgram, size_t*));
  KINEMA_IMPORT(nvrtcGetCUBIN, nvrtcResult(nvrtcProgram, char*));
  KINEMA_IMPORT(nvrtcGetLoweredName, nvrtcResult(nvrtcProgram, const char*, const char**));
#undef KINEMA_IMPORT
};

void check(nvrtcResult status) {
  if (status != kSuccess) fail<Error>("NVRTC failed: ", Nvrtc::get().nvrtcGetErrorString(status));
}

/// A source with every header at hand.
class Program {
 public:
  explicit Program(const std::string& source) {
    std::vector<const char*> names, texts;
    for (const Header& header : embedded_headers()) {
      names.push_back(header.name);
      texts.push_back(header.text);
    }
    for (const char* name : kStandardHeaders) {
      names.push_back(name);
      texts.push_back("#include \"kernels/jit/standard.cuh\"\n");
    }
    for (const char* name : kHostHeaders) {
      names.push_back(name);
      texts.push_back("#include \"kernels/jit/no_host.cuh\"\n");
    }
    check(nvrtc_.nvrtcCreateProgram(&program_, source.c_str(), "kinema.cu", static_cast<int>(names.size()),
                                    texts.data(), names.data()));
  }
  ~Program() { nvrtc_.nvrtcDestroyProgram(&program_); }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  Binary compile(const std::string& kernel, const std::string& target) {
    std::vector<const char*> options(std::begin(kOptions), std::end(kOptions));
    options.push_back(target.c_str());
    check(nvrtc_.nvrtcAddNameExpression(program_, kernel.c_str()));
    if (nvrtc_.nvrtcCompileProgram(program_, static_cast<int>(options.size()), options.data()) != kSuccess) {
      const std::string log = output(nvrtc_.nvrtcGetProgramLogSize, nvrtc_.nvrtcGetProgramLog);
      fail<Error>(log.substr(0, log.find_last_not_of(std::string_view("\n\0", 2)) + 1));
    }
    const char* entry = nullptr;
    check(nvrtc_.nvrtcGetLoweredName(program_, kernel.c_str(), &entry));
    return {output(nvrtc_.nvrtcGetCUBINSize, nvrtc_.nvrtcGetCUBIN), entry};
  }

 private:
  std::string output(nvrtcResult (*get_size)(nvrtcProgram, size_t*), nvrtcResult (*get)(nvrtcProgram, char*)) const {
    size_t size = 0;
    check(get_size(program_, &size));
    std::string bytes(size, '\0');
    check(get(program_, bytes.data()));
    return bytes;
  }

  const Nvrtc& nvrtc_ = Nvrtc::get();
  nvrtcProgram program_ = nullptr;
};

}  // namespace

Compiler::Compiler(int architecture)
    : target_(concat("--gpu-architecture=sm_", architecture, architecture == 90 ? "a" : "")),
      why_unusable_(Nvrtc::get().why_unusable) {
  if (!why_unusable_.empty()) return;
  try {  // it may be older than the GPU, or lack the library of its built-in functions
    Program("__global__ void nothing() {}").compile("nothing", target_);
  } catch (const Error& error) {
    why_unusable_ = error.what();
  }
  std::string inputs;
  for (const char* option : kOptions) inputs += option;
  for (const Header& header : embedded_headers()) inputs += header.text;
  identity_ = concat(Nvrtc::get().version(), ' ', target_, ' ', hash_name(inputs));
}

Binary Compiler::compile(std::string_view header, const std::string& kernel) const try {
  std::string source = concat("#include \"", header, "\"\n");
  for (const char* inner : {"", "::kernels", "::kernels::cuda::jit"}) {
    source += concat("using namespace kinema", inner, ";\n");
  }
  return Program(source).compile(kernel, target_);
} catch (const Error& error) {
  fail<Error>("cannot compile ", kernel, " (KINEMA_CUDA_JIT=off does without): ", error.what());
}

}  // namespace kinema::kernels::cuda::jit
