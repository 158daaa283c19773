// The inside of the CPU's matrix product: packing, and the register tile. Included once a target, like simd.h.
//
// Operands are in words, as in simd_tile.h. The left one is read by rows, often where it lies. The right one is packed
// into panels, [depth][kPanelColumns] each, which stream from the L2 cache past a few rows of the left.
#if defined(KINEMA_SIMD_PANELS_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KINEMA_SIMD_PANELS_H
#undef KINEMA_SIMD_PANELS_H
#else
#define KINEMA_SIMD_PANELS_H
#endif

#include "kernels/common/simd_tile.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {

inline constexpr int kPanelRows = 6, kPanelVectors = kManyRegisters ? 4 : 2, kPanelColumns = kPanelVectors * kLanes;

/// A part of an operand in memory: `lines` rows of the left one or columns of the right one, each `depth` elements
/// long. One of the strides is 1.
struct Lines {
  Span data;
  int64_t line_stride, depth_stride;
  int64_t lines, depth;

  Lines part(int64_t first_line, int64_t most_lines, int64_t first = 0, int64_t most = INT64_MAX) const {
    return {data + (first_line * line_stride + first * depth_stride), line_stride, depth_stride,
            std::min(most_lines, lines - first_line), std::min(most, depth - first)};
  }
};

/// Memory that will be packed next, fetched a little at a time while the multipliers work.
class Upcoming {
 public:
  Upcoming() = default;
  explicit Upcoming(const Lines& next) : start_(static_cast<const char*>(next.data.data())) {
    const int64_t size = size_of(next.data.dtype());
    const bool by_lines = next.depth_stride == 1;
    runs_ = by_lines ? next.lines : next.depth;
    run_bytes_ = (by_lines ? next.depth : next.lines) * size;
    stride_ = (by_lines ? next.line_stride : next.depth_stride) * size;
  }

  int64_t cache_lines() const { return runs_ * ceil_div(run_bytes_, kLine); }

  HWY_INLINE void fetch(int64_t count) {
    for (; count > 0 && runs_ > 0; --count) {
      __builtin_prefetch(start_ + done_, 0, 2);
      if ((done_ += kLine) >= run_bytes_) done_ = 0, start_ += stride_, --runs_;
    }
  }

 private:
  static constexpr int64_t kLine = 64;

  const char* start_ = nullptr;
  int64_t runs_ = 0, run_bytes_ = 0, stride_ = 0, done_ = 0;
};

/// out = activation(sums + bias + addend), for a part of a matrix.
struct Destination {
  Span out;
  int64_t stride;
  Span addend = nullptr;
  int64_t addend_stride = 0;
  const float* bias = nullptr;
  bool rectify = false;

  HWY_INLINE Destination at(int64_t row, int64_t column) const {
    return {out + (row * stride + column),
            stride,
            addend ? addend + (row * addend_stride + column) : addend,
            addend_stride,
            bias != nullptr ? bias + column : nullptr,
            rectify};
  }

  void write(const float* sums, int64_t sums_stride, int64_t rows, int64_t columns) const {
    for (int64_t row = 0; row < rows; ++row) {
      for_each_vector(columns, [&](int64_t i, int count) KINEMA_INLINE {
        Floats value = load(sums + row * sums_stride + i, count);
        if (bias != nullptr) value += load(bias + i, count);
        if (addend) value += addend.load(row * addend_stride + i, count);
        out.store(row * stride + i, rectify ? relu(value) : value, count);
      });
    }
  }
};

template <bool kPairs>
class Panels {
 public:
  static constexpr int kPerWord = kPairs ? 2 : 1;

  /// Rows of words, `stride` bytes apart.
  struct Left {
    const char* data;
    int64_t stride, rows;
  };

  static int64_t words(int64_t elements) { return ceil_div(elements, kPerWord); }

  static bool is_in_words(const Lines& from) {
    return from.depth_stride == 1 && from.depth % kPerWord == 0 && (kPairs || from.data.dtype() == DType::f32);
  }

  // Room for the packed operands, in words. The left's rows are an odd number of cache lines apart.
  static int64_t left_stride(int64_t depth) { return round_up(words(depth), 16) | 16; }
  static int64_t left_size(int64_t rows, int64_t depth) { return round_up(rows, kLanes) * left_stride(depth); }
  static int64_t panel_size(int64_t depth) { return round_up(words(depth), kLanes) * kPanelColumns; }
  static int64_t right_size(int64_t columns, int64_t depth) {
    return ceil_div(columns, kPanelColumns) * panel_size(depth);
  }

