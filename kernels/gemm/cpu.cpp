// The matrix product, blocked for the caches (Goto and van de Geijn, "Anatomy of High-Performance Matrix
// Multiplication", 2008). Each worker packs blocks of the right operand for itself, and streams rows of the left past
// them. Only the cuts in depth affect the order of a sum, so a worker that is early can take rows from any other.
#include <atomic>
#include <vector>

#include "kernels/common/worker_scratch.h"
#include "kernels/gemm/cpu.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/gemm/simd_panels.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlockDepth = 512;                                    ///< in words
constexpr int64_t kBlockWords = kManyRegisters ? 128 << 10 : 48 << 10;  ///< of the right operand, which stays in L2
constexpr int64_t kSlabWords = 1 << 20;        ///< for each worker: of the packed left operand, and of unfinished sums
constexpr int64_t kTurnRows = 4 * kPanelRows;  ///< what a worker claims at a time
constexpr int64_t kRowsWorthPacking = 96;

/// The length of nearly equal parts that are whole `unit`s.
int64_t part_length(int64_t total, int64_t parts, int64_t unit) { return round_up(ceil_div(total, parts), unit); }

/// Matrix `index` of a batch, as lines along `axis`.
Lines lines_of(const View& view, int64_t index, int axis) {
  const int other = 3 - axis;
  return {Span(view) + index * view.stride(0), view.stride(axis), view.size(other) == 1 ? 1 : view.stride(other),
          view.size(axis), view.size(other)};
}

Destination destination_of(const Gemm& call, int64_t index) {
  const auto& [bias, addend, activation] = call.epilogue;
  const int64_t columns = call.out.size(2);
  return Destination{call.out, columns, addend, columns, bias.as<float>(), activation == Activation::relu}.at(
      index * call.out.size(1), 0);
}

/// One product of a batch, or a slice of its depth.
struct Product {
  Destination to;
  Lines a, b;
};

/// Multiplies `count` products of one size, a slab of them or of their rows at a time, and each slab by steps in depth.
template <bool kPairs>
class BlockedProducts {
 public:
  BlockedProducts(const Context& context, const Product& like, int64_t count, int workers) : workers_(workers) {
    const int64_t m = like.a.lines, n = like.b.lines, k = like.a.depth;
    depth_ = part_length(k, ceil_div(k, kBlockDepth * P::kPerWord), P::kStep);
    left_stride_ = P::is_in_words(like.a) ? 0 : P::left_stride(depth_);
    sums_stride_ = depth_ < k && like.to.out.dtype() != DType::f32 ? n : 0;
    const int64_t most_rows =
        std::max(workers * kSlabWords / std::max({left_stride_, sums_stride_, int64_t{1}}), 4 * kRowsWorthPacking);
    rows_ = part_length(m, ceil_div(m, most_rows), 2 * kTurnRows);
    products_ = std::clamp<int64_t>(most_rows / rows_, 1, count);

    int64_t blocks = ceil_div(n, kBlockWords / P::words(depth_) / kPanelColumns * kPanelColumns);
    if (products_ < workers && (blocks > 1 || rows_ < 8 * kRowsWorthPacking * workers))
      blocks = round_up(blocks, workers);
    columns_ = part_length(n, blocks, kPanelColumns);
    blocks_ = ceil_div(n, columns_);

    right_ = {context, workers, P::right_size(columns_, depth_)};
    left_ = context.scratch<float>(products_ * rows_ * left_stride_);
    sums_ = context.scratch<float>(products_ * rows_ * sums_stride_);
    claims_ = context.scratch<Claim>(products_ * blocks_);
  }

  /// `product(i)` gives number i.
  template <class Products>
  void run(int64_t count, const Products& product) const {
    const Lines whole = product(0).a;
    std::vector<Product> slab;
    for (int64_t first = 0; first < count; first += products_) {
      for (int64_t row = 0; row < whole.lines; row += rows_) {
        slab.clear();
        for (int64_t i = first; i < std::min(count, first + products_); ++i) {
          const auto [to, a, b] = product(i);
          slab.push_back({to.at(row, 0), a.part(row, rows_), b});
        }
        for (int64_t start = 0; start < whole.depth; start += depth_) step(slab, start);
      }
    }
  }

 private:
  using P = Panels<kPairs>;

