// The driver's functions that make tensor maps, with the rules that cuda.h gives for them.
#include <cuda.h>

#include <cstring>

#include "tests/simulator/fault.h"
#include "tests/simulator/machine/tensor_map.h"
#include "tests/simulator/runtime/device.h"

namespace kinema::sim {
namespace {

template <class... Parts>
void require(bool holds, const Parts&... why) {
  if (!holds) fault(text("bad tensor map: ", why...));
}

void require_within(const char* what, int64_t value, int64_t least, int64_t most) {
  require(least <= value && value <= most, what, " is ", value, "; expected ", least, " to ", most);
}

uint8_t bytes_of(CUtensorMapDataType type) {
  switch (type) {
    case CU_TENSOR_MAP_DATA_TYPE_UINT8: return 1;
    case CU_TENSOR_MAP_DATA_TYPE_UINT16:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
    case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16: return 2;
    case CU_TENSOR_MAP_DATA_TYPE_UINT32:
    case CU_TENSOR_MAP_DATA_TYPE_INT32:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT32: return 4;
    case CU_TENSOR_MAP_DATA_TYPE_UINT64:
    case CU_TENSOR_MAP_DATA_TYPE_INT64:
    case CU_TENSOR_MAP_DATA_TYPE_FLOAT64: return 8;
    default: fault(text("tensor maps of data type ", type, " are not implemented"));
  }
}

TensorMap describe_tensor(CUtensorMapDataType type, cuuint32_t rank, const void* address, const cuuint64_t* sizes,
                          const cuuint64_t* strides, const cuuint32_t* steps) {
  require(Device::get()->properties.major >= 9, "they need compute capability 9.0");
  require(thread_has_context(), "this thread has no context. Call cudaSetDevice first");
  require_within("the rank", rank, 1, TensorMap::kMaxRank);
  require(address_of(address) % 16 == 0, "the address ", hex(address_of(address)), " is not a multiple of 16");
  TensorMap map{.rank = static_cast<uint8_t>(rank), .element_bytes = bytes_of(type), .address = address_of(address)};
  for (uint32_t axis = 0; axis < rank; ++axis) {
    require_within("a size", static_cast<int64_t>(sizes[axis]), 1, int64_t{1} << 32);
    require_within("an element stride", steps[axis], 1, 8);
    map.sizes[axis] = sizes[axis];
    map.steps[axis] = axis == 0 ? 1 : steps[axis];
    if (axis == 0) continue;
    const uint64_t stride = map.strides[axis - 1] = strides[axis - 1];
    require(stride % 16 == 0 && stride >> 40 == 0, "a stride is ", stride,
            " bytes; expected a multiple of 16 below 2^40");
  }
  return map;
}

CUresult finish(CUtensorMap* out, TensorMap map, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                CUtensorMapFloatOOBfill fill) {
  require(address_of(out) % TensorMap::kAlignment == 0, "the map itself is not aligned to 64 bytes");
  require_within("the swizzle", swizzle, CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_SWIZZLE_128B);
  map.swizzle_span = 16 << swizzle;
  const int row_bytes = map.box[0] * map.element_bytes;
  require(row_bytes % 16 == 0, "a row of the box is ", row_bytes, " bytes; expected a multiple of 16");
  const bool is_swizzled = swizzle != CU_TENSOR_MAP_SWIZZLE_NONE;
  require(!is_swizzled || row_bytes <= map.swizzle_span, "a row of the box is ", row_bytes,
          " bytes, more than the swizzle's ", map.swizzle_span);
  if (interleave != CU_TENSOR_MAP_INTERLEAVE_NONE || fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE ||
      (is_swizzled && row_bytes < map.swizzle_span)) {
    fault("tensor maps that interleave, fill with NaN or have rows shorter than their swizzle are not implemented");
  }
  *out = {};
  std::memcpy(out, &map, sizeof map);
  return CUDA_SUCCESS;
}

CUresult encode_tiled(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t rank, void* address,
                      const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                      const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                      CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
  TensorMap map = describe_tensor(type, rank, address, sizes, strides, steps);
  for (uint32_t axis = 0; axis < rank; ++axis) {
    require_within("a side of the box", box[axis], 1, 256);
    map.box[axis] = (box[axis] + map.steps[axis] - 1) / map.steps[axis];
  }
  return finish(out, map, interleave, swizzle, fill);
}

CUresult encode_im2col(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t rank, void* address,
                       const cuuint64_t* sizes, const cuuint64_t* strides, const int* lower, const int* upper,
                       cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps,
                       CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                       CUtensorMapFloatOOBfill fill) {
  require_within("the rank", rank, 3, TensorMap::kMaxRank);
  require_within("the number of channels", channels, 1, 256);
  require_within("the number of pixels", pixels, 1, 1024);
  TensorMap map = describe_tensor(type, rank, address, sizes, strides, steps);
  map.is_im2col = true;
  map.box[0] = channels;
  map.box[1] = pixels;
  const int limit = 1 << (16 / (rank - 2) - 1);  // the corners share 16 bits
  for (uint32_t i = 0; i < rank - 2; ++i) {
    require_within("a lower corner", lower[i], -limit, limit - 1);
    require_within("an upper corner", upper[i], -limit, limit - 1);
    require(static_cast<int64_t>(sizes[i + 1]) + upper[i] > lower[i], "the corners leave no window");
    map.lower[i] = static_cast<int16_t>(lower[i]);
    map.upper[i] = static_cast<int16_t>(upper[i]);
  }
  return finish(out, map, interleave, swizzle, fill);
}

static_assert(std::is_same_v<decltype(encode_tiled), decltype(cuTensorMapEncodeTiled)>);
static_assert(std::is_same_v<decltype(encode_im2col), decltype(cuTensorMapEncodeIm2col)>);

}  // namespace

KINEMA_EXPORT cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned version,
                                                           unsigned long long,
                                                           cudaDriverEntryPointQueryResult* result) {
  const std::string_view name = symbol;
  void* const found = name == "cuTensorMapEncodeTiled"    ? reinterpret_cast<void*>(encode_tiled)
                      : name == "cuTensorMapEncodeIm2col" ? reinterpret_cast<void*>(encode_im2col)
                                                          : nullptr;
  if (!found) fault(text("cudaGetDriverEntryPointByVersion: ", name, " is not implemented"));
  *function = version >= 12000 ? found : nullptr;
  if (result) *result = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointVersionNotSufficent;
  return cudaSuccess;
}

}  // namespace kinema::sim
