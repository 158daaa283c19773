// The nearest-code search: a matrix product whose results never leave the registers. Bound by the products.
#include "kernels/common/row_products.cuh"
#include "kernels/vq/cuda.cuh"

namespace kinema::kernels::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kTile = 128;                             ///< vectors in a block, and codes in a step
constexpr int kWarpRows = kTile / (kThreads / kWarp);  ///< a warp has whole rows of distances
constexpr int kSharedBytes = 2 * 2 * kTile * 128;      ///< two stages of a line of each vector and code

/// Vectors or codes, chunked.
template <class T>
struct Books {
  const T* data;
  int64_t rows, row_stride, book_stride;

  Books(const View& view, int row_axis)
      : data(view.as<T>()),
        rows(view.size(row_axis)),
        row_stride(view.stride(row_axis)),
        book_stride(view.stride(1 - row_axis)) {}

  KINEMA_DEVICE const T* at(int book, int64_t row) const { return data + book * book_stride + row * row_stride; }

  /// Starts copying the line at `column` of the rows from `first`. The whole block calls it.
  KINEMA_DEVICE void copy(SharedTile<T, kTile, kLine<T>> tile, int book, int64_t first, int column, int width) const {
    const int row = threadIdx.x / 8, own = threadIdx.x % 8 * kChunk<T>;
    const int present = column + own < width ? static_cast<int>(min(rows - first, int64_t{kTile})) : 0;
    const T* from = at(book, first + row) + column + own;
#pragma unroll
    for (int i = 0; i < kTile; i += kThreads / 8, from += kThreads / 8 * row_stride) {
      copy_async(tile.at(row, own) + i * kLine<T>, from, row + i < present);
    }
  }
};

/// A warp for each of [books, padded_count]. Padding is infinitely far away.
template <class T>
__global__ void __launch_bounds__(kBlock)
    code_norms_kernel(float* norms, Books<T> codes, Divisor<int64_t> padded_count, int width) {
  const int64_t index = thread_index() / kWarp;
  const auto [book, code] = padded_count.divide(index);
  float sum = kInfinity;
  if (code < codes.rows) {
    const T* x = codes.at(static_cast<int>(book), code);
    sum = 0;
    for (int i = lane_index() * kChunk<T>; i < width; i += kWarp * kChunk<T>) sum = dot_chunks(x + i, x + i, sum);
    sum = warp_reduce(sum);
  }
  if (lane_index() == 0) norms[index] = sum;
}

/// A block for each tile of vectors in each book. It walks over the codes a tile at a time, and along each tile a line
/// at a time.
template <class T>
__global__ void __launch_bounds__(kThreads, 2)
    nearest_code_kernel(int64_t* index, Books<T> z, Books<T> codes, const float* norms, Divisor<int> books,
                        int padded_count, int width) {
  using Tile = SharedTile<T, kTile, kLine<T>>;
  constexpr int kM = kWarpRows / 16, kN = kTile / 8;
  int tile = blockIdx.x;
  const int book = books.peel(tile);
  const int64_t first_row = int64_t{tile} * kTile;
  const auto staged_z = [](int stage) { return Tile{shared_memory<T>() + 2 * stage * Tile::kElements}; };
  const auto staged_codes = [&](int stage) { return Tile{staged_z(stage).data + Tile::kElements}; };
  const auto load = [&](int stage, int first_code, int column) {
    z.copy(staged_z(stage), book, first_row, column, width);
    codes.copy(staged_codes(stage), book, first_code, column, width);
    commit_copies();
  };

  NearestCodes nearest[kM];
  load(0, 0, 0);
  norms += int64_t{book} * padded_count;
  nearest[0].start(norms, padded_count);
#pragma unroll
  for (int m = 1; m < kM; ++m) nearest[m] = nearest[0];
  for (int first_code = 0, stage = 0; first_code < codes.rows; first_code += kTile) {
    Accumulator products[kM][kN];
#pragma unroll 1
    for (int column = 0; column < width; column += kLine<T>, stage ^= 1) {
      wait_for_copies();
      __syncthreads();
      const bool is_last = column + kLine<T> >= width;
      const int next_code = is_last ? first_code + kTile : first_code;
      if (next_code < codes.rows) load(stage ^ 1, next_code, is_last ? 0 : column + kLine<T>);
      const Tile own{staged_z(stage).data + warp_index() * kWarpRows * kLine<T>};
      if (sizeof(T) == 2 && column + kLine<T> <= width) {
#pragma unroll
        for (int k = 0; k < kLine<T>; k += kRowStep<T>) multiply_rows(products, own, staged_codes(stage), k);
      } else {
        const int depth = min(width - column, kLine<T>);
#pragma unroll 1
        for (int k = 0; k < depth; k += kRowStep<T>) multiply_rows(products, own, staged_codes(stage), k);
      }
    }

#pragma unroll
    for (int m = 0; m < kM; ++m) nearest[m].meet(products[m], norms, first_code);
  }

#pragma unroll
  for (int m = 0; m < kM; ++m) {
    nearest[m].store(index + book, first_row + warp_index() * kWarpRows + 16 * m, z.rows, books.value());
  }
}

void nearest_code(const Context& context, const NearestCode& call) {
  const View z = chunked(context, call.z), codes = chunked(context, call.codes);
  const int64_t books = codes.size(0), padded_count = round_up(codes.size(1), kCodesTile);
  const auto width = static_cast<int>(codes.size(2));
  auto* norms = context.scratch<float>(books * padded_count);
  with_product_type(z.dtype, [&]<class T>() {
    launch(context, code_norms_kernel<T>, grid_for(books * padded_count * kWarp), norms, {codes, 1}, padded_count,
           width);
    if (nearest_code_on_hopper(context, call.index, z, codes, norms)) return;
    launch(context, nearest_code_kernel<T>, {ceil_div(z.size(0), kTile) * books, kThreads, kSharedBytes},
           call.index.as<int64_t>(), {z, 0}, {codes, 1}, norms, books, static_cast<int>(padded_count), width);
  });
}

}  // namespace

void add_vq(KernelTable& table) { table.add(nearest_code); }

}  // namespace kinema::kernels::cuda