  /// The rows of a block that have been taken.
  struct alignas(64) Claim {
    int64_t rows;
  };

  void step(const std::vector<Product>& slab, int64_t start) const {
    if (left_stride_ > 0) pack_left(slab, start);
    const int64_t items = std::ssize(slab) * blocks_;
    std::fill_n(claims_, items, Claim{0});
    const auto block = [&](int64_t item, int64_t from) HWY_ATTR {
      return slab[item / blocks_].b.part(item % blocks_ * columns_, columns_, from, depth_);
    };
    parallel_tasks(workers_, workers_, [&](int64_t share, int worker) HWY_ATTR {
      const int64_t begin = items * share / workers_, end = items * (share + 1) / workers_;
      for (int64_t i = begin; i < begin + items; ++i) {
        const Lines next = i + 1 < end    ? block(i + 1, start)
                           : i + 1 == end ? block(begin, start + depth_)
                                          : Lines{nullptr};
        multiply_block(slab, i % items, start, block(i % items, start), next, worker);
      }
    });
  }

  void pack_left(const std::vector<Product>& slab, int64_t start) const {
    constexpr int64_t kBand = 128;
    const int64_t bands = ceil_div(slab[0].a.lines, kBand);
    parallel_tasks(std::ssize(slab) * bands, workers_, [&](int64_t task, int) HWY_ATTR {
      const int64_t index = task / bands, row = task % bands * kBand;
      P::pack_left(left_ + (index * rows_ + row) * left_stride_, left_stride_,
                   slab[index].a.part(row, kBand, start, depth_));
    });
  }

  void multiply_block(const std::vector<Product>& slab, int64_t item, int64_t start, const Lines& block,
                      const Lines& next, int worker) const {
    const int64_t index = item / blocks_;
    const Lines& a = slab[index].a;
    const std::atomic_ref claimed(claims_[item].rows);
    if (const int64_t taken = claimed.load(); block.depth <= 0 || (taken > 0 && a.lines - taken < kRowsWorthPacking))
      return;
    int64_t row = claimed.fetch_add(kTurnRows);
    if (row >= a.lines) return;

    // Between steps the sums rest in f32, in the output itself if they can.
    Destination to = slab[index].to;
    const Span sums = sums_stride_ > 0 ? Span(sums_ + index * rows_ * sums_stride_) : to.out;
    const int64_t stride = sums_stride_ > 0 ? sums_stride_ : to.stride;
    if (start > 0) to.addend = sums, to.addend_stride = stride, to.bias = nullptr;
    if (start + depth_ < a.depth) to.out = sums, to.stride = stride, to.rectify = false;

    const typename P::Left left =
        left_stride_ > 0 ? typename P::Left{reinterpret_cast<const char*>(left_ + index * rows_ * left_stride_),
                                            left_stride_ * 4, a.lines}
                         : P::in_place(a.part(0, a.lines, start));
    float* right = right_[worker];
    P::pack_right(right, block);
    const int64_t tiles = ceil_div(a.lines, kPanelRows) * ceil_div(block.lines, kPanelColumns);
    Upcoming upcoming = next.depth > 0 ? Upcoming(next, tiles) : Upcoming();
    for (; row < a.lines; row = claimed.fetch_add(kTurnRows))
      P::multiply(to.at(row, item % blocks_ * columns_), left.part(row, kTurnRows), right, block.lines, block.depth,
                  upcoming);
  }

  int workers_;
  int64_t products_, rows_, columns_, depth_, blocks_;  ///< the size of a slab and of a step, and its blocks of columns
  int64_t left_stride_, sums_stride_;                   ///< 0 where that buffer is not needed
  float *left_, *sums_;
  WorkerScratch<float> right_;
  Claim* claims_;
};

