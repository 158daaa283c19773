// A persistent Hopper GEMM whose epilogue is a PointwiseChain, which runs under the next tile's products.
//
// A block makes tiles of 128 x 256, in three roles. One warp loads. Eight worker warps multiply, round a complete tile,
// leave it on a shelf in shared memory, and start the next at once. Four or eight finisher warps read the shelf row by
// row, a pack to a lane. So the chain sees what it would in a kernel of its own: 16 aligned bytes, and one block of
// random bits.
#pragma once

#include "kernels/common/bands.cuh"
#include "kernels/common/ring.cuh"
#include "kernels/pointwise/specialised_chain.cuh"

namespace kinema::kernels::cuda::jit {

inline constexpr int kTileColumns = 256;
/// Finishers add up their column sums in fours, and each four leave a row of them, a slab, for a later kernel.
inline constexpr int kSlabFinishers = 4;

/// The product's rows are one part, or two halves, `width` wide. A tile has the same columns of each.
struct TiledProduct {
  int rows, width;
  int row_tiles, column_tiles, slices;
  void* out;
  float* slabs;  ///< [sums, slab_count, width]
  int slab_count;
};

/// Slices of a and b, as in a SliceRing.
using Slices = Ring<3, (kWorkerRows + kTileColumns) * 2 * kPanel>;
using Biases = Ring<1, kTileColumns * sizeof(float)>;

/// A rounded tile. Each finisher's rows have two barriers, like a stage's.
template <int kFinishers>
class Shelf {
 public:
  /// The padding puts the rows of one stmatrix in different banks.
  static constexpr int kColumns = kTileColumns, kPitch = 2 * kColumns + 16, kBytes = kWorkerRows * kPitch;
  static constexpr int kFinisherRows = kWorkerRows / kFinishers;

  KINEMA_DEVICE explicit Shelf(const char* memory) : address_(shared_address(memory)) {
    if (threadIdx.x != 0) return;
#pragma unroll
    for (int row = 0; row < kWorkerRows; row += kFinisherRows) {
      filled(row).initialise(kFinisherRows / kBandRows);
      emptied(row).initialise(1);
    }
  }

  /// A worker warp waits until its band is free, and fills it.
  KINEMA_DEVICE void put(int first, auto word_of) {
    emptied(first).wait(parity_ ^= 1);
    __syncwarp();
    store_band(*this, first, word_of);
    __syncwarp();
    if (lane_index() == 0) filled(first).arrive();
  }

  /// A finisher waits for its rows, and gives them back after `read()`.
  KINEMA_DEVICE void take(int first, auto read) {
    filled(first).wait(parity_);
    parity_ ^= 1;
    read();
    __syncwarp();
    if (lane_index() == 0) emptied(first).arrive();
  }

  KINEMA_DEVICE uint32_t at(uint32_t row, uint32_t column) const { return address_ + row * kPitch + 2 * column; }
  KINEMA_DEVICE uint32_t chunk(int base, uint32_t row, uint32_t step, uint32_t second) const {
    return at(base + row, second * kPack) + step * 32;
  }

 private:
  static KINEMA_DEVICE Mbarrier filled(uint32_t row) {
    __shared__ uint64_t barriers[2 * kFinishers];
    return {shared_address(barriers) + row / kFinisherRows * 16};
  }
  static KINEMA_DEVICE Mbarrier emptied(uint32_t row) { return {filled(row).address + 8}; }

  uint32_t address_, parity_ = 0;
};

inline constexpr int kShelfOffset = Slices::kBytes + Biases::kBytes, kTableOffset = kShelfOffset + Shelf<8>::kBytes;

/// Registers change hands by warpgroups, so the loader comes with three idle warps.
__host__ __device__ constexpr int product_threads(int finishers) { return (kWorkerWarps + finishers + 4) * kWarp; }

/// Stores that hang over the product's edge are predicated, and not branched round, so that several rows stay one block
/// of straight code.
struct GuardedOffset {
  int64_t element;
  bool is_inside;
};

template <class T>
KINEMA_DEVICE void store(void* array, GuardedOffset at, const Packed<T>& x) {
#pragma unroll
  for (int k = 0; k < Packed<T>::kWords; k += 4) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.u32 [%0], {%1, %2, %3, %4}; }"
                 :
                 : "l"(reinterpret_cast<uint32_t*>(static_cast<T*>(array) + at.element) + k), "r"(x.word[k]),
                   "r"(x.word[k + 1]), "r"(x.word[k + 2]), "r"(x.word[k + 3]), "r"(int{at.is_inside}));
  }
}

