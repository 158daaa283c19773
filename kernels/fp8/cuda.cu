// Quantising in one pass, with no state. A small kernel looks at the sampled rows. The next converts all rows by their
// scale, and finds the true maximum as it goes. The last converts again if that did not fit, and otherwise ends at
// once. Each block leaves its own maximum, so nothing is cleared or atomic.
#include "kernels/common/warp.cuh"
#include "kernels/fp8/fp8.h"

namespace kinema::kernels::cuda {
namespace {

/// A thread's patch is transposed in its registers. A warp has 4 by 8 of them, and so moves whole sectors both ways.
constexpr int kPatchRows = 16, kPatchColumns = 8, kTile = 64;
constexpr int kWarps = kBlock / kWarp;

/// Of the magnitudes of bf16 numbers, which are ordered as their bits are, with NaN on top.
struct Maximum {
  uint32_t bits = 0;  ///< in the upper half

  KINEMA_DEVICE void add(uint4 chunk) {
    for (const uint32_t pair : {chunk.x, chunk.y, chunk.z, chunk.w}) bits = max(bits, max(pair << 1, pair << 17));
  }
  /// The whole block calls these.
  KINEMA_DEVICE uint32_t exponent(Teams block) const {
    return block.reduce(bits >> 24, [](uint32_t a, uint32_t b) { return max(a, b); });
  }
};

/// The largest exponent that each block of a kernel saw.
struct Exponents {
  uint32_t* of_block;
  int blocks;
  Teams block{kBlock};

  KINEMA_DEVICE void leave(Maximum maximum) const {
    const uint32_t exponent = maximum.exponent(block);
    if (threadIdx.x == 0) of_block[blockIdx.x] = exponent;
  }
  KINEMA_DEVICE uint32_t largest() const {
    Maximum maximum;
    for (int i = threadIdx.x; i < blocks; i += kBlock) maximum.bits = max(maximum.bits, of_block[i] << 24);
    return maximum.exponent(block);
  }
};

/// The codes of two bf16 numbers, in the lower half.
template <class Format>
KINEMA_DEVICE uint32_t narrow_pair(uint32_t pair, float factor) {
  const float low = __uint_as_float(pair << 16) * factor, high = __uint_as_float(pair & 0xffff0000) * factor;
#if __CUDA_ARCH__ >= 890
  uint16_t codes;
  if constexpr (Format::kIsWide) {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
  }
  return codes;
#else
  return Format::narrow(high) << 8 | Format::narrow(low);
#endif
}

struct Matrix {
  const uint16_t* x;
  uint8_t *codes, *transposed;
  int64_t rows, columns, pitch, tiles;
  Divisor<int64_t> tiles_across;

  KINEMA_DEVICE uint4 chunk(int64_t row, int64_t column) const {
    return *reinterpret_cast<const uint4*>(x + row * pitch + column);
  }

  template <class Format>
  KINEMA_DEVICE void convert_patch(int64_t top, int64_t left, float factor, Maximum& maximum) const {
    uint4 values[kPatchRows];
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i) values[i] = chunk(top + i, left);
    const auto narrow = [&](uint32_t first, uint32_t second) {
      return narrow_pair<Format>(first, factor) | narrow_pair<Format>(second, factor) << 16;
    };
    uint2 patch[kPatchRows];
#pragma unroll
    for (int i = 0; i < kPatchRows; ++i) {
      maximum.add(values[i]);
      patch[i] = {narrow(values[i].x, values[i].y), narrow(values[i].z, values[i].w)};
      if (codes != nullptr) *reinterpret_cast<uint2*>(codes + (top + i) * columns + left) = patch[i];
    }
    if (transposed == nullptr) return;
#pragma unroll
    for (int j = 0; j < kPatchColumns; ++j) {
      const auto word = [&](int i) { return j < 4 ? patch[i].x : patch[i].y; };
      const auto two = [&](int i) { return __byte_perm(word(i), word(i + 1), 0x40 + j % 4 * 0x11); };
      const auto four = [&](int i) { return __byte_perm(two(i), two(i + 2), 0x5410); };
      *reinterpret_cast<uint4*>(transposed + (left + j) * rows + top) = {four(0), four(4), four(8), four(12)};
    }
  }

  /// The whole grid calls it.
  template <class Format>
  KINEMA_DEVICE Maximum convert(float factor) const {
    Maximum maximum;
    for (int64_t tile = thread_index() / kWarp; tile < tiles; tile += gridDim.x * kWarps) {
      const auto [down, across] = tiles_across.divide(tile);
      const int64_t top = down * kTile + lane_index() / 8 * kPatchRows;
      const int64_t left = across * kTile + lane_index() % 8 * kPatchColumns;
      if (top < rows && left < columns) convert_patch<Format>(top, left, factor, maximum);
    }
    return maximum;
  }
};

/// A block for each sampled row.
__global__ void __launch_bounds__(kBlock) fp8_sample_kernel(Exponents sampled, Matrix matrix, int64_t step) {
  Maximum maximum;
  for (int64_t column = threadIdx.x * kPatchColumns; column < matrix.columns; column += kBlock * kPatchColumns)
    maximum.add(matrix.chunk(blockIdx.x * step, column));
  sampled.leave(maximum);
}

template <class Format>
__global__ void __launch_bounds__(kBlock, 2) fp8_convert_kernel(Exponents all, Exponents sampled, Matrix matrix) {
  all.leave(matrix.convert<Format>(Format::scale_for(sampled.largest(), 0).to_codes));
}

template <class Format>
__global__ void __launch_bounds__(kBlock, 2)
    fp8_settle_kernel(float* to_values, Exponents all, Exponents sampled, Matrix matrix) {
  const uint32_t guess = sampled.largest();
  const auto scale = Format::scale_for(guess, all.largest());
  if (thread_index() == 0) *to_values = scale.to_values;
  if (scale.to_codes != Format::scale_for(guess, 0).to_codes) matrix.convert<Format>(scale.to_codes);
}

void quantise(const Context& context, const Quantise& call) {
  const View x = chunked(context, call.x);
  const int64_t rows = x.size(0), columns = x.size(1), across = ceil_div(columns, kTile), step = call.sampling_step();
  const Matrix matrix{x.as<uint16_t>(),
                      call.codes.as<uint8_t>(),
                      call.transposed.as<uint8_t>(),
                      rows,
                      columns,
                      x.stride(0),
                      ceil_div(rows, kTile) * across,
                      across};
  const auto exponents = [&](int64_t blocks) {
    return Exponents{context.scratch<uint32_t>(blocks), static_cast<int>(blocks)};
  };
  const Exponents sampled = exponents(ceil_div(rows, step));
  const Exponents all =
      exponents(std::min<int64_t>(ceil_div(matrix.tiles, kWarps), 2 * gpu_of(context).multiprocessors));
  launch(context, fp8_sample_kernel, {sampled.blocks}, sampled, matrix, step);
  with_format(call.format, [&]<class Format>(Format) {
    launch(context, fp8_convert_kernel<Format>, {all.blocks}, all, sampled, matrix);
    launch(context, fp8_settle_kernel<Format>, {all.blocks}, call.scale.as<float>(), all, sampled, matrix);
  });
}

}  // namespace

void add_quantise(KernelTable& table) { table.add(quantise); }

}  // namespace kinema::kernels::cuda
