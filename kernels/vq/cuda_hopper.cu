// The nearest-code search on Hopper. Bound by the products.
#include "kernels/common/ring.cuh"
#include "kernels/vq/cuda.cuh"

namespace kinema::kernels::cuda {
namespace {

struct Search {
  CUtensorMap z, codes;
  const float* norms;
  Divisor<int> books;
  int rows, padded_count, slices;
};

/// A block for each tile of vectors in each book. It walks over the codes a tile at a time.
template <class T>
__global__ void __launch_bounds__(kHopperThreads, 1)
    hopper_nearest_code_kernel(const __grid_constant__ Search search, int64_t* index) {
  using Slices = SliceRing<T, kCodesTile, false>;
  int tile = blockIdx.x;
  const int book = search.books.peel(tile), first_row = tile * kWorkerRows;

  Slices ring;
  const auto load = [&] {
#pragma unroll 1
    for (int first_code = 0; first_code < search.padded_count; first_code += kCodesTile) {
#pragma unroll 1
      for (int slice = 0; slice < search.slices; ++slice) {
        ring.fill([&](const Stage& stage) {
          stage.load_box(0, search.z, {first_row, book, slice * kPanel});
          stage.load_box(Slices::kOffsetOfB, search.codes, {book, first_code, slice * kPanel});
        });
      }
    }
  };
  const auto work = [&] {
    const float* const norms = search.norms + int64_t{book} * search.padded_count;
    NearestCodes nearest;
    nearest.start(norms, search.padded_count);
#pragma unroll 1
    for (int first_code = 0; first_code < search.padded_count; first_code += kCodesTile) {
      Accumulator products[kCodesTile / 8];
      ring.multiply(products, search.slices);
      nearest.meet(products, norms, first_code);
    }
    nearest.store(index + book, first_row + 16 * warp_index(), search.rows, search.books.value());
  };
  specialise(load, work);
}

}  // namespace

bool nearest_code_on_hopper(const Context& context, const View& index, const View& z, const View& codes,
                            const float* norms) {
  const int64_t rows = z.size(0), books = codes.size(0), count = codes.size(1), width = codes.size(2);
  const bool fills_tiles = width > kPanel / 2 && count > kCodesTile / 2;
  if (!may_use_hopper(context, z.dtype) || !fills_tiles || !is_mappable(z) || !is_mappable(codes)) return false;
  const Search search{box_map(z, {kWorkerRows, 1, kPanel}),
                      box_map(codes, {kCodesTile, kPanel}),
                      norms,
                      books,
                      static_cast<int>(rows),
                      static_cast<int>(round_up(count, kCodesTile)),
                      static_cast<int>(ceil_div(width, kPanel))};
  with_half_type(z.dtype, [&]<class T>() {
    const Grid grid = hopper_grid(ceil_div(rows, kWorkerRows) * books, SliceRing<T, kCodesTile, false>::kBytes);
    launch(context, hopper_nearest_code_kernel<T>, grid, search, index.as<int64_t>());
  });
  return true;
}

}  // namespace kinema::kernels::cuda