template <class Layout>
struct Guarded {
  static KINEMA_DEVICE GuardedOffset offset(const PointwiseCall::Operand& operand, const auto& place) {
    return {Layout::offset(operand, place), place.is_inside};
  }
};

/// A chain whose first values are given to it. Its results' layouts are Guarded.
template <int kRank, int kDropouts, class Inputs, class Work, class... Sums>
class Finish {
 public:
  using In = Inputs;
  using Drop = std::conditional_t<(kDropouts > 0), PackDropout, NoDropout>;
  static constexpr int kSums = sizeof...(Sums);

  /// Reads the dropouts' clocks, which Steps would do for every pack.
  KINEMA_DEVICE explicit Finish(const FusedCall& call)
      : operands(call.operands),
        dropouts{Drop(call.dropouts[0]), Drop(call.dropouts[kDropouts > 1 ? 1 : 0])},
        call_(call) {}

  template <bool kByColumn = false>
  KINEMA_DEVICE In fetch(unsigned item) const {
    return In::template fetch<kByColumn>(call_, Place<kRank>(call_, item));
  }

  template <class T, int kParts>
  KINEMA_DEVICE void apply(unsigned item, bool is_inside, const Packed<T> (&parts)[kParts], const In& constants,
                           const In& in, Pack* sums) const {
    Pack values[FusedCall::kValues];
    in.unpack(constants, values);
#pragma unroll
    for (int part = 0; part < kParts; ++part) values[part] = parts[part].values();
    Work::run(*this, GuardedPlace{{call_, item}, is_inside}, values);
    if (is_inside) (Sums::add(values, sums), ...);
  }

  // What Steps look for in a call.
  const PointwiseCall::Operand* operands;
  Drop dropouts[2];

 private:
  struct GuardedPlace : Place<kRank> {
    bool is_inside;
  };

  const FusedCall& call_;
};

/// `a` is [rows, k]. `b` is [parts, width, k] if kAlongK, and otherwise [k, parts, width]. The bias is [parts, width].
/// Eight finishers suit a chain that computes much. Four have the registers for a large kBatch, which is how many packs
/// of each input a lane keeps in flight.
template <class T, bool kAlongK, int kParts, bool kHasBias, bool kIsStored, int kFinishers_, int kBatch>
class ProductRoles {
 public:
  static constexpr int kFinishers = kFinishers_;

  KINEMA_DEVICE explicit ProductRoles(const TiledProduct& product)
      : product_(product),
        slices_(panel_memory()),
        biases_(panel_memory() + Slices::kBytes),
        shelf_(panel_memory() + kShelfOffset) {}

  KINEMA_DEVICE void load(const CUtensorMap& a, const CUtensorMap& b, const CUtensorMap& bias) {
    for_each_tile([&](int row, int column) {
      if constexpr (kHasBias) biases_.fill([&](const Stage& stage) { stage.load_box(0, bias, {0, column}); });
#pragma unroll 1
      for (int k = 0; k < product_.slices * kPanel; k += kPanel) {
        slices_.fill([&](const Stage& stage) {
          stage.load_box(0, a, {row, k});
          if constexpr (kAlongK) {
            stage.load_box(kOffsetOfB, b, {0, column, k});
          } else {
#pragma unroll
            for (int i = 0; i < kTileColumns; i += kPanel)
              stage.load_box(kOffsetOfB + i * kLineBytes, b, {k, i / kPartColumns, column + i % kPartColumns});
          }
        });
      }
    });
  }

