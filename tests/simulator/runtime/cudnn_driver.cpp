// As much of libcuda.so.1 as cuDNN needs to build a plan whose kernel it compiles: it wants all of these to exist, and
// loading the kernel to succeed. The kernel never runs.
#include <cuda.h>

#define KINEMA_REFUSED(name)      \
  int refuse_##name() asm(#name); \
  int refuse_##name() { return CUDA_ERROR_NOT_SUPPORTED; }

KINEMA_REFUSED(cuCtxGetCurrent)
KINEMA_REFUSED(cuCtxGetLimit)
KINEMA_REFUSED(cuCtxPopCurrent)
KINEMA_REFUSED(cuCtxPushCurrent)
KINEMA_REFUSED(cuDeviceGet)
KINEMA_REFUSED(cuDeviceGetCount)
KINEMA_REFUSED(cuGetErrorName)
KINEMA_REFUSED(cuGetErrorString)
KINEMA_REFUSED(cuKernelGetAttribute)
KINEMA_REFUSED(cuLaunchCooperativeKernel)
KINEMA_REFUSED(cuLaunchKernel)
KINEMA_REFUSED(cuLaunchKernelEx)
KINEMA_REFUSED(cuLibraryLoadFromFile)
KINEMA_REFUSED(cuLinkAddData)
KINEMA_REFUSED(cuLinkComplete)
KINEMA_REFUSED(cuLinkCreate)
KINEMA_REFUSED(cuLinkDestroy)
KINEMA_REFUSED(cuOccupancyMaxPotentialClusterSize)
KINEMA_REFUSED(cuStreamGetCtx)

struct CUlib_st {};
struct CUkern_st {};

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary* library, const void*, CUjit_option*, void**, unsigned, CUlibraryOption*, void**,
                           unsigned) {
  static CUlib_st any;
  *library = &any;
  return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary, const char*) {
  static CUkern_st any;
  *kernel = &any;
  return CUDA_SUCCESS;
}

CUresult cuKernelSetAttribute(CUfunction_attribute, int, CUkernel, CUdevice) { return CUDA_SUCCESS; }
CUresult cuLibraryUnload(CUlibrary) { return CUDA_SUCCESS; }