  /// `from` itself if it is in words, and otherwise a copy in `room`.
  static Left left(const Lines& from, float* room) {
    if (is_in_words(from))
      return {static_cast<const char*>(from.data.data()), from.line_stride * 4 / kPerWord, from.lines};
    const int64_t stride = left_stride(from.depth);
    pack</*kByLines=*/true>(from, stride, [=](int64_t line, int64_t word) { return room + line * stride + word; });
    return {reinterpret_cast<const char*>(room), stride * 4, from.lines};
  }

  static void pack_right(float* to, const Lines& from) {
    const int64_t panel = panel_size(from.depth);
    pack</*kByLines=*/false>(from, kPanelColumns, [=](int64_t line, int64_t word) {
      return to + line / kPanelColumns * panel + word * kPanelColumns + line % kPanelColumns;
    });
  }

  /// The product of `left` and `columns` packed columns, over `depth` elements.
  static void multiply(const Destination& to, const Left& left, const float* right, int64_t columns, int64_t depth,
                       Upcoming upcoming = {}) {
    const int64_t tiles = ceil_div(left.rows, kPanelRows) * ceil_div(columns, kPanelColumns);
    const int64_t share = ceil_div(upcoming.cache_lines(), tiles);
    for (int64_t row = 0; row < left.rows; row += kPanelRows) {
      const Left rows{left.data + row * left.stride, left.stride, std::min<int64_t>(kPanelRows, left.rows - row)};
      const float* panel = right;
      for (int64_t column = 0; column < columns; column += kPanelColumns, panel += panel_size(depth)) {
        upcoming.fetch(share);
        multiply_tile<kPanelVectors>(to.at(row, column), rows, panel,
                                     std::min<int64_t>(kPanelColumns, columns - column), words(depth));
      }
    }
  }

  /// A vector of words along one line, from element `first`. Zeros lie beyond its end.
  HWY_INLINE static Floats along(const Span line, int64_t first, int64_t depth) {
    const auto count = static_cast<int>(std::min<int64_t>(depth - first, kLanes * kPerWord));
    return TileSource{line + first, 0, 1, count}.words<kPairs>(0, 0);
  }

 private:
  /// One word of each of `count` lines, whose first element is at `from`.
  HWY_INLINE static Floats across(const Span from, int count, [[maybe_unused]] int64_t stride,
                                  [[maybe_unused]] bool whole) {
    if constexpr (kPairs) {
      const auto halves = [&](int64_t at) KINEMA_INLINE {
        return hn::PromoteTo(WordTag(), load_lanes(HalfTag(), static_cast<const uint16_t*>(from.data()) + at, count));
      };
      return hn::BitCast(FloatTag(), whole ? hn::Or(halves(0), hn::ShiftLeft<16>(halves(stride))) : halves(0));
    } else {
      return from.load(0, count);
    }
  }