  /// ptxas refuses a product 256 wide in a kernel that starts with so few registers, so there are two of 128.
  KINEMA_DEVICE void multiply(int warp) {
    const int own = warp / 4 * kGroupRows * kLineBytes;
    for_each_tile([&](int, int) {
      Accumulator sums[2][kHalf / 8];
      if constexpr (kHasBias) start_from_bias(sums);
      pin(sums[0]), pin(sums[1]);
      int left = product_.slices;
#pragma unroll 1
      do {
        const Stage stage = slices_.take();
        begin_products();
#pragma unroll
        for (int k = 0; k < kPanel; k += kWgmmaDepth) {
#pragma unroll
          for (int half = 0; half < 2; ++half)
            wgmma<T>(sums[half], stage.panels<kGroupRows>(own).columns(k), half_of_b(stage, half, k));
        }
        commit_products();
        // Waiting at once frees the stage soonest, and the other warpgroup fills the gap.
        wait_for_products(sums[0], sums[1]);
        stage.release();
      } while (--left > 0);
      shelf_.put(warp * kBandRows, [&](int n, int lower) {
        const Accumulator& sum = sums[8 * n / kHalf][n % (kHalf / 8)];
        return narrow_pair<T>(sum[2 * lower], sum[2 * lower + 1]);
      });
    });
  }

  /// Lanes past the product's edge fetch what lies at the edge, and store nothing.
  template <class Chain>
  KINEMA_DEVICE void finish(int finisher, const Chain& chain) {
    constexpr int kLanes = kWarp / kParts, kRows = Shelf<kFinishers>::kFinisherRows;  // a warp takes kParts at a time
    static_assert(kRows % (kBatch * kParts) == 0 && (Chain::kSums == 0 || kParts == 1));
    const int own_row = finisher * kRows + lane_index() / kLanes, own_column = lane_index() % kLanes * kPack;
    const unsigned row_packs = product_.width / kPack;
    for_each_tile([&](int top, int left) {
      const int bottom = min(top + (finisher + 1) * kRows, product_.rows);
      const int end = left + own_column < product_.width ? bottom : 0;
      const unsigned pack = min(left + own_column, product_.width - kPack) / unsigned{kPack};
      const auto fetch_batch = [&](int first) {
        Batch<typename Chain::In> batch;
#pragma unroll
        for (int i = 0; i < kBatch; ++i)
          batch.inputs[i] = chain.fetch(min(top + own_row + first + i * kParts, bottom - 1) * row_packs + pack);
        return batch;
      };
      const auto constants = chain.template fetch<true>(pack);
      auto batch = fetch_batch(0), next = fetch_batch(kBatch * kParts);

      Pack sums[Chain::kSums > 0 ? Chain::kSums : 1] = {};
      shelf_.take(finisher * kRows, [&] {
#pragma unroll 1
        for (int done = 0; done < kRows; done += kBatch * kParts) {
#pragma unroll
          for (int i = 0; i < kBatch; ++i) {
            const int in_tile = own_row + done + i * kParts, row = top + in_tile;
            Packed<T> parts[kParts];
#pragma unroll
            for (int part = 0; part < kParts; ++part) {
              const uint4 words = load_chunk(shelf_.at(in_tile, part * kPartColumns + own_column));
              parts[part] = {words.x, words.y, words.z, words.w};
              const unsigned place = (row * kParts + part) * row_packs + pack;
              if constexpr (kIsStored) store(product_.out, {int64_t{place} * kPack, row < end}, parts[part]);
            }
            chain.apply(row * row_packs + pack, row < end, parts, constants, batch.inputs[i], sums);
          }
          // ptxas puts fetches late wherever they are written, so these are for the batch after the next.
          batch = next;
          next = fetch_batch(done + 2 * kBatch * kParts);
        }
      });
#pragma unroll
      for (int k = 0; k < Chain::kSums; ++k) leave_slab(k, finisher, top, left, sums[k]);
    });
  }

 private:
  static constexpr int kPartColumns = kTileColumns / kParts, kHalf = kTileColumns / 2;
  static constexpr int kLineBytes = 2 * kPanel, kOffsetOfB = kWorkerRows * kLineBytes;

  template <class In>
  struct Batch {
    In inputs[kBatch];
  };

