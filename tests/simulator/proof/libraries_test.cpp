// Code that is compiled and loaded at run time: it runs with the same checks, and a planted mistake for each rule.
#include <nvrtc.h>

#include "tests/simulator/proof/support.h"

namespace kinema::sim {
namespace {

std::string compile(const std::vector<const char*>& options = {"-arch=sm_80", "-lineinfo"}) {
  nvrtcProgram program = nullptr;
  nvrtcCreateProgram(&program, R"(extern "C" __global__ void twice(int* x) { x[threadIdx.x] *= 2; })", "twice.cu", 0,
                     nullptr, nullptr);
  EXPECT_EQ(nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()), NVRTC_SUCCESS);
  size_t size = 0;
  nvrtcGetCUBINSize(program, &size);
  std::string cubin(size, '\0');
  nvrtcGetCUBIN(program, cubin.data());
  nvrtcDestroyProgram(&program);
  return cubin;
}

cudaLibrary_t load(const std::string& cubin) {
  cudaLibrary_t library = nullptr;
  EXPECT_CUDA(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  return library;
}

TEST(Libraries, TheirKernelsRunWithEveryCheck) {
  cudaLibrary_t library = load(compile());
  cudaKernel_t kernel = nullptr;
  EXPECT_EQ(cudaLibraryGetKernel(&kernel, library, "thrice"), cudaErrorSymbolNotFound);
  cudaGetLastError();
  EXPECT_CUDA(cudaLibraryGetKernel(&kernel, library, "twice"));
  const Buffer<int> x{std::vector{1, 2, 3}};
  int* address = x.get();
  void* arguments[] = {&address};
  EXPECT_CUDA(cudaLaunchKernel(kernel, 1, 3, arguments, 0, nullptr));
  EXPECT_EQ(x.read(), (std::vector{2, 4, 6}));
  EXPECT_FAULT(cudaLaunchKernel(kernel, 1, 4, arguments, 0, nullptr), "out of bounds");
}

TEST(Libraries, MustBeForThisGpuAndHoldTheirPtx) {
  EXPECT_FAULT(load(compile({"-arch=sm_86", "-lineinfo"})), "sm_86 does not run on sm_80");
  EXPECT_FAULT(load(compile({"-arch=sm_80"})), "compiled with -lineinfo");
  EXPECT_FAULT(load(".version 9.0"), "must be a cubin");
}

TEST(Libraries, LoadDuringACaptureOnlyInTheRelaxedMode) {
  const std::string cubin = compile();
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  EXPECT_FAULT((cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), load(cubin)),
               "only the relaxed mode");
}

}  // namespace
}  // namespace kinema::sim
