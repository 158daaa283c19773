// Instructions of a warpgroup, which is four neighbouring warps: wgmma and setmaxnreg. Of a product's 64 rows each warp
// has 16, in the registers that mma would use.
#include "tests/simulator/fault.h"
#include "tests/simulator/instructions/types.h"
#include "tests/simulator/machine/access.h"
#include "tests/simulator/ptx/assembler.h"

namespace kinema::sim {
namespace {

constexpr int kDepth = 16, kWarpRows = 16, kMostColumns = 256;

bool gather_warpgroup(Warp& warp, Mask mask) {
  if (warp.index / kGroupWarps >= static_cast<int>(warp.block.warps.size()) / kGroupWarps) {
    warp.fault(std::countr_zero(mask), "partial warpgroup: this instruction needs four whole warps");
  }
  return warp.converge_whole(mask);
}

/// A factor in shared memory, kDepth deep, as its 64-bit descriptor says. Its lines are rows of A or columns of B.
class Factor {
 public:
  Factor(Warp& warp, Slot slot, bool is_transposed) : is_transposed_(is_transposed) {
    const uint64_t bits = warp.wide(slot, 0);
    for (int lane = 1; lane < kLanes; ++lane) {
      if (warp.wide(slot, lane) != bits) warp.fault(lane, "bad wgmma: the descriptor differs from lane to lane");
    }
    if (bits >> 49 & 7) warp.fault(0, "wgmma: a descriptor's base offset is not implemented");
    const auto field = [&](int shift) { return static_cast<uint32_t>(bits >> shift & 0x3fff) * kChunkBytes; };
    start_ = field(0);
    leading_ = field(16);
    stride_ = field(32);
    span_ = std::array{16, 128, 64, 32}[bits >> 62];
  }

  /// Calls `set(line - first, k, bits)` for each element of `count` lines.
  template <class Set>
  void read(AsyncAccess& access, int first, int count, Set set) const {
    for (int i = 0; i < 2 * count; ++i) {
      const int line = is_transposed_ ? i / kDepth * 8 : i / 2, k = is_transposed_ ? i % kDepth : i % 2 * 8;
      uint16_t chunk[8];
      std::memcpy(chunk, access.read(swizzled(offset(first + line, k), span_)), sizeof chunk);
      for (int e = 0; e < 8; ++e) is_transposed_ ? set(line + e, k, chunk[e]) : set(line, k + e, chunk[e]);
    }
  }

 private:
  /// Chunks run along k or, if transposed, along the lines. Eight rows of `span_` bytes always lie together.
  uint32_t offset(uint32_t line, uint32_t k) const {
    const bool is_swizzled = span_ > kChunkBytes;
    if (!is_transposed_) return start_ + line / 8 * stride_ + line % 8 * span_ + k / 8 * (is_swizzled ? 16 : leading_);
    const uint32_t across = is_swizzled ? leading_ : stride_, down = is_swizzled ? stride_ : leading_;
    return start_ + 2 * line / span_ * across + 2 * line % span_ + k / 8 * down + k % 8 * span_;
  }

