// Tensor-core tiles: global memory to shared memory (cp.async), to registers (ldmatrix), to products (mma.sync).
//
// T is BFloat16, Float16, or float for TF32. Data moves in chunks of 16 bytes, and one product is two chunks deep, so
// the three types share their code. With g = lane / 4 and t = lane % 4, a register of a fragment holds word t of one
// chunk of row g.
#pragma once

#include "kernels/common/pack.cuh"

namespace kinema::kernels::cuda {

template <class T>
inline constexpr int kChunk = 16 / sizeof(T);  ///< elements in a chunk

template <class T>
inline constexpr int kMmaDepth = 2 * kChunk<T>;  ///< the k of one product: 16, or 8 for TF32

KINEMA_DEVICE uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

/// Starts copying an aligned chunk from global to shared memory. If not `present`, it writes zeros and reads nothing.
KINEMA_DEVICE void copy_async(uint32_t to, const void* from, bool present = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(present ? 16 : 0) : "memory");
}

KINEMA_DEVICE void copy_async(void* to, const void* from, bool present = true) {
  copy_async(shared_address(to), from, present);
}

/// Closes a group of this thread's copies.
KINEMA_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all but this thread's last kPending groups. Other threads see the data after a barrier.
template <int kPending = 0>
KINEMA_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// 16 rows by kMmaDepth. The registers hold rows g and g + 8 of the first chunk, then of the second.
struct FragmentA {
  uint32_t word[4];
};

/// 8 columns by kMmaDepth. The registers hold column g of the first chunk, then of the second.
struct FragmentB {
  uint32_t word[2];
};

/// Two neighbours, 16 columns in all, as one load brings them.
struct FragmentPairB {
  FragmentB half[2];
};

/// 16 rows by 8 columns of sums.
struct Accumulator {
  float value[4] = {};

  KINEMA_DEVICE float& operator[](int i) { return value[i]; }
  KINEMA_DEVICE float operator[](int i) const { return value[i]; }
  static KINEMA_DEVICE int row(int i) { return lane_index() / 4 + i / 2 * 8; }
  static KINEMA_DEVICE int column(int i) { return lane_index() % 4 * 2 + i % 2; }
};

#define KINEMA_MMA(SHAPE_AND_TYPES)                                                                                   \
  asm volatile("mma.sync.aligned." SHAPE_AND_TYPES " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])                                               \
               : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "r"(b.word[0]), "r"(b.word[1]))

/// sum += a b. The whole warp calls it.
template <class T>
KINEMA_DEVICE void mma(Accumulator& sum, const FragmentA& a, const FragmentB& b) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    KINEMA_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  } else if constexpr (std::is_same_v<T, Float16>) {
    KINEMA_MMA("m16n8k16.row.col.f32.f16.f16.f32");
  } else {
    KINEMA_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
  }
}

#undef KINEMA_MMA

/// Two neighbouring accumulators, rounded to a 16-bit T, as the left factor of another product.
template <class T>
KINEMA_DEVICE FragmentA as_fragment(const Accumulator& left, const Accumulator& right) {
  return {{narrow_pair<T>(left[0], left[1]), narrow_pair<T>(left[2], left[3]), narrow_pair<T>(right[0], right[1]),
           narrow_pair<T>(right[2], right[3])}};
}

/// Four blocks of eight chunks, one for each word. Lane l gives the address of chunk l. The whole warp calls it.
template <bool kTransposed>
KINEMA_DEVICE FragmentA load_matrices(uint32_t address) {
  FragmentA blocks;
  auto& w = blocks.word;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "r"(address)
                 : "memory");
  }
  return blocks;
}

/// Of the 8 x 8 block of 16-bit numbers that one register of a fragment holds. The whole warp calls it.
KINEMA_DEVICE uint32_t transpose_block(uint32_t word) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
  return word;
}

