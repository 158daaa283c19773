#include "engine/core/precision.h"

#include <algorithm>
#include <array>

#include "engine/compiler/trace.h"
#include "engine/core/graph.h"

namespace kinema {
namespace {

constexpr std::array<std::string_view, 8> kNames{"fp32", "tf32", "bf16", "fp16", "tf32_conv", "fp8", "fp8_all", "int8"};
thread_local Precision precision = Precision::fp32;

}  // namespace

std::string_view to_string(Precision precision) { return kNames[static_cast<int>(precision)]; }

Precision parse_precision(std::string_view name) {
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  require(found != kNames.end(), "unknown precision '", name,
          "': expected fp32, tf32_conv, tf32, bf16, fp16, fp8, fp8_all or int8");
  return static_cast<Precision>(found - kNames.begin());
}

Precision current_precision() { return precision; }
PrecisionScope::PrecisionScope(Precision value) : precision_(precision, value) {}

DType promote(DType a, DType b) {
  if (a != b && is_half(a) && is_half(b)) return DType::f32;
  constexpr std::array kRising{DType::boolean, DType::u8,   DType::i32, DType::i64,
                               DType::f16,     DType::bf16, DType::f32, DType::f64};
  return *std::max(std::find(kRising.begin(), kRising.end(), a), std::find(kRising.begin(), kRising.end(), b));
}

DType product_dtype(std::string_view op, std::initializer_list<Tensor> inputs) {
  DType dtype = DType::boolean;
  for (const Tensor& input : inputs) {
    require(input.defined() && is_floating(input.dtype()), op, ": expected a floating-point tensor, got ", input);
    dtype = promote(dtype, input.dtype());
  }
  return dtype != DType::f64 && is_half(dtype_of(precision)) ? dtype_of(precision) : dtype;
}

Tensor rounded(const Tensor& tensor, DType dtype) {
  Storage& storage = *tensor.storage();
  if (!storage.rounded || tensor.dtype() != DType::f32 || !is_half(dtype)) return tensor.detach().to(dtype);

  if (Graph* graph = Graph::recording()) graph->uses(tensor.storage());
  Storage::Rounded& copy = *storage.rounded;
  const int64_t count = storage.bytes() / size_of(DType::f32);
  if (copy.dtype != dtype) {
    if (copy.storage != nullptr) return tensor.detach().to(dtype);  // the copy in the other type may be an optimiser's
    copy = {std::make_shared<Storage>(storage.device(), count * size_of(dtype)), dtype, 0};
  }
  if (copy.version != storage.version()) {
    const compiler::Untraced now(compiler::Untraced::Rounding(), tensor.storage());
    Tensor(copy.storage, dtype, {count}, {1}, 0).copy_(tensor.as_strided({count}, {1}, 0));
    copy.version = storage.version();
  }
  return {copy.storage, dtype, tensor.shape(), tensor.strides(), tensor.offset()};
}

}  // namespace kinema