  /// Calls `f(row, column)` with the corners of this block's tiles. They go down a band of rows and then across it, so
  /// that those in work at one time share their factors in L2.
  KINEMA_DEVICE void for_each_tile(auto f) const {
    constexpr unsigned kBand = 8;
    const unsigned tiles = product_.row_tiles * product_.column_tiles, per_band = kBand * product_.column_tiles;
#pragma unroll 1
    for (unsigned tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      const unsigned first = tile / per_band * kBand, within = tile % per_band;
      const unsigned height = min(kBand, product_.row_tiles - first);
      f((first + within % height) * kWorkerRows, within / height * kPartColumns);
    }
  }

  /// The second half lies where more of the first's depth would, so the two share a descriptor's arithmetic.
  static KINEMA_DEVICE auto half_of_b(const Stage& stage, int half, int k) {
    if constexpr (kAlongK) {
      return stage.panels<kHalf>(kOffsetOfB).columns(half * kPanel + k);
    } else {
      return stage.panels<kPanel>(kOffsetOfB).rows(half * kHalf + k);
    }
  }

  /// So the bias is added in f32, and the product is rounded once.
  KINEMA_DEVICE void start_from_bias(Accumulator (&sums)[2][kHalf / 8]) {
    const Stage stage = biases_.take();
#pragma unroll
    for (int column = 0; column < kTileColumns; column += 8) {
      float2 pair;
      asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];"
                   : "=f"(pair.x), "=f"(pair.y)
                   : "r"(stage.address + 4 * Accumulator::column(0) + 4 * column)
                   : "memory");
      sums[column / kHalf][column % kHalf / 8] = {{pair.x, pair.y, pair.x, pair.y}};
    }
    stage.release();
  }

  /// Adds up the column sums of four finishers, in a fixed order. All four call it.
  KINEMA_DEVICE void leave_slab(int sum, int finisher, int top, int left, const Pack& own) const {
    constexpr int kThreads = kSlabFinishers * kWarp, kSlabs = kFinishers / kSlabFinishers;  // of a tile
    const int four = finisher / kSlabFinishers;
    const auto meet = [&] { asm volatile("bar.sync %0, %1;" ::"r"(1 + four), "n"(kThreads) : "memory"); };
    float* const table = reinterpret_cast<float*>(panel_memory() + kTableOffset) + four * kThreads * kPack;
    float4* const slot = reinterpret_cast<float4*>(table) + threadIdx.x % kThreads * 2;
    meet();
    slot[0] = {own[0], own[1], own[2], own[3]};
    slot[1] = {own[4], own[5], own[6], own[7]};
    meet();
    const int64_t slab = sum * product_.slab_count + top / kWorkerRows * kSlabs + four;
#pragma unroll
    for (int first = 0; first < kTileColumns; first += kThreads) {
      const int column = first + threadIdx.x % kThreads;
      float total = table[column];
#pragma unroll
      for (int i = 1; i < kSlabFinishers; ++i) total += table[i * kTileColumns + column];
      if (left + column < product_.width) product_.slabs[slab * product_.width + left + column] = total;
    }
  }

  const TiledProduct& product_;
  Slices slices_;
  Biases biases_;
  Shelf<kFinishers> shelf_;
};

template <class Roles, class Chain>
__global__ void __launch_bounds__(product_threads(Roles::kFinishers), 1)
    chained_gemm_kernel(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
                        const __grid_constant__ CUtensorMap bias, const __grid_constant__ TiledProduct product,
                        const __grid_constant__ FusedCall call) {
  constexpr int kLoader = kWorkerWarps + Roles::kFinishers;
  constexpr bool kAreEight = Roles::kFinishers == 8;  // every thread then starts with 96 registers, and otherwise 128
  Roles roles(product);
  __syncthreads();
  const int warp = uniform(warp_index());
  if (warp >= kLoader) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kAreEight ? 32 : 40));
    if (warp == kLoader) roles.load(a, b, bias);
  } else if (warp >= kWorkerWarps) {
    if constexpr (kAreEight) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 64;");
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 152;");
    }
    roles.finish(warp - kWorkerWarps, Chain(call));
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
    roles.multiply(warp);
  }
}

}  // namespace kinema::kernels::cuda::jit
