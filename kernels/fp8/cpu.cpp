// The CPU emulates FP8: it makes a GPU's codes, and multiplies the numbers that they stand for, which bf16 holds.
#include "kernels/backend/cpu.h"

#include <algorithm>
#include <array>
#include <span>

#include "kernels/common/parallel.h"
#include "kernels/fp8/fp8.h"

namespace kinema::kernels::cpu {
namespace {

void quantise(const Context& context, const Quantise& call) {
  View x = call.x;
  if (x.dtype != DType::bf16) copy(x = context.scratch(DType::bf16, x.sizes), call.x);
  const int64_t rows = x.size(0), columns = x.size(1);
  const auto row_of = [&](int64_t row) { return x.as<const BFloat16>() + row * x.stride(0); };

  auto* const exponents = context.scratch<uint32_t>(rows);
  parallel_for(rows, columns, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      int16_t largest = 0;
      for (const BFloat16 value : std::span(row_of(row), columns))
        largest = std::max(largest, static_cast<int16_t>(value.bits & 0x7fff));
      exponents[row] = largest >> 7;
    }
  });
  uint32_t sampled = 0;
  for (int64_t row = 0; row < rows; row += call.sampling_step()) sampled = std::max(sampled, exponents[row]);

  with_format(call.format, [&]<class Format>(Format) {
    const auto scale = Format::scale_for(sampled, *std::max_element(exponents, exponents + rows));
    *call.scale.as<float>() = scale.to_values;
    constexpr int kSide = kFp8Multiple;
    parallel_for(rows / kSide, 4 * columns * kSide, [&](int64_t begin, int64_t end) {
      for (int64_t top = begin * kSide; top < end * kSide; top += kSide) {
        for (int64_t left = 0; left < columns; left += kSide) {
          uint8_t tile[kSide][kSide];
          for (int i = 0; i < kSide; ++i) {
            const BFloat16* values = row_of(top + i) + left;
            for (int j = 0; j < kSide; ++j) tile[i][j] = Format::narrow(values[j] * scale.to_codes);
            if (call.codes) std::copy_n(tile[i], kSide, call.codes.as<uint8_t>() + (top + i) * columns + left);
          }
          for (int j = 0; call.transposed && j < kSide; ++j) {
            uint8_t* const column = call.transposed.as<uint8_t>() + (left + j) * rows + top;
            for (int i = 0; i < kSide; ++i) column[i] = tile[i][j];
          }
        }
      }
    });
  });
}

/// `codes` fill their memory.
View values_of(const Context& context, const View& codes, Fp8 format, const View& scale) {
  std::array<BFloat16, 256> table;
  with_format(format, [&]<class Format>(Format) {
    for (uint32_t code = 0; code < table.size(); ++code)
      table[code] = BFloat16(Format::widen(code) * *scale.as<float>());
  });
  auto* const values = context.scratch<BFloat16>(codes.numel());
  parallel_for(codes.numel(), 2, [&](int64_t begin, int64_t end) {
    std::transform(codes.as<uint8_t>() + begin, codes.as<uint8_t>() + end, values + begin,
                   [&](uint8_t code) { return table[code]; });
  });
  return {values, DType::bf16, codes.sizes, codes.strides};
}

void scaled_gemm(const Context& context, const ScaledGemm& call) {
  cpu_backend().kernels.run(context, Gemm{call.out, values_of(context, call.a, call.a_format, call.a_scale),
                                          values_of(context, call.b, Fp8::e4m3, call.b_scale), call.epilogue});
}

}  // namespace

void add_fp8(KernelTable& table) {
  table.add(quantise);
  table.add(scaled_gemm);
}

}  // namespace kinema::kernels::cpu
