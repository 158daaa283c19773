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

#include <utility>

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
  /// To be fetched over `turns` calls.
  Upcoming(const Lines& next, int64_t turns) : start_(static_cast<const char*>(next.data.data())) {
    const int64_t size = size_of(next.data.dtype());
    const bool by_lines = next.depth_stride == 1;
    runs_ = by_lines ? next.lines : next.depth;
    run_bytes_ = (by_lines ? next.depth : next.lines) * size;
    stride_ = (by_lines ? next.line_stride : next.depth_stride) * size;
    share_ = ceil_div(runs_ * ceil_div(run_bytes_, kLine), turns);
  }

  HWY_INLINE void fetch() {
    for (int64_t count = share_; count > 0 && runs_ > 0; --count) {
      __builtin_prefetch(start_ + done_, 0, 2);
      if ((done_ += kLine) >= run_bytes_) done_ = 0, start_ += stride_, --runs_;
    }
  }

 private:
  static constexpr int64_t kLine = 64;

  const char* start_ = nullptr;
  int64_t runs_ = 0, run_bytes_ = 0, stride_ = 0, share_ = 0, done_ = 0;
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

    Left part(int64_t first, int64_t most) const {
      return {data + first * stride, stride, std::min(most, rows - first)};
    }
  };

  static int64_t words(int64_t elements) { return ceil_div(elements, kPerWord); }

  static bool is_in_words(const Lines& from) {
    return from.depth_stride == 1 && from.depth % kPerWord == 0 &&
           from.data.dtype() == (kPairs ? DType::bf16 : DType::f32);
  }

  // Room for the packed operands, in words. The left's rows are an odd number of cache lines apart.
  static int64_t left_stride(int64_t depth) { return round_up(words(depth), 16) | 16; }
  static int64_t left_size(int64_t rows, int64_t depth) { return round_up(rows, kLanes) * left_stride(depth); }
  static int64_t panel_size(int64_t depth) { return round_up(words(depth), kLanes) * kPanelColumns; }
  static int64_t right_size(int64_t columns, int64_t depth) {
    return ceil_div(columns, kPanelColumns) * panel_size(depth);
  }

  /// Lines that are in words, where they lie.
  static Left in_place(const Lines& from) {
    return {static_cast<const char*>(from.data.data()), from.line_stride * 4 / kPerWord, from.lines};
  }

  /// `stride` is a left_stride.
  static Left pack_left(float* to, int64_t stride, const Lines& from) {
    pack</*kByLines=*/true>(from, stride, [=](int64_t line, int64_t word) { return to + line * stride + word; });
    return {reinterpret_cast<const char*>(to), stride * 4, from.lines};
  }

  /// With kPairs, a source in f32 is rounded.
  static void pack_right(float* to, const Lines& from) {
    const int64_t panel = panel_size(from.depth);
    pack</*kByLines=*/false>(from, kPanelColumns, [=](uint64_t line, int64_t word) {
      return to + line / kPanelColumns * panel + word * kPanelColumns + line % kPanelColumns;
    });
  }

  /// The product of `left` and `columns` packed columns, over `depth` elements. Each tile gives `upcoming` a turn, and
  /// fetches a share of the next rows. All of them at once would evict the rows in use, if those are whole pages apart.
  static void multiply(const Destination& to, const Left& left, const float* right, int64_t columns, int64_t depth,
                       Upcoming& upcoming) {
    const int64_t panels = ceil_div(columns, kPanelColumns), share = ceil_div(kPanelRows, panels);
    for (int64_t row = 0; row < left.rows; row += kPanelRows) {
      const Left next{left.data + (row + kPanelRows) * left.stride, left.stride, kPanelRows};
      for (int64_t panel = 0; panel < panels; ++panel) {
        const int64_t column = panel * kPanelColumns;
        upcoming.fetch();
        multiply_tile<kPanelVectors>(to.at(row, column), left.part(row, kPanelRows), next.part(panel * share, share),
                                     right + panel * panel_size(depth),
                                     std::min<int64_t>(kPanelColumns, columns - column), words(depth));
      }
    }
  }

  static constexpr int kStep = kLanes * kPerWord;  ///< the elements in a vector of words

  /// A vector of words from `count` adjacent elements, and then zeros.
  HWY_INLINE static Floats along(const Span from, int count = kStep) {
    if constexpr (kPairs) {
      const auto* wide = static_cast<const float*>(from.data());
      if (from.dtype() == DType::f32)
        return rounded_pairs(load(wide, std::min(count, kLanes)), load(wide + kLanes, std::max(count - kLanes, 0)));
      return count == kStep ? load(wide) : TileSource{from, 0, 1, count}.words<true>(0, 0);
    } else {
      return from.load(0, count);
    }
  }

 private:
  /// One word from each of `count` adjacent lines. Unless it is `whole`, a pair has only its first half.
  HWY_INLINE static Floats across(const Span from, [[maybe_unused]] int64_t stride, int count,
                                  [[maybe_unused]] bool whole) {
    const Floats first = from.load(0, count);
    if constexpr (kPairs) {
      const Floats second = whole ? from.load(stride, count) : 0.0F;
      if (from.dtype() == DType::f32) return interleaved_halves(rounded_pairs(first, second));
      const auto bits = [](Floats x) KINEMA_INLINE { return hn::BitCast(WordTag(), x.raw); };
      return hn::BitCast(FloatTag(), hn::Or(hn::ShiftRight<16>(bits(first)), bits(second)));
    }
    return first;
  }

  /// Moves a square of kLanes lines by kLanes words to vectors `stride` apart, which each hold one line (kByLines) or
  /// one word of each line. `read(i)` gives vector i of the source, which holds one line if `kFromLines`.
  template <bool kByLines, bool kFromLines, class Read>
  HWY_INLINE static void move_square(float* to, int64_t stride, const Read& read) {
    Floats square[kLanes];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) square[i] = read(i);
    if (kByLines != kFromLines) transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i, to += stride) store(to, square[i]);
  }

  /// Fetches the source of the next row of squares on the way.
  template <bool kByLines, bool kFromLines, DType kType>
  HWY_NOINLINE static void move_whole_square(float* to, int64_t stride, const void* data, int64_t from_stride,
                                             int64_t ahead) {
    Span from(data, kType);
    move_square<kByLines, kFromLines>(to, stride, [&](int) KINEMA_INLINE {
      const Span at = std::exchange(from, from + (kFromLines ? 1 : kPerWord) * from_stride);
      fetch(at + ahead);
      if (kPairs && kType == DType::f32) fetch(at + (ahead + (kFromLines ? kLanes : from_stride)));
      return kFromLines ? along(at) : across(at, from_stride, kLanes, true);
    });
  }

  /// For a square at an edge, or of an unusual type.
  template <bool kByLines>
  HWY_NOINLINE static void move_any_square(float* to, int64_t stride, const Lines& from) {
    const auto lines = static_cast<int>(from.lines), depth = static_cast<int>(from.depth);
    const bool from_lines = from.depth_stride == 1;
    Floats square[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      const int element = i * kPerWord;
      square[i] = (from_lines ? i >= lines : element >= depth) ? 0.0F
                  : from_lines
                      ? along(from.data + i * from.line_stride, depth)
                      : across(from.data + element * from.depth_stride, from.depth_stride, lines, element + 1 < depth);
    }
    if (from_lines != kByLines) transpose(square);
    for (int i = 0; i < kLanes; ++i) store(to + i * stride, square[i]);
  }

  /// Moves each square to `place(line, word)`, in the order in which the source lies.
  template <bool kByLines, class Place>
  static void pack(const Lines& from, int64_t stride, const Place& place) {
    const DType dtype = from.data.dtype();
    const auto move = [&]<bool kFromLines>(int64_t line, int64_t first, int64_t from_stride,
                                           int64_t ahead) KINEMA_INLINE {
      const Lines square = from.part(line, kLanes, first, kStep);
      float* to = place(line, first / kPerWord);
      if (square.lines < kLanes || square.depth < kStep || dtype == DType::f16)
        return move_any_square<kByLines>(to, stride, square);
      (dtype == DType::f32
           ? move_whole_square<kByLines, kFromLines, DType::f32>
           : move_whole_square<kByLines, kFromLines, DType::bf16>)(to, stride, square.data.data(), from_stride, ahead);
    };
    if (from.depth_stride == 1) {
      for (int64_t line = 0; line < from.lines; line += kLanes) {
        for (int64_t first = 0; first < from.depth; first += kStep)
          move.template operator()<true>(line, first, from.line_stride, kLanes * from.line_stride);
      }
      return;
    }
    for (int64_t first = 0; first < from.depth; first += kStep) {
      for (int64_t line = 0; line < from.lines; line += kLanes) {
        // A cache line of bf16 serves two squares, which take turns to fetch the two rows of a pair.
        const int64_t turn = dtype == DType::bf16 ? line / kLanes % kPerWord : 0;
        move.template operator()<false>(line, first, from.depth_stride, (kStep + turn) * from.depth_stride);
      }
    }
  }

  HWY_INLINE static void fetch(const Span at) { __builtin_prefetch(at.data(), 0, 2); }

  /// The sums stay in registers for the whole depth. Meanwhile the rows `ahead` and the destination are fetched.
  template <int kVectors>
  HWY_NOINLINE static void multiply_tile(const Destination& to, const Left& left, const Left& ahead, const float* right,
                                         int64_t columns, int64_t depth) {
    if constexpr (kVectors > 1) {
      if (columns <= int64_t{kVectors - 1} * kLanes)
        return multiply_tile<kVectors - 1>(to, left, ahead, right, columns, depth);
    }
    const char* rows[kPanelRows];
#pragma GCC unroll 6
    for (int i = 0; i < kPanelRows; ++i) rows[i] = left.data + std::min<int64_t>(i, left.rows - 1) * left.stride;

    Floats sums[kPanelRows * kVectors];
#pragma GCC unroll 24
    for (Floats& sum : sums) sum = 0.0F;
    for (int64_t k = 0; k < depth;) {
      for (int64_t i = 0; i < ahead.rows; ++i) __builtin_prefetch(ahead.data + i * ahead.stride + 4 * k, 0, 2);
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
        for (int j = 0; j < kVectors; ++j) {
          words[j] = load(right + j * kLanes);
          // A Skylake does not bring four lines a step up from L2 in time by itself.
          if (kManyRegisters) __builtin_prefetch(right + 8 * kPanelColumns + j * kLanes);
        }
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
    if (kVectors == 1 || rows < kPanelRows || columns < int64_t{kVectors} * kLanes || !is_usual(to.out) ||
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