template <bool kPairs>
void multiply_in_blocks(const Context& context, const Gemm& call) {
  const int workers = threads_for(work_of_flops(call.flops()));
  const int64_t batch = call.out.size(0), m = call.out.size(1), n = call.out.size(2), k = call.a.size(2);
  // An output too small to share out is computed in slices of the depth, which are added up at the end.
  const int64_t pieces = batch * ceil_div(m, kRowsWorthPacking) * ceil_div(n, kPanelColumns);
  const int64_t wanted =
      workers > 1 ? std::min(ceil_div(int64_t{2} * workers, pieces), ceil_div(k, 2 * kBlockDepth)) : 1;
  const int64_t slice = part_length(k, wanted, int64_t{2} * kLanes), slices = ceil_div(k, slice);
  float* const partial = slices > 1 ? context.scratch<float>(slices * batch * m * n) : nullptr;

  const auto product = [&](int64_t i) HWY_ATTR {
    const int64_t index = i % batch, first = i / batch * slice;
    return Product{slices == 1 ? destination_of(call, index) : Destination{partial + i * m * n, n},
                   lines_of(call.a, index, 1).part(0, m, first, slice),
                   lines_of(call.b, index, 2).part(0, n, first, slice)};
  };
  Product like = product(0);
  if (k % 2 == 1) like.a.depth |= 1;  // the last slice then ends in half a pair
  BlockedProducts<kPairs>(context, like, slices * batch, workers).run(slices * batch, product);
  if (slices == 1) return;

  parallel_for(batch * m, slices * n, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin; row < end; ++row) {
      float* total = partial + row * n;
      for_each_vector(n, [&](int64_t i, int count) KINEMA_INLINE {
        Floats sum = load(total + i, count);
        for (int64_t other = 1; other < slices; ++other) sum += load(total + other * batch * m * n + i, count);
        store(total + i, sum, count);
      });
      destination_of(call, 0).at(row, 0).write(total, n, 1, n);
    }
  });
}

/// out[i][j] = row i of `a` . line j of `b`, for kRows x (kLanes / kRows) of them, with vectors along the depth.
/// Meanwhile as much memory is fetched from `ahead`.
template <bool kPairs, int kRows>
void dot_products(float* out, int64_t stride, const typename Panels<kPairs>::Left& a, const Lines& b,
                  const char* ahead) {
  using P = Panels<kPairs>;
  constexpr int kColumns = kLanes / kRows;
  Floats sums[kLanes];
#pragma GCC unroll 16
  for (Floats& sum : sums) sum = 0.0F;
  const auto step = [&](int64_t first, int count, DType dtype) KINEMA_INLINE {
    Floats left[kRows];
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
      const Span row(a.data + std::min<int64_t>(i, a.rows - 1) * a.stride, kPairs ? DType::bf16 : DType::f32);
      left[i] = P::along(row + first, count);
    }
#pragma GCC unroll 16
    for (int j = 0; j < kColumns; ++j) {
      __builtin_prefetch(std::exchange(ahead, ahead + int64_t{4} * kLanes), 0, 2);
      const int64_t line = std::min<int64_t>(j, b.lines - 1);
      const Floats right = P::along(Span(b.data.data(), dtype) + (line * b.line_stride + first), count);
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) sums[i * kColumns + j] = dot<kPairs>(left[i], right, sums[i * kColumns + j]);
    }
  };
  constexpr DType kUsual = kPairs ? DType::bf16 : DType::f32;
  int64_t first = 0;
  for (; b.data.dtype() == kUsual && first + P::kStep <= b.depth; first += P::kStep) step(first, P::kStep, kUsual);
  for (; first < b.depth; first += P::kStep)
    step(first, static_cast<int>(std::min<int64_t>(P::kStep, b.depth - first)), b.data.dtype());

  float totals[kLanes];
  store(totals, sums_of_lanes(sums));
  for (int64_t i = 0; i < kRows; ++i) std::memcpy(out + i * stride, totals + i * kColumns, sizeof(float) * kColumns);
}

/// With few rows, as in decoding, packing the weights would cost more than using them. They are read once, in place.
constexpr int64_t kFewRows = 32;

template <bool kPairs>
typename Panels<kPairs>::Left in_words(const Context& context, const Lines& a) {
  using P = Panels<kPairs>;
  if (P::is_in_words(a)) return P::in_place(a);
  return P::pack_left(context.scratch<float>(P::left_size(a.lines, a.depth)), P::left_stride(a.depth), a);
}

