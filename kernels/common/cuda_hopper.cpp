#include <cstdlib>

#include "kernels/common/hopper.h"

namespace kinema::kernels::cuda {
namespace {

/// Every map has five axes, innermost first, so that one instruction reads them all.
constexpr int kRank = 5;

template <class Function>
Function* driver_function(const char* name) {
  constexpr unsigned kSinceVersion = 12000;
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, kSinceVersion, cudaEnableDefault), "find a driver function");
  require<Error>(function != nullptr, "the NVIDIA driver lacks ", name, ". Set KINEMA_CUDA_HOPPER=off");
  return reinterpret_cast<Function*>(function);
}

/// A view, as the driver wants to be told of it.
struct Layout {
  CUtensorMapDataType type;
  CUtensorMapSwizzle swizzle;
  cuuint64_t sizes[kRank] = {1, 1, 1, 1, 1};
  cuuint64_t strides[kRank - 1] = {};  ///< in bytes, from the second axis

  explicit Layout(const View& view)
      : type(size_of(view.dtype) == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT32),
        swizzle(size_of(view.dtype) == 2 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE) {
    for (int i = 0; i < view.sizes.size(); ++i) sizes[i] = view.size(-1 - i);
    cuuint64_t stride = size_of(view.dtype);
    for (int i = 1; i < kRank; ++i) {  // a view's stride means nothing where the size is 1
      strides[i - 1] = stride = sizes[i] > 1 ? view.stride(-1 - i) * size_of(view.dtype) : stride * sizes[i - 1];
    }
  }
};

void check_encoding(CUresult result, const View& view) {
  require<Error>(result == CUDA_SUCCESS, "CUDA failed to map a tensor of shape ", view.sizes, " (error ",
                 static_cast<int>(result), "). Set KINEMA_CUDA_HOPPER=off");
}

/// Where the last window starts, counted from the input's last position.
int64_t upper_corner(const Windows& windows, int64_t size) {
  return windows.first + (windows.count - 1) * windows.stride - (size - 1);
}

}  // namespace

bool may_use_hopper(const Context& context, DType dtype) {
  const char* setting = std::getenv("KINEMA_CUDA_HOPPER");
  const std::string_view choice = setting != nullptr ? setting : "on";
  require(choice == "on" || choice == "off", "KINEMA_CUDA_HOPPER must be on or off, got '", choice, "'");
  if (choice == "off" || size_of(dtype) != 2) return false;
  int major = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, context.device), "describe the GPU");
  if (major != 9) return false;
  // The driver makes maps only for a thread with a context, which a new thread lacks until its first launch.
  check(cudaSetDevice(context.device), "select the GPU");
  return true;
}

bool is_mappable(const View& view) {
  for (int axis = 0; axis < view.sizes.size(); ++axis) {
    if (view.size(axis) >= 1 << 28 || (view.size(axis) > 1 && view.stride(axis) == 0)) return false;
  }
  return true;
}

CUtensorMap box_map(const View& view, const Dims& box) {
  static auto* const kEncode = driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  const Layout layout(view);
  const cuuint32_t steps[kRank] = {1, 1, 1, 1, 1};
  cuuint32_t sides[kRank] = {1, 1, 1, 1, 1};
  for (int i = 0; i < box.size(); ++i) sides[i] = static_cast<cuuint32_t>(box[-1 - i]);
  CUtensorMap map;
  check_encoding(kEncode(&map, layout.type, kRank, view.data, layout.sizes, layout.strides, sides, steps,
                         CU_TENSOR_MAP_INTERLEAVE_NONE, layout.swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                         CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                 view);
  return map;
}

// Corners and taps have five bits each.
bool has_patch_map(const View& input, const std::array<Windows, 3>& windows) {
  const auto fits = [](int64_t corner) { return corner >= -16 && corner < 16; };
  for (int i = 0; i < 3; ++i) {
    const Windows& along = windows[i];
    if (!fits(along.first) || !fits(upper_corner(along, input.size(i + 1)))) return false;
    if (along.stride > 8 || along.taps == 0 || along.taps >= 32) return false;
  }
  return is_mappable(input);
}

CUtensorMap patch_map(const View& input, const std::array<Windows, 3>& windows, int rows) {
  static auto* const kEncode = driver_function<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
  const Layout layout(input);
  cuuint32_t steps[kRank] = {1, 1, 1, 1, 1};
  int lower[3], upper[3];
  for (int i = 0; i < 3; ++i) {
    lower[2 - i] = static_cast<int>(windows[i].first);
    upper[2 - i] = static_cast<int>(upper_corner(windows[i], input.size(i + 1)));
    steps[3 - i] = static_cast<cuuint32_t>(windows[i].stride);
  }
  CUtensorMap map;
  check_encoding(kEncode(&map, layout.type, kRank, input.data, layout.sizes, layout.strides, lower, upper, kPanel, rows,
                         steps, CU_TENSOR_MAP_INTERLEAVE_NONE, layout.swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                         CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                 input);
  return map;
}

}  // namespace kinema::kernels::cuda