/// A row-major matrix in shared memory, aligned to 128 bytes. The chunks of each row are permuted so that neither
/// eight rows of one chunk (ldmatrix) nor four chunks of two rows (cp.async) meet in a bank.
///
/// The whole warp calls the loads, with a position that is a multiple of the fragment's size. The plain ones read a
/// tile whose rows run along k; the transposed ones, a tile with a row for each k.
template <class T, int kRows, int kColumns>
struct SharedTile {
  static constexpr int kChunks = kColumns / kChunk<T>;  ///< in a row
  static constexpr int kElements = kRows * kColumns;
  static constexpr int kBytes = kElements * sizeof(T);
  static_assert(kChunks == 4 || kChunks % 8 == 0, "a row is 64 bytes, or a multiple of 128");

  T* data;

  /// Elements are contiguous up to the end of their chunk.
  KINEMA_DEVICE T* at(int row, int column) const {
    return reinterpret_cast<T*>(reinterpret_cast<char*>(data) + offset(row, column));
  }

  /// For copy_async. `base` is a multiple of 8 rows, which leaves the permutation alone and costs no register.
  KINEMA_DEVICE uint32_t address(int base, int row, int column) const {
    return shared_address(data) + base * kRowBytes + offset(row, column);
  }

  KINEMA_DEVICE FragmentA load_a(int m, int k) const {
    const uint4 w = load_blocks<false>(m, k);
    return {{w.x, w.y, w.z, w.w}};
  }
  KINEMA_DEVICE FragmentA load_a_transposed(int m, int k) const {
    const uint4 w = load_blocks<true>(m, k);
    return {{w.x, w.y, w.z, w.w}};
  }
  KINEMA_DEVICE FragmentPairB load_b(int n, int k) const {
    const uint4 w = load_blocks<false, true>(n, k);
    return {{{w.x, w.y}, {w.z, w.w}}};
  }
  KINEMA_DEVICE FragmentPairB load_b_transposed(int n, int k) const {
    const uint4 w = load_blocks<true, true>(n, k);
    return {{{w.x, w.y}, {w.z, w.w}}};
  }

 private:
  static constexpr uint32_t kRowBytes = kChunks * 16;

  static KINEMA_DEVICE uint32_t offset(uint32_t row, uint32_t column) {
    const uint32_t key = kChunks == 4 ? row >> 1 & 3 : (row & 1) << 2 | (row & 2) | (row >> 2 & 1);
    return row * kRowBytes + (column * uint32_t{sizeof(T)} ^ key * 16);
  }

  /// The four blocks, 8 lines by one chunk of k, that start at (line, k): by line first, or with kDepthFirst by k.
  template <bool kTransposed, bool kDepthFirst = false>
  KINEMA_DEVICE uint4 load_blocks(int line, int k) const {
    const auto line_of = [](int block) { return (kDepthFirst ? block / 2 : block % 2) * 8; };
    const auto k_of = [](int block) { return (kDepthFirst ? block % 2 : block / 2) * kChunk<T>; };
    const int lane = lane_index(), block = lane / 8;
    FragmentA blocks;
    auto& w = blocks.word;
    if constexpr (!kTransposed) {
      blocks = load_matrices<false>(address(line, line_of(block) + lane % 8, k + k_of(block)));
    } else if constexpr (sizeof(T) == 2) {
      blocks = load_matrices<true>(address(k, k_of(block) + lane % 8, line + line_of(block)));
    } else {  // ldmatrix cannot transpose words
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        w[i] = __float_as_uint(at(k_of(i) + lane % 4, line + line_of(i) + lane / 4)[k * kColumns]);
      }
    }
    if constexpr (sizeof(T) == 4) {  // mma would truncate
#pragma unroll
      for (uint32_t& word : w) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
    }
    return {w[0], w[1], w[2], w[3]};
  }
};

/// Calls `f.operator()<T>()` with the T of bf16 or f16.
template <class F>
void with_half_type(DType dtype, F f) {
  dtype == DType::bf16 ? f.template operator()<BFloat16>() : f.template operator()<Float16>();
}

}  // namespace kinema::kernels::cuda