template <bool kPairs, int kRows>
void multiply_few_rows(const Context& context, const Gemm& call) {
  const Lines a = lines_of(call.a, 0, 1), b = lines_of(call.b, 0, 2);
  const auto left = in_words<kPairs>(context, a);
  parallel_for(ceil_div(b.lines, kLanes), kLanes * b.depth, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t first = begin * kLanes; first < std::min(end * kLanes, b.lines); first += kLanes) {
      const Lines group = b.part(first, kLanes);
      alignas(64) float sums[kFewRows * kLanes];
      for (int64_t column = 0; column < group.lines; column += kLanes / kRows) {
        const Lines lines = group.part(column, kLanes / kRows);
        const auto* ahead = static_cast<const char*>((lines.data + kLanes * b.line_stride).data());
        for (int64_t row = 0; row < a.lines; row += kRows) {
          dot_products<kPairs, kRows>(sums + row * kLanes + column, kLanes, left.part(row, kRows), lines, ahead);
        }
      }
      destination_of(call, 0).at(0, first).write(sums, kLanes, a.lines, group.lines);
    }
  });
}

/// One row only waits for memory. Each of the lines that are read together walks a run of adjacent ones, so the
/// hardware sees a few long streams. A Zen 3 fetches them faster than it can be told to; a Skylake needs telling.
void multiply_one_row(const Context& context, const Gemm& call) {
  constexpr int kStreams = 8, kAhead = 128;
  const Lines b = lines_of(call.b, 0, 2);
  const auto* row = reinterpret_cast<const float*>(in_words<false>(context, lines_of(call.a, 0, 1)).data);
  float* const totals = context.scratch<float>(round_up(b.lines, kStreams));
  parallel_for(ceil_div(b.lines, kStreams), kStreams * b.depth, [&](int64_t begin, int64_t end) HWY_ATTR {
    const int64_t first = begin * kStreams, run = end - begin;
    const Lines block = b.part(first, kStreams * run);
    for (int64_t line = 0; line < run; ++line) {
      Floats sums[kStreams];
#pragma GCC unroll 8
      for (Floats& sum : sums) sum = 0.0F;
      for_each_vector(block.depth, block.data.dtype() == DType::f32, [&](int64_t i, int count) KINEMA_INLINE {
        const Floats left = load(row + i, count);
#pragma GCC unroll 8
        for (int j = 0; j < kStreams; ++j) {
          const Span right = block.data + (std::min(j * run + line, block.lines - 1) * block.line_stride + i);
          if (kManyRegisters) __builtin_prefetch((right + kAhead).data());
          sums[j] = multiply_add(left, right.load(0, count), sums[j]);
        }
      });
#pragma GCC unroll 8
      for (int j = 0; j < kStreams; ++j) totals[first + j * run + line] = sum_of_lanes(sums[j]);
    }
    destination_of(call, 0).at(0, first).write(totals + first, 0, 1, block.lines);
  });
}

void gemm(const Context& context, const Gemm& call) {
  if (call.a.dtype == DType::f64) return gemm_f64(context, call);
  const int64_t rows = call.out.size(1);
  const bool few_rows = rows <= kFewRows && call.out.size(0) == 1 && call.b.stride(1) == 1;
  const bool by_amx = call.a.dtype == DType::bf16 && onednn::has_amx() && !few_rows;
  if (call.b.dtype != call.a.dtype && (by_amx || !packs_pairs(call.a.dtype)))
    return gemm(context, with_rounded_right(context, call));
  if (by_amx) return library_gemm(context, {call});
  with_packing(call.a.dtype, [&]<bool kPairs>(std::bool_constant<kPairs>) {
    if (!few_rows) return multiply_in_blocks<kPairs>(context, call);
    if (rows != 1) return multiply_few_rows<kPairs, kLanes / 4>(context, call);
    kPairs ? multiply_few_rows<kPairs, 1>(context, call) : multiply_one_row(context, call);
  });
}

}  // namespace

void blocked_gemm(const Context& context, const Gemm& call) {
  with_packing(call.a.dtype,
               [&]<bool kPairs>(std::bool_constant<kPairs>) { multiply_in_blocks<kPairs>(context, call); });
}

void add_gemm_kernels(KernelTable& table) {
  table.add(gemm);
  table.add(library_gemm);
}

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(gemm)

namespace kinema::kernels::cpu {
HWY_EXPORT(blocked_gemm);
void gemm_in_blocks(const Context& context, const Gemm& call) { HWY_DYNAMIC_DISPATCH(blocked_gemm)(context, call); }
}  // namespace kinema::kernels::cpu
#endif
