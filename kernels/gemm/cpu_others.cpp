#include <algorithm>

#include "kernels/backend/cpu.h"
#include "kernels/common/onednn.h"
#include "kernels/common/parallel.h"
#include "kernels/gemm/cpu.h"

namespace kinema::kernels::cpu {

void gemm_f64(const Context& context, const Gemm& call) {
  const View &a = call.a, b = call.b.stride(2) == 1 ? call.b : dense_copy(context, call.b);
  const int64_t m = a.size(1), k = a.size(2), n = b.size(2);
  const Epilogue& epilogue = call.epilogue;
  parallel_for(a.size(0) * m, n * k, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      double* out = call.out.as<double>() + row * n;
      for (int64_t j = 0; j < n; ++j) {
        out[j] = (epilogue.bias ? epilogue.bias.as<double>()[j] : 0) +
                 (epilogue.addend ? epilogue.addend.as<double>()[row * n + j] : 0);
      }
      for (int64_t i = 0; i < k; ++i) {
        const double left = a.as<double>()[row / m * a.stride(0) + row % m * a.stride(1) + i * a.stride(2)];
        const double* right = b.as<double>() + row / m * b.stride(0) + i * b.stride(1);
#pragma omp simd
        for (int64_t j = 0; j < n; ++j) out[j] += left * right[j];
      }
      if (epilogue.activation == Activation::relu)
        std::replace_if(
            out, out + n, [](double x) { return x < 0; }, 0.0);
    }
  });
}

Gemm with_rounded_right(const Context& context, const Gemm& call) {
  Gemm rounded = call;
  rounded.b = context.scratch(call.a.dtype, call.b.sizes);
  if (call.b.stride(1) == 1) rounded.b.strides = {rounded.b.stride(0), 1, call.b.size(1)};
  copy(rounded.b, call.b);
  return rounded;
}

void library_gemm(const Context& context, const LibraryGemm& call) {
  LibraryGemm plain = call;
  if (call.out.size(0) > 1 && call.a.stride(0) == 0 && call.b.stride(0) == 0) plain.a = dense_copy(context, call.a);
  if (call.epilogue.addend && call.epilogue.addend.data != call.out.data) copy(call.out, call.epilogue.addend);
  onednn::run(context, plain);
}

}  // namespace kinema::kernels::cpu
