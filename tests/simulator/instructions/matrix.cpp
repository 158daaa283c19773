// Tensor-core instructions. In a fragment, lane 4g + t holds part of row g (of column g, for B) of an 8 x 8 tile.
#include "tests/simulator/instructions/types.h"
#include "tests/simulator/machine/access.h"

namespace kinema::sim {
namespace {

/// A register of a fragment is an 8 x 8 tile of halves, by rows.
Lanes transpose(const Lanes& fragment) {
  uint16_t tile[8][8], flipped[8][8];
  std::memcpy(tile, &fragment, sizeof tile);
#pragma GCC unroll 8
  for (int row = 0; row < 8; ++row) {
#pragma GCC unroll 8
    for (int column = 0; column < 8; ++column) flipped[row][column] = tile[column][row];
  }
  return std::bit_cast<Lanes>(flipped);
}

/// Lane 8i + r gives the address of row r of tile i.
template <int kTiles, bool kTransposed>
void load_matrix(Warp& warp, const Instruction& in, Mask mask) {
  if (mask != kAllLanes && !warp.converge_whole(mask)) return;
  Access<16> access(warp, in.space, 0);
  access.allow_unwritten();
  Lanes tiles[kTiles];
  for (int lane = 0; lane < 8 * kTiles; ++lane) {
    std::memcpy(&tiles[lane / 8][lane % 8 * 4], access.read(lane, access.address(in.slot[0], in.offset, lane)), 16);
  }
  warp.converge(kAllLanes);  // the rows have been read by the time that any lane goes on
  for (int i = 0; i < kTiles; ++i) warp[in.slot[1 + i]] = kTransposed ? transpose(tiles[i]) : tiles[i];
}

void require_tile_shape(Decoder& d) {
  for (std::string_view modifier : {"sync", "aligned", "m8n8", "b16"}) d.require({modifier});
}

template <int kTiles>
Handler matrix_loader(bool transposed) {
  return transposed ? vectorised<load_matrix<kTiles, true>>() : vectorised<load_matrix<kTiles, false>>();
}

void decode_load_matrix(Decoder& d) {
  require_tile_shape(d);
  const Space space = d.choose({"shared", "shared::cta"}) >= 0 ? Space::kShared : Space::kGeneric;
  const auto loader = std::array{matrix_loader<1>, matrix_loader<2>, matrix_loader<4>}[d.require({"x1", "x2", "x4"})];
  d.emit_access(loader(d.accept("trans")), 1, space, d.slots(0));
  d.mark_collective();
}

/// The reverse of `load_matrix`. The mode is the number of tiles.
template <bool kTransposed>
void store_matrix(Warp& warp, const Instruction& in, Mask mask) {
  if (!warp.converge_whole(mask)) return;
  Access<16> access(warp, in.space, 0);
  for (int i = 0; i < static_cast<int>(in.mode); ++i) {
    const Lanes tile = kTransposed ? transpose(warp[in.slot[1 + i]]) : warp[in.slot[1 + i]];
    for (int row = 0, lane = 8 * i; row < 8; ++row, ++lane) {
      access.write(lane, access.address(in.slot[0], in.offset, lane), &tile[size_t{4} * row]);
    }
  }
}

void decode_store_matrix(Decoder& d) {
  require_tile_shape(d);
  const Space space = d.choose({"shared", "shared::cta"}) >= 0 ? Space::kShared : Space::kGeneric;
  const Handler handler = d.accept("trans") ? store_matrix<true> : store_matrix<false>;
  const uint32_t tiles = 1 << d.require({"x1", "x2", "x4"});
  d.emit_access(handler, 0, space, d.slots(1)).mode = tiles;
  d.mark_collective();
}

void move_matrix(Warp& warp, const Instruction& in, Mask mask) {
  if (warp.converge_whole(mask)) warp[in.slot[0]] = transpose(warp[in.slot[1]]);
}

void decode_move_matrix(Decoder& d) {
  require_tile_shape(d);
  d.require({"trans"});
  d.emit_collective(move_matrix, d.all_slots());
}

template <class H>
struct HalfPairs {
  static constexpr int kCount = 2;
  static float element(uint32_t word, int i) { return H::widen(word >> 16 * i); }
};

struct Tf32Words {
  static constexpr int kCount = 1;
  static float element(uint32_t word, int) { return truncate_tf32(float_of(word)); }
};

/// D[16, 8] = A[16, k] B[k, 8] + C in f32. Slots: 4 of D, 4 of C, 2 kSteps of A, kSteps of B.
/// A and B share out k alike, by register, element and t, so the sum needs no index for k itself.
template <class Words, int kSteps>
void multiply_accumulate(Warp& warp, const Instruction& in, Mask mask) {
  if (!warp.converge_whole(mask)) return;
  using Row =
      float __attribute__((vector_size(32)));  // the even columns, then the odd ones, as C's registers hold them
  constexpr int kParts = kSteps * Words::kCount;
  float a[2][kParts][kLanes];
  Row b[kParts][4];
  for (int part = 0; part < kParts; ++part) {
    const int step = part / Words::kCount, i = part % Words::kCount;
    const Lanes &top = warp[in.slot[8 + 2 * step]], &bottom = warp[in.slot[9 + 2 * step]];
    const Lanes& columns = warp[in.slot[8 + 2 * kSteps + step]];
    float x[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      a[0][part][lane] = Words::element(top[lane], i);
      a[1][part][lane] = Words::element(bottom[lane], i);
      x[lane] = Words::element(columns[lane], i);
    }
    for (int t = 0; t < 4; ++t)
      b[part][t] = Row{x[t], x[8 + t], x[16 + t], x[24 + t], x[4 + t], x[12 + t], x[20 + t], x[28 + t]};
  }

  Lanes out[4];
  for (int half = 0; half < 2; ++half) {
    const Lanes &even = warp[in.slot[4 + 2 * half]], &odd = warp[in.slot[5 + 2 * half]];
    Row rows[8] = {};
    for (int k = 0; k < 4 * kParts; ++k) {
#pragma GCC unroll 8
      for (int g = 0; g < 8; ++g) rows[g] += a[half][k / 4][4 * g + k % 4] * b[k / 4][k % 4];
    }
    for (int g = 0; g < 8; ++g) {
      for (int t = 0; t < 4; ++t) {
        out[2 * half][4 * g + t] = bits_of(rows[g][t] + float_of(even[4 * g + t]));
        out[2 * half + 1][4 * g + t] = bits_of(rows[g][4 + t] + float_of(odd[4 * g + t]));
      }
    }
  }
  for (int i = 0; i < 4; ++i) warp.write(in.slot[i], out[i], kAllLanes);
  if (Counter* counter = warp.block.counter.get()) {
    counter->count_product(warp.index, &Counts::mma_flops, uint64_t{2} * 16 * 8 * 4 * kParts);
  }
}

template <class Words>
Handler multiplier(size_t steps) {
  return steps == 1 ? vectorised<multiply_accumulate<Words, 1>>() : vectorised<multiply_accumulate<Words, 2>>();
}

void decode_multiply(Decoder& d) {
  for (std::string_view modifier : {"sync", "aligned", "row", "col"}) d.require({modifier});
  d.require({"m16n8k16", "m16n8k8", "m16n8k4"});  // the number of B's registers says which
  const Type result = d.type(), a = d.type(), b = d.type(), c = d.type();
  if (result != kF32 || c != kF32 || a != b || !(a.is_half() || a.kind == Type::kTf32)) {
    d.unsupported("only f16, bf16 and tf32 products with f32 sums are implemented");
  }
  Decoder::Slots slots;
  for (size_t i : {0, 3, 1, 2}) {
    for (Slot slot : d.slots(i)) slots.push_back(slot);
  }
  const auto pick = a.kind == Type::kF16    ? multiplier<HalfPairs<F16>>
                    : a.kind == Type::kBf16 ? multiplier<HalfPairs<Bf16>>
                                            : multiplier<Tf32Words>;
  d.emit_collective(pick(d.slots(2).size()), slots);
}

}  // namespace

Opcodes matrix_opcodes() {
  return {{"ldmatrix", decode_load_matrix},
          {"stmatrix", decode_store_matrix},
          {"movmatrix", decode_move_matrix},
          {"mma", decode_multiply}};
}

}  // namespace kinema::sim