  uint32_t start_, leading_, stride_, span_;
  bool is_transposed_;
};

enum ProductSlot { kB, kAccumulates, kA };  // A has one only if it is a descriptor
enum ProductMode : uint32_t { kTransposedA = 1, kTransposedB = 2, kNegated = 4, kColumnsShift = 3 };

/// The offset is that of the accumulators in Program::slot_lists. If A is in registers, those four follow.
template <class H>
void multiply(Warp& warp, const Instruction& in, Mask mask) {
  if (!gather_warpgroup(warp, mask)) return;
  const int columns = static_cast<int>(in.mode >> kColumnsShift);
  const Slot *sums = &warp.block.program.slot_lists[in.offset], *fragment = sums + columns / 2;
  const bool a_is_shared = in.slot[kA] != kNoSlot;
  AsyncWork& work = warp.block.async_work();
  if (!work.joins_product(warp, {&in, a_is_shared ? warp.wide(in.slot[kA], 0) : 0, warp.wide(in.slot[kB], 0)})) {
    warp.fault(0, "bad wgmma: the instruction or a descriptor differs from warp to warp");
  }
  AsyncAccess access(warp, 0, work.open_group(AsyncWork::kProduct, warp));

  float a[kWarpRows][kDepth];
  alignas(32) float b[kDepth][kMostColumns];
  if (a_is_shared) {
    Factor(warp, in.slot[kA], in.mode & kTransposedA)
        .read(access, warp.index % kGroupWarps * kWarpRows, kWarpRows,
              [&](int row, int k, uint32_t bits) { a[row][k] = H::widen(bits); });
  } else {
    for (int word = 0; word < 4; ++word) {
      warp.lend_to_product(fragment[word]);
      for (int lane = 0; lane < kLanes; ++lane) {
        float* pair = &a[lane / 4 + word % 2 * 8][word / 2 * 8 + lane % 4 * 2];
        for (int e = 0; e < 2; ++e) pair[e] = H::widen(warp[fragment[word]][lane] >> 16 * e);
      }
    }
  }
  Factor(warp, in.slot[kB], in.mode & kTransposedB).read(access, 0, columns, [&](int column, int k, uint32_t bits) {
    b[k][column] = H::widen(bits);
  });

  using Row = float __attribute__((vector_size(32)));
  const bool accumulates = warp[in.slot[kAccumulates]][0];
  const float sign = in.mode & kNegated ? -1 : 1;
  for (int i = 0; i < columns / 2; i += 2) {  // two registers hold 8 x 8 sums
    Row rows[8] = {};
    for (int k = 0; k < kDepth; ++k) {
      Row right;
      std::memcpy(&right, &b[k][i / 4 * 8], sizeof right);
#pragma GCC unroll 8
      for (int g = 0; g < 8; ++g) rows[g] += a[i % 4 * 4 + g][k] * right;
    }
    for (int e = 0; e < 2; ++e) {
      Lanes& sum = warp[sums[i + e]];
      for (int lane = 0; lane < kLanes; ++lane) {
        sum[lane] = bits_of(sign * rows[lane / 4][lane % 4 * 2 + e] + (accumulates ? float_of(sum[lane]) : 0));
      }
      warp.lend_to_product(sums[i + e]);
    }
  }
  if (Counter* counter = warp.block.counter.get()) {
    counter->count_product(warp.index, &Counts::wgmma_flops, uint64_t{2} * kWarpRows * kDepth * columns);
  }
}

// wgmma.mma_async sums, A, B, accumulates, A's sign, B's sign, [A is transposed,] B is transposed
void decode_multiply(Decoder& d) {
  const Decoder::Slots sums = d.slots(0), a = d.slots(1);
  const Type result = d.type(), left = d.type(), right = d.type();
  const size_t columns = 2 * sums.size();
  if (result != kF32 || left != right || !left.is_half() || !d.accept(text("m64n", columns, "k16"))) {
    d.unsupported("only dense f16 and bf16 products with f32 sums are implemented");
  }
  const bool a_is_shared = a.size() == 1;
  const Decoder::Slots slots = {d.slot(2), d.slot(3), a_is_shared ? a[0] : kNoSlot};
  uint32_t mode = columns << kColumnsShift;
  if (d.immediate(4) != d.immediate(5)) mode |= kNegated;
  if (a_is_shared && d.immediate(6)) mode |= kTransposedA;
  if (d.immediate(a_is_shared ? 7 : 6)) mode |= kTransposedB;
  Instruction& in =
      d.emit_collective(left.kind == Type::kF16 ? vectorised<multiply<F16>>() : vectorised<multiply<Bf16>>(), slots);
  in.mode = mode;
  in.offset = d.assembler.keep(sums);
  if (!a_is_shared) d.assembler.keep(a);
}

void fence_products(Warp& warp, const Instruction&, Mask mask) {
  if (gather_warpgroup(warp, mask)) warp.fence_products();
}

void commit_products(Warp& warp, const Instruction&, Mask mask) {
  if (!gather_warpgroup(warp, mask)) return;
  ++warp.products.committed;
  warp.block.has_advanced = true;
}

/// Finishes all but the newest `mode` groups, for the whole warpgroup, so the other warps must have got that far.
void wait_for_products(Warp& warp, const Instruction& in, Mask mask) {
  if (!gather_warpgroup(warp, mask)) return;
  const uint32_t count = warp.products.committed - std::min(warp.products.committed, in.mode);
  const Warp* group = &warp - warp.index % kGroupWarps;
  if (std::any_of(group, group + kGroupWarps, [&](const Warp& other) { return other.products.committed < count; })) {
    return warp.stall(true);
  }
  warp.block.async_work().finish_groups(AsyncWork::kProduct, warp, count);
}

void decode_wgmma(Decoder& d) {
  d.require({"sync"});
  d.require({"aligned"});
  switch (d.require({"mma_async", "fence", "commit_group", "wait_group"})) {
    case 0: return decode_multiply(d);
    case 1: return void(d.emit_collective(fence_products));
    case 2: return void(d.emit_collective(commit_products));
    default: d.emit_collective(wait_for_products).mode = d.immediate(0);
  }
}

/// A warp that wants more registers waits until others of its block have given them up.
template <bool kGrows>
void set_registers(Warp& warp, const Instruction& in, Mask mask) {
  if (!gather_warpgroup(warp, mask)) return;
  const int change = static_cast<int>(in.mode) - warp.register_count;
  if (kGrows ? change < 0 : change > 0) {
    warp.fault(0, text("bad setmaxnreg: from ", warp.register_count, " registers to ", in.mode));
  }
  if (change > warp.block.spare_registers) return warp.stall(true);
  warp.block.spare_registers -= change;
  warp.register_count += change;
}

void decode_set_registers(Decoder& d) {
  for (std::string_view modifier : {"sync", "aligned", "u32"}) d.require({modifier});
  d.emit_collective(d.require({"dec", "inc"}) ? set_registers<true> : set_registers<false>).mode = d.immediate(0);
}

}  // namespace

Opcodes warpgroup_opcodes() { return {{"wgmma", decode_wgmma}, {"setmaxnreg", decode_set_registers}}; }

}  // namespace kinema::sim
