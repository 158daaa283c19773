// One wrong swizzle, shared by tensor copies and wgmma, would cancel out in a GEMM. So here each meets shared memory
// that CuTe's own layouts fill or read.
#include <cutlass/arch/barrier.h>

#include <cute/tensor.hpp>
// It needs the header above to come first.
#include <cute/atom/copy_traits_sm90_im2col.hpp>

#include "tests/simulator/proof/support.h"

namespace kinema::sim {
namespace {

using namespace cute;
using T = bfloat16_t;
using GMMA::Major;

constexpr int kThreads = 128;

template <class Shared>
__device__ void fill(Shared to, const T* from) {
  for (int i = threadIdx.x; i < size(to); i += kThreads) to(i / 64, i % 64) = from[i];
}

/// d [64, 128] = a [64, 64] b [128, 64]^T.
template <class Product, class Atom, bool kFromRegisters>
__global__ void product_kernel(const T* a, const T* b, float* d) {
  __shared__ __align__(1024) T a_memory[64 * 64], b_memory[128 * 64];
  const Tensor a_tile = make_tensor(make_smem_ptr(a_memory), tile_to_shape(Atom(), Shape<_64, _64>()));
  const Tensor b_tile = make_tensor(make_smem_ptr(b_memory), tile_to_shape(Atom(), Shape<_128, _64>()));
  fill(a_tile, a);
  fill(b_tile, b);
  cutlass::arch::fence_view_async_shared();
  __syncthreads();

  const TiledMMA mma = make_tiled_mma(Product());
  const auto own = mma.get_slice(threadIdx.x);
  Tensor out = own.partition_C(make_tensor(make_gmem_ptr(d), Layout<Shape<_64, _128>, Stride<_128, _1>>()));
  Tensor sums = own.make_fragment_C(out);
  Tensor left = own.make_fragment_A(own.partition_A(a_tile));
  if constexpr (kFromRegisters) copy(own.partition_A(as_position_independent_swizzle_tensor(a_tile)), left);
  clear(sums);
  warpgroup_fence_operand(sums);
  warpgroup_arrive();
  gemm(mma, left, own.make_fragment_B(own.partition_B(b_tile)), sums);
  warpgroup_commit_batch();
  warpgroup_wait<0>();
  warpgroup_fence_operand(sums);
  copy(sums, out);
}

template <Major kMajor, class Atom, bool kFromRegisters = false>
void check_product() {
  using Product = std::conditional_t<kFromRegisters, SM90_64x128x16_F32BF16BF16_RS<Major::K, kMajor>,
                                     SM90_64x128x16_F32BF16BF16_SS<kMajor, kMajor>>;
  const auto a = small_integers<T>(64 * 64, 1), b = small_integers<T>(128 * 64, 2);
  std::vector<float> expected(64 * 128);
  for (int i = 0; i < 64 * 128; ++i) {
    for (int k = 0; k < 64; ++k) expected[i] += float(a[i / 128 * 64 + k]) * float(b[i % 128 * 64 + k]);
  }
  const Buffer<T> a_device(a), b_device(b);
  const Buffer<float> d(expected.size());
  product_kernel<Product, Atom, kFromRegisters><<<1, kThreads>>>(a_device.get(), b_device.get(), d.get());
  EXPECT_EQ(d.read(), expected);
}

TEST(Wgmma, Unswizzled) { check_product<Major::K, GMMA::Layout_K_INTER_Atom<T>>(); }
TEST(Wgmma, Swizzle32) { check_product<Major::K, GMMA::Layout_K_SW32_Atom<T>>(); }
TEST(Wgmma, Swizzle64) { check_product<Major::K, GMMA::Layout_K_SW64_Atom<T>>(); }
TEST(Wgmma, Swizzle128) { check_product<Major::K, GMMA::Layout_K_SW128_Atom<T>>(); }
TEST(Wgmma, TransposedUnswizzled) { check_product<Major::MN, GMMA::Layout_MN_INTER_Atom<T>>(); }
TEST(Wgmma, TransposedSwizzle32) { check_product<Major::MN, GMMA::Layout_MN_SW32_Atom<T>>(); }
TEST(Wgmma, TransposedSwizzle64) { check_product<Major::MN, GMMA::Layout_MN_SW64_Atom<T>>(); }
TEST(Wgmma, TransposedSwizzle128) { check_product<Major::MN, GMMA::Layout_MN_SW128_Atom<T>>(); }
TEST(Wgmma, RegistersByTransposed) { check_product<Major::MN, GMMA::Layout_MN_SW128_Atom<T>, true>(); }

/// Block (m, k) copies that 64 x 64 tile to shared memory, and from there to `out` [m, k, 64, 64].
template <class SharedLayout, class Tiler, class Copy, class GlobalShape>
__global__ void copy_kernel(const __grid_constant__ Copy tma, GlobalShape shape, float* out) {
  __shared__ __align__(1024) T memory[64 * 64];
  __shared__ uint64_t barrier;
  Tensor tile = make_tensor(make_smem_ptr(memory), SharedLayout());
  if (threadIdx.x == 0) {
    const Tensor tiles = local_tile(tma.get_tma_tensor(shape), Tiler(), make_coord(_, _));
    const auto whole = tma.get_slice(_0());
    const auto k = idx2crd(static_cast<int>(blockIdx.y), cute::shape<3>(tiles));
    initialize_barrier(barrier, 1);
    cutlass::arch::fence_view_async_shared();
    set_barrier_transaction_bytes(barrier, sizeof memory);
    copy(tma.with(barrier), whole.partition_S(tiles(_, _, static_cast<int>(blockIdx.x), k)), whole.partition_D(tile));
  }
  __syncthreads();
  wait_barrier(barrier, 0);
  out += (blockIdx.x * gridDim.y + blockIdx.y) * 64 * 64;
  for (int i = threadIdx.x; i < 64 * 64; i += kThreads) out[i] = tile(i / 64, i % 64);
}

/// `element(row, column)` is what the tiles should hold.
template <class SharedLayout, class Tiler, class Copy, class GlobalShape, class Element>
void check_tiles(const Copy& tma, GlobalShape shape, int down, int across, Element element) {
  std::vector<float> expected(down * across * 64 * 64);
  for (int i = 0; i < down * across * 64 * 64; ++i) {
    expected[i] = element(i / 4096 / across * 64 + i / 64 % 64, i / 4096 % across * 64 + i % 64);
  }
  const Buffer<float> out(expected.size());
  copy_kernel<SharedLayout, Tiler><<<dim3(down, across), kThreads>>>(tma, shape, out.get());
  EXPECT_EQ(out.read(), expected);
}

template <class Atom>
void check_copy() {
  constexpr int kRows = 70, kColumns = 93, kPitch = 96;
  using Tiler = Shape<_64, _64>;
  using SharedLayout = decltype(tile_to_shape(Atom(), Tiler()));
  const auto x = small_integers<T>(kRows * kPitch, 1, 100);
  const Buffer<T> device(x);
  const Tensor matrix =
      make_tensor(make_gmem_ptr(device.get()), make_shape(kRows, kColumns), make_stride(kPitch, _1()));
  check_tiles<SharedLayout, Tiler>(
      make_tma_copy(SM90_TMA_LOAD(), matrix, SharedLayout()), matrix.shape(), 2, 2,
      [&](int row, int column) { return row < kRows && column < kColumns ? float(x[row * kPitch + column]) : 0; });
}

TEST(TensorCopy, Unswizzled) { check_copy<GMMA::Layout_K_INTER_Atom<T>>(); }
TEST(TensorCopy, Swizzle32) { check_copy<GMMA::Layout_K_SW32_Atom<T>>(); }
TEST(TensorCopy, Swizzle64) { check_copy<GMMA::Layout_K_SW64_Atom<T>>(); }
TEST(TensorCopy, Swizzle128) { check_copy<GMMA::Layout_K_SW128_Atom<T>>(); }

/// The patches of a strided, padded convolution, with the corners that CUTLASS's convolutions give it. Axes are w, h,
/// d.
TEST(TensorCopy, Im2col) {
  constexpr int kImages = 3, kChannels = 40;
  const int sizes[] = {7, 5, 4}, taps[] = {3, 2, 4}, strides[] = {2, 1, 3}, before[] = {1, 0, 2}, after[] = {2, 1, 1};
  int lower[3], upper[3], windows[3];
  for (int i = 0; i < 3; ++i) {
    lower[i] = -before[i];
    upper[i] = after[i] - (taps[i] - 1);
    windows[i] = (sizes[i] + before[i] + after[i] - taps[i]) / strides[i] + 1;
  }
  const int line = kChannels * sizes[0], plane = line * sizes[1], image = plane * sizes[2];
  const auto x = small_integers<T>(kImages * image, 1, 100);
  const Buffer<T> device(x);
  const Tensor input =
      make_tensor(make_gmem_ptr(device.get()), make_shape(make_shape(sizes[0], sizes[1], sizes[2], kImages), kChannels),
                  make_stride(make_stride(kChannels, line, plane, image), _1()));

  using Tiler = Shape<_64, Shape<_64>>;
  using SharedLayout = decltype(tile_to_shape(GMMA::Layout_K_SW128_Atom<T>(), Tiler()));
  const auto triple = [](const int(&v)[3]) { return make_tuple(v[0], v[1], v[2]); };
  const auto tma =
      make_im2col_tma_copy(SM90_TMA_LOAD_IM2COL(), input, SharedLayout(), triple(lower), triple(upper), triple(before),
                           triple(after), triple(strides), make_tuple(0, 0, 0), make_tuple(1, 1, 1));
  const int rows = kImages * windows[0] * windows[1] * windows[2];
  const auto element = [&](int row, int column) {
    int tap = column / 64, offset = column % 64, step = kChannels;
    bool inside = offset < kChannels;
    for (int i = 0; i < 3; row /= windows[i], tap /= taps[i], step *= sizes[i++]) {
      const int position = row % windows[i] * strides[i] + tap % taps[i] - before[i];
      inside = inside && position >= 0 && position < sizes[i];
      offset += position * step;
    }
    return inside && row < kImages ? float(x[row * image + offset]) : 0;
  };
  check_tiles<SharedLayout, Tiler>(tma, input.shape(), (rows + 63) / 64, taps[0] * taps[1] * taps[2], element);
}

}  // namespace
}  // namespace kinema::sim