  /// Moves squares of kLanes lines by kLanes words to `place(line, word)`, as vectors `stride` apart that each hold one
  /// line (kByLines) or one word of each line. The squares are taken in the order in which the source lies.
  template <bool kByLines, class Place>
  static void pack(Lines from, int64_t stride, const Place& place) {
    if (kPairs) from.data = Span(from.data.data(), DType::bf16);  // now known to the compiler
    const auto put = [&](Floats(&square)[kLanes], bool by_lines, int64_t line, int64_t word) KINEMA_INLINE {
      if (by_lines != kByLines) transpose(square);
      float* to = place(line, word);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) store(to + i * stride, square[i]);
    };
    constexpr int64_t kStep = int64_t{kLanes} * kPerWord;
    Floats square[kLanes];
    if (from.depth_stride == 1) {
      for (int64_t line = 0; line < from.lines; line += kLanes) {
        for (int64_t first = 0; first < from.depth; first += kStep) {
#pragma GCC unroll 16
          for (int i = 0; i < kLanes; ++i) {
            const Span source = from.data + std::min(line + i, from.lines - 1) * from.line_stride;
            fetch(source + (kLanes * from.line_stride + first));
            square[i] = along(source, first, from.depth);
          }
          put(square, true, line, first / kPerWord);
        }
      }
      return;
    }
    for (int64_t first = 0; first < from.depth; first += kStep) {
      for (int64_t line = 0; line < from.lines; line += kLanes) {
        const auto count = static_cast<int>(std::min<int64_t>(kLanes, from.lines - line));
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) {
          const int64_t element = first + int64_t{i} * kPerWord;
          const Span source = from.data + (element * from.depth_stride + line);
          // A cache line of pairs serves two squares, which take turns to fetch ahead.
          fetch(source + (kStep + line / kLanes % kPerWord) * from.depth_stride);
          square[i] = element < from.depth ? across(source, count, from.depth_stride, element + 1 < from.depth) : 0.0F;
        }
        put(square, false, line, first / kPerWord);
      }
    }
  }

  HWY_INLINE static void fetch(const Span at) { __builtin_prefetch(at.data(), 0, 2); }

  /// The sums stay in registers for the whole depth. Meanwhile the next rows and the destination are fetched.
  template <int kVectors>
  HWY_NOINLINE static void multiply_tile(const Destination& to, const Left& left, const float* right, int64_t columns,
                                         int64_t depth) {
    if constexpr (kVectors > 1) {
      if (columns <= int64_t{kVectors - 1} * kLanes)
        return multiply_tile<kVectors - 1>(to, left, right, columns, depth);
    }
    const char* rows[kPanelRows];
#pragma GCC unroll 6
    for (int i = 0; i < kPanelRows; ++i) rows[i] = left.data + std::min<int64_t>(i, left.rows - 1) * left.stride;
    const int64_t next_rows = kPanelRows * left.stride;

    Floats sums[kPanelRows * kVectors];
#pragma GCC unroll 24
    for (Floats& sum : sums) sum = 0.0F;
    for (int64_t k = 0; k < depth;) {
#pragma GCC unroll 6
      for (const char* row : rows) __builtin_prefetch(row + next_rows + 4 * k, 0, 2);
      if (k < int64_t{16} * kPanelRows) {
#pragma GCC unroll 4
        for (int j = 0; j < kVectors; ++j) {
          fetch(to.out + (k / 16 * to.stride + int64_t{j} * kLanes));
          if (to.addend) fetch(to.addend + (k / 16 * to.addend_stride + int64_t{j} * kLanes));
        }
      }
      for (const int64_t end = std::min(k + 16, depth); k < end; ++k, right += kPanelColumns) {
        Floats words[kVectors];
#pragma GCC unroll 4
        for (int j = 0; j < kVectors; ++j) words[j] = load(right + j * kLanes);
#pragma GCC unroll 6
        for (int i = 0; i < kPanelRows; ++i) {
          float word;
          std::memcpy(&word, rows[i] + 4 * k, sizeof(word));
#pragma GCC unroll 4
          for (int j = 0; j < kVectors; ++j)
            sums[i * kVectors + j] = dot<kPairs>(word, words[j], sums[i * kVectors + j]);
        }
      }
    }
    write<kVectors>(to, sums, left.rows, columns);
  }

  /// Whole tiles of the usual types go straight from the registers.
  template <int kVectors>
  HWY_INLINE static void write(const Destination to, Floats (&sums)[kPanelRows * kVectors], int64_t rows,
                               int64_t columns) {
    const auto each = [&](const auto& body) KINEMA_INLINE {
#pragma GCC unroll 24
      for (int n = 0; n < kPanelRows * kVectors; ++n) body(sums[n], n / kVectors, n % kVectors * kLanes);
    };
    const auto typed = [&](const Span span, const auto& body) KINEMA_INLINE {
      if (kPairs && span.dtype() == DType::bf16) return body(Span(span.data(), DType::bf16));
      body(Span(span.data(), DType::f32));
    };
    const auto is_usual = [](const Span span) KINEMA_INLINE { return kPairs || span.dtype() == DType::f32; };
    if (kVectors < kPanelVectors || rows < kPanelRows || columns < kPanelColumns || !is_usual(to.out) ||
        !is_usual(to.addend)) {
      alignas(64) float tile[kPanelRows * kPanelColumns];
      each([&](Floats sum, int i, int j) KINEMA_INLINE { store(tile + i * kPanelColumns + j, sum); });
      return to.write(tile, kPanelColumns, rows, columns);
    }
    if (to.bias != nullptr) each([&](Floats& sum, int, int j) KINEMA_INLINE { sum += load(to.bias + j); });
    if (to.addend) {
      typed(to.addend, [&](const Span addend) KINEMA_INLINE {
        each([&](Floats& sum, int i, int j) KINEMA_INLINE { sum += addend.load(i * to.addend_stride + j); });
      });
    }
    if (to.rectify) each([](Floats& sum, int, int) KINEMA_INLINE { sum = relu(sum); });
    typed(to.out, [&](const Span out) KINEMA_INLINE {
      each([&](Floats sum, int i, int j) KINEMA_INLINE { out.store(i * to.stride + j, sum); });
    });
  }
};

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
