// Attention in tiles of 32 keys by 32 queries, with an online softmax (Dao et al., "FlashAttention", 2022).
//
// Scores and normalisers are in base 2, whose powers take fewer steps.
// Scores are held as [key][query]. A lane then belongs to one query, and the softmax needs no sums across lanes.
// Both directions walk a sequence by query tiles, and pack each tile of keys and values when it is first met. Backward
// sums dk and dv in f32 over that walk, so nothing is shared between tasks and every sum has a fixed order.
#include <utility>

#include "kernels/attention/cpu.h"
#include "kernels/common/worker_scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/cpu.cpp"
#include <hwy/foreach_target.h>

#include "kernels/common/simd_random.h"
#include "kernels/common/simd_tile.h"

HWY_BEFORE_NAMESPACE();
namespace kinema::kernels::cpu::HWY_NAMESPACE {
namespace {

static_assert(kTile == BlockSparsity::kTile);
constexpr int kTileArea = kTile * kTile;

/// A task is one sequence or, when there are fewer of them than threads, every `splits`-th query tile of one.
struct Schedule {
  int64_t sequences, splits;
  int workers;

  explicit Schedule(const AttentionProblem& problem) : sequences(problem.q.sizes.slice(0, 3).product()) {
    workers = threads_for(work_of_flops(problem.flops()) + 4 * problem.q.numel());
    splits = std::min(ceil_div(workers, sequences), ceil_div(problem.q.size(3), kTile));
  }

  int64_t tasks() const { return sequences * splits; }
  /// Tasks have a place of their own in scratch memory if they are few, and otherwise their worker's.
  int64_t places() const { return own_places() ? tasks() : workers; }
  int64_t place(int64_t task, int worker) const { return own_places() ? task : worker; }

 private:
  bool own_places() const { return sequences < workers; }
};

/// A packed copy of some rows of a tensor, in each place of a schedule.
class Buffer {
 public:
  Buffer(const Context& context, const Schedule& schedule, int64_t rows, int64_t stride)
      : stride_(stride), places_(context, schedule.places(), round_up(rows, kTile) * stride) {}

  int64_t stride() const { return stride_; }
  float* at(int64_t place, int64_t row = 0) const { return places_[place] + row * stride_; }

 private:
  int64_t stride_;
  WorkerScratch<float> places_;
};

HWY_INLINE TileSource tile_of(const View& view, const Sequence& sequence, int64_t first) {
  return {Span(view) + sequence.offset(view, first), view.stride(3), rows_in_tile(view.size(3), first),
          static_cast<int>(view.size(4))};
}

using Views = std::initializer_list<const View*>;

void foresee(Lookahead& ahead, Views views, const Sequence& sequence, int64_t first) {
  for (const View* view : views) {
    if (first < view->size(3)) ahead.add(tile_of(*view, sequence, first));
  }
}

/// Row i of the tile = factors[i] * row i of `sums`, whose rows are whole vectors.
void write_tile(const TileSource to, const float* sums, const float* factors) {
  for (int row = 0; row < to.rows; ++row, sums += round_up(to.width, kLanes)) {
    const Span out = to.data + row * to.stride;
    const Floats factor = factors[row];
    for_each_vector(to.width,
                    [&](int64_t i, int count) KINEMA_INLINE { out.store(i, load(sums + i) * factor, count); });
  }
}

/// to[i * stride + j] = element i of the tile's row j.
void write_transposed(float* to, int64_t stride, const TileSource from) {
  alignas(64) float turned[kTileArea];
  Tiles<false>::pack_transposed(turned, from);
  for (int i = 0; i < from.width; ++i) {
    for_each_vector(from.rows, [&](int64_t j, int count)
                                   KINEMA_INLINE { store(to + i * stride + j, load(turned + i * kTile + j), count); });
  }
}

/// Turns each pair of columns of a tile by its angle in the rotary table, from row `first`. A `sign` of -1 turns back.
void turn_tile(const TileSource to, const TileSource from, const View& rotary, int64_t first, float sign) {
  const Floats signs = hn::OddEven(Floats(sign).raw, Floats(-sign).raw);
  for (int row = 0; row < from.rows; ++row) {
    const Span in = from.data + row * from.stride, out = to.data + row * to.stride;
    const float* turns = rotary.as<float>() + (first + row) * rotary.stride(0);
    for_each_vector(from.width, [&](int64_t i, int count) KINEMA_INLINE {
      const Floats x = in.load(i, count), turn = load(turns + i, count);
      const Floats cosines = hn::DupEven(turn.raw), sines = hn::DupOdd(turn.raw);
      out.store(i, multiply_add(hn::Reverse2(FloatTag(), x.raw), sines * signs, x * cosines), count);
    });
  }
}

/// A number for each row of a tile.
struct alignas(64) PerRow {
  float at[kTile];

  explicit PerRow(float value) {
    for (int i = 0; i < kTile; i += kLanes) store(at + i, value);
  }
};

/// A tile's part of the masks. Only what a ScoreTile points to is written.
struct alignas(64) TileMasks {
  float added[kTileArea];
  uint32_t seen_by[kTile];
};

/// A finite number stays finite.
HWY_INLINE Floats in_base_two(Floats bias) {
  return select(abs(bias) < kInfinity, at_most(max(bias, -kLargestBias), kLargestBias) * kLog2E, bias);
}

/// The scores of some keys against some queries, on their way to probabilities.
struct ScoreTile {
  const AttentionProblem& problem;
  const Sequence& sequence;
  int64_t first_query, first_key;
  int queries = rows_in_tile(problem.q.size(3), first_query), keys = rows_in_tile(problem.k.size(3), first_key);
  int key_rows = static_cast<int>(round_up(keys, kRowGroup));  ///< the extra ones are hidden
  const uint32_t* seen_by = nullptr;  ///< bit i of seen_by[j] is set if query i sees key j; null if all see all
  const float* added = nullptr;       ///< an f32 bias, as [key][query]

  /// Sets `seen_by` and `added`, unless the bias hides the whole tile. Says whether it did.
  HWY_INLINE bool read_masks(TileMasks& masks) {
    const View& bias = problem.mask.bias;
    const bool is_bool = bias && bias.dtype == DType::boolean;
    if (bias && !(is_bool ? read_allowed(masks.seen_by) : read_added(masks.added))) return false;
    if (bias && !is_bool) added = masks.added;
    seen_by = visibility(masks.seen_by, is_bool);
    return true;
  }

  /// Scales the products, and sets the hidden ones to minus infinity. Returns the largest for queries from `i`.
  HWY_INLINE Floats scale_and_mask(float* scores, int i) const {
    const uint32_t* const bits = seen_by;
    const float* const bias = added;
    const auto lane_bits = hn::Shl(hn::Set(WordTag(), 1U << i), hn::Iota(WordTag(), 0));
    const Floats scale = problem.scale * kLog2E;
    Floats top = -kInfinity;
    for (int j = 0, rows = key_rows; j < rows; ++j) {
      Floats score = load(scores + j * kTile + i) * scale;
      if (bias != nullptr) score += in_base_two(load(bias + j * kTile + i));
      if (bits != nullptr) {
        score =
            select(hn::RebindMask(FloatTag(), hn::TestBit(hn::Set(WordTag(), bits[j]), lane_bits)), score, -kInfinity);
      }
      store(scores + j * kTile + i, score);
      top = max(top, score);
    }
    return top;
  }

  /// The tile's first row of the bias. Asks for the rows of a later tile, which the hardware cannot foresee.
  template <class T>
  const T* bias_rows() const {
    const View& bias = problem.mask.bias;
    const T* first = bias.as<T>() + sequence.offset(bias, first_query) + first_key;
    constexpr int kLine = 64 / sizeof(T), kAhead = 2 * kTile;
    for (int i = 0; i < queries && first_key + kAhead + kTile <= bias.size(4); ++i) {
      for (int j = 0; j < kTile; j += kLine) __builtin_prefetch(first + i * bias.stride(3) + kAhead + j, 0, 2);
    }
    return first;
  }

  /// Fills in `bits` as a bool bias has them, and says whether any is set.
  bool read_allowed(uint32_t* bits) const {
    const WordTag words;
    const uint8_t* rows = bias_rows<uint8_t>();
    const int64_t stride = problem.mask.bias.stride(3);
    const auto past_the_end = hn::Set(words, queries < kTile ? ~0U << queries : 0);
    bool any = false;
    for_each_vector(keys, [&](int64_t j, int count) KINEMA_INLINE {
      auto seen = hn::Zero(words);
      for (int i = queries - 1; i >= 0; --i) {
        const auto bytes = load_lanes(hn::Rebind<uint8_t, FloatTag>(), rows + i * stride + j, count);
        seen = hn::Or(hn::ShiftLeft<1>(seen), hn::Min(hn::PromoteTo(words, bytes), hn::Set(words, 1)));
      }
      any = any || !hn::AllTrue(words, hn::Eq(seen, hn::Zero(words)));
      hn::Store(hn::Or(seen, past_the_end), words, bits + j);
    });
    return any;
  }

  /// Transposes an f32 bias, unless all of it is minus infinity. Says whether it did.
  bool read_added(float* to) const {
    const TileSource rows{bias_rows<float>(), problem.mask.bias.stride(3), queries, keys};
    bool is_hidden = true;
    for (int i = 0; i < queries && is_hidden; ++i) {
      for_each_vector(keys, [&](int64_t j, int count) KINEMA_INLINE {
        is_hidden &=
            std::cmp_equal(hn::CountTrue(FloatTag(), rows.data.load(i * rows.stride + j, count) == -kInfinity), count);
      });
    }
    if (!is_hidden) Tiles<false>::pack_transposed(to, rows);
    return !is_hidden;
  }

  /// Fills in `bits`, or narrows them if they have been started, and returns them; or returns null if all see all.
  const uint32_t* visibility(uint32_t* bits, bool is_started) const {
    const AttentionMask& mask = problem.mask;
    const bool diagonal = mask.causal && first_key == first_query, split = splits_tiles(mask.sparsity);
    if (!is_started && !diagonal && !split && !mask.key_valid && keys == key_rows) return nullptr;
    std::fill(bits + keys, bits + key_rows, 0);
    for (int j = 0; j < keys; ++j) {
      bits[j] = (is_started ? bits[j] : ~0U) & (diagonal ? ~0U << j : ~0U);
      if (mask.key_valid && !mask.key_valid.as<bool>()[sequence.outer * problem.k.size(3) + first_key + j]) bits[j] = 0;
    }
    for (int j = 0, columns = 0; split && j < keys; j += columns) {  // a pair of blocks at a time
      const auto rest_of_block = [&](int64_t first, int count) {
        return static_cast<int>(std::min<int64_t>(count, mask.sparsity.block - first % mask.sparsity.block));
      };
      uint32_t hidden = 0;
      for (int i = 0, rows = 0; i < queries; i += rows) {
        rows = rest_of_block(first_query + i, queries - i);
        if (!allows(mask.sparsity, first_query + i, first_key + j)) hidden |= ~0U >> (32 - rows) << i;
      }
      columns = rest_of_block(first_key + j, keys - j);
      for (int column = j; column < j + columns; ++column) bits[column] &= ~hidden;
    }
    return std::all_of(bits, bits + key_rows, [](uint32_t seen) { return seen == ~0U; }) ? nullptr : bits;
  }

  /// Fills in what dropout multiplies each probability by, and returns it; or returns null without dropout.
  const float* dropout(const DropoutSource& source, float* factors) const {
    if (!problem.dropout.active()) return nullptr;
    const int64_t row_length = round_up(problem.k.size(3), 8);
    const int64_t first = (sequence.number * problem.q.size(3) + first_query) * row_length + first_key;
    for (int i = 0; i < queries; i += kLanes) {
      for (int j = 0; j < keys; j += 8) {
        source.draw_columns(factors + j * kTile + i, kTile, first + i * row_length + j, row_length);
      }
    }
    return factors;
  }
};

/// Writes rows j and j + 1 of a tile, for queries from `i`, as a left operand that is summed over the keys.
template <bool kPairs>
HWY_INLINE void store_by_keys(float* tile, int j, int i, Floats first, Floats second) {
  if constexpr (kPairs) return store(tile + j / 2 * kTile + i, pair_of(first, second));
  store(tile + j * kTile + i, first);
  store(tile + (j + 1) * kTile + i, second);
}

/// Turns a tile of f32, in place, into a left operand that is summed over the queries.
template <bool kPairs>
void pack_by_queries([[maybe_unused]] float* tile, [[maybe_unused]] const ScoreTile& shape) {
  if constexpr (kPairs) {
    static_assert(kTile == 2 * kLanes || !kPairs);
    for (float *row = tile, *end = tile + shape.key_rows * kTile; row < end; row += kTile) {
      const Floats first = load(row), second = shape.queries > kLanes ? load(row + kLanes) : 0.0F;
      store(row, pair_of(even_lanes(first, second), odd_lanes(first, second)));
    }
  }
}

/// What both directions know about a call.
template <bool kPairs>
struct Pass {
  using T = Tiles<kPairs>;

  const Context& context;
  const AttentionProblem& problem;
  const Schedule schedule{problem};
  const DropoutSource dropout{problem.dropout};
  const int64_t queries = problem.q.size(3), keys = problem.k.size(3), key_tiles = ceil_div(keys, kTile);
  const int width = static_cast<int>(problem.q.size(4)), value_width = static_cast<int>(problem.v.size(4));
  const WorkerScratch<bool> met{context, schedule.places(), key_tiles};  ///< the key tiles that each task has met

  /// For Tiles::pack_rows or pack_transposed, for pack_across (whose rows are words), and for f32 sums.
  Buffer along(int64_t rows, int size) const { return {context, schedule, rows, T::row_words(size)}; }
  Buffer across(int64_t rows, int size) const { return sums(ceil_div(rows, T::kPerWord), size); }
  Buffer sums(int64_t rows, int size) const { return {context, schedule, rows, round_up(size, kLanes)}; }

  const Buffer turned = sums(problem.rotary ? kTile : 1, width);

  /// A tile of q or k as the products take it. With a rotary table that is a turned copy, good until the next call.
  TileSource operand(const View& view, const Sequence& sequence, int64_t first, int64_t place) const {
    const TileSource tile = tile_of(view, sequence, first);
    if (!problem.rotary) return tile;
    const TileSource copy{Span(turned.at(place), view.dtype), turned.stride(), tile.rows, width};
    turn_tile(copy, tile, problem.rotary, first, 1);
    return copy;
  }

  /// Calls `query_tile(sequence, first query, place, lookahead)` along each task, and then `finish(sequence, place)`.
  /// The first touches the views `by_query` besides k and v, and the second those `by_key`.
  template <class QueryTile, class Finish>
  void run(Views by_query, Views by_key, const QueryTile& query_tile, const Finish& finish) const {
    parallel_tasks(schedule.tasks(), schedule.workers, [&](int64_t task, int worker) HWY_ATTR {
      const Sequence sequence(problem.q, task / schedule.splits);
      const int64_t place = schedule.place(task, worker), step = schedule.splits * kTile;
      std::fill_n(met[place], key_tiles, false);
      for (int64_t first = task % schedule.splits * kTile; first < queries; first += step) {
        Lookahead ahead;
        if (first + step < queries) {
          foresee(ahead, by_query, sequence, first + step);
          if (problem.mask.causal) foresee(ahead, {&problem.k, &problem.v}, sequence, first + step);
        } else if (sequence.number + 1 < schedule.sequences) {
          const Sequence next(problem.q, sequence.number + 1);
          for (Views views : {by_query, Views{&problem.k, &problem.v}, by_key}) foresee(ahead, views, next, 0);
        }
        query_tile(sequence, first, place, ahead);
        ahead.fetch_rest();
      }
      finish(sequence, place);
    });
  }

  /// Calls `body(tile, fresh)` for the tiles that these queries see; `fresh` if the task has not met their keys yet.
  template <class Body>
  HWY_INLINE void for_each_tile(const Sequence& sequence, int64_t first_query, int64_t place, const Body& body) const {
    const int64_t end = problem.mask.causal ? std::min(keys, first_query + kTile) : keys;
    for_each_key_tile(problem.mask.sparsity, first_query, end, [&](int64_t first_key) HWY_ATTR {
      ScoreTile tile{problem, sequence, first_query, first_key};
      TileMasks masks;
      if (tile.read_masks(masks)) body(tile, !std::exchange(met[place][first_key / kTile], true));
    });
  }
};

template <bool kPairs>
class Forward {
 public:
  Forward(const Context& context, const AttentionForward& call) : call_(call), pass_{context, call.problem} {}

  void run() const {
    pass_.run(
        {&call_.problem.q, &call_.out}, {}, [&](auto&... arguments) { query_tile(arguments...); },
        [](const Sequence&, int64_t) {});
  }

 private:
  using T = Tiles<kPairs>;

  void query_tile(const Sequence& sequence, int64_t first_query, int64_t place, Lookahead& ahead) const {
    const AttentionProblem& problem = call_.problem;
    T::pack_transposed(q_.at(place), pass_.operand(problem.q, sequence, first_query, place));
    PerRow top(std::numeric_limits<float>::lowest()), sum(0), fade(0);
    bool started = false;

    pass_.for_each_tile(sequence, first_query, place, [&](const ScoreTile& tile, bool fresh) HWY_ATTR {
      float *k = k_.at(place, tile.first_key), *v = v_.at(place, tile.first_key / T::kPerWord);
      if (fresh) {
        T::pack_rows(k, pass_.operand(problem.k, sequence, tile.first_key, place));
        T::pack_across(v, tile_of(problem.v, sequence, tile.first_key));
      }
      alignas(64) float scores[kTileArea], factors[kTileArea];
      T::multiply({scores, {k, k_.stride(), 1}, q_.at(place), kTile, T::words(pass_.width)}, tile.keys, tile.queries,
                  ahead);
      const float* dropped = tile.dropout(pass_.dropout, factors);

      for (int i = 0; i < tile.queries; i += kLanes) {
        const Floats old_top = load(top.at + i), new_top = max(old_top, tile.scale_and_mask(scores, i));
        Floats added = 0.0F;
        for (int j = 0, rows = tile.key_rows; j < rows; j += 2) {
          Floats first = exp2<kPairs>(load(scores + j * kTile + i) - new_top);
          Floats second = exp2<kPairs>(load(scores + (j + 1) * kTile + i) - new_top);
          added += first + second;
          if (dropped != nullptr) {
            first = first * load(dropped + j * kTile + i);
            second = second * load(dropped + (j + 1) * kTile + i);
          }
          store_by_keys<kPairs>(scores, j, i, first, second);
        }
        store(top.at + i, new_top);
        store(fade.at + i, exp2<false>(old_top - new_top));
        store(sum.at + i, multiply_add(load(sum.at + i), load(fade.at + i), added));
      }
      T::multiply(
          {out_.at(place), {scores, 1, kTile}, v, v_.stride(), T::words(tile.keys), started ? fade.at : nullptr},
          tile.queries, pass_.value_width, ahead);
      started = true;
    });

    if (!started) std::fill_n(out_.at(place), kTile * out_.stride(), 0.0F);
    const TileSource out = tile_of(call_.out, sequence, first_query);
    const int64_t first = sequence.number * pass_.queries + first_query;
    for_each_vector(out.rows, [&](int64_t i, int count) KINEMA_INLINE {
      // A query that sees nothing gets an infinite normaliser, which makes its probabilities 0 in backward too.
      const Floats total = load(sum.at + i);
      if (call_.log_sum) {
        const Floats largest = load(top.at + i), log_sum = largest + log(total) * kLog2E;
        store(call_.log_sum.as<float>() + first + i, select(total == 0.0F, kInfinity, log_sum), count);
        if (call_.correction)
          store(call_.correction.as<float>() + first + i,
                select(total == 0.0F, 1.0F, exp2</*kRough=*/false>(log_sum - largest) / total), count);
      }
      store(sum.at + i, select(total == 0.0F, 0.0F, Floats(1.0F) / total));
    });
    write_tile(out, out_.at(place), sum.at);
  }

  const AttentionForward& call_;
  const Pass<kPairs> pass_;
  const Buffer q_ = pass_.along(kTile, pass_.width), k_ = pass_.along(pass_.keys, pass_.width);
  const Buffer v_ = pass_.across(pass_.keys, pass_.value_width), out_ = pass_.sums(kTile, pass_.value_width);
};

template <bool kPairs>
class Backward {
 public:
  Backward(const Context& context, const AttentionBackward& call) : call_(call), pass_{context, call.problem} {}

  void run() const {
    const Schedule& schedule = pass_.schedule;
    pass_.run(
        {&call_.problem.q, &call_.dout, &call_.out, &call_.dq}, {&call_.dk, &call_.dv},
        [&](auto&... arguments) { query_tile(arguments...); },
        [&](const Sequence& sequence, int64_t place) {
          for (int64_t tile = 0; schedule.splits == 1 && tile < pass_.key_tiles; ++tile)
            write_keys(sequence, tile, place);
        });
    if (schedule.splits == 1) return;
    parallel_tasks(schedule.sequences * pass_.key_tiles, schedule.workers, [&](int64_t task, int) {
      const Sequence sequence(call_.problem.q, task / pass_.key_tiles);
      write_keys(sequence, task % pass_.key_tiles, sequence.number * schedule.splits);
    });
  }

 private:
  using T = Tiles<kPairs>;

  /// dout . out for each query: the mean, under the probabilities, of their gradients.
  PerRow mean_gradients(const Sequence& sequence, int64_t first_query) const {
    const TileSource dout = tile_of(call_.dout, sequence, first_query), out = tile_of(call_.out, sequence, first_query);
    PerRow means(0);
    for (int row = 0; row < out.rows; ++row) {
      Floats dot = 0.0F;
      for_each_vector(out.width, [&](int64_t i, int count) KINEMA_INLINE {
        dot =
            multiply_add(dout.data.load(row * dout.stride + i, count), out.data.load(row * out.stride + i, count), dot);
      });
      means.at[row] = sum_of_lanes(dot);
    }
    return means;
  }

  void query_tile(const Sequence& sequence, int64_t first_query, int64_t place, Lookahead& ahead) const {
    const AttentionProblem& problem = call_.problem;
    const int width = pass_.width, value_width = pass_.value_width;
    const TileSource q = pass_.operand(problem.q, sequence, first_query, place);
    const TileSource dout = tile_of(call_.dout, sequence, first_query);
    T::pack_across(q_across_.at(place), q);
    T::pack_transposed(q_.at(place), q);
    T::pack_across(dout_across_.at(place), dout);
    T::pack_transposed(dout_.at(place), dout);
    const PerRow mean = mean_gradients(sequence, first_query);
    PerRow log_sum(kInfinity);
    std::copy_n(call_.log_sum.as<float>() + sequence.number * pass_.queries + first_query, q.rows, log_sum.at);
    float* const dbias =
        call_.dbias ? call_.dbias.as<float>() + (sequence.number * pass_.queries + first_query) * pass_.keys : nullptr;
    if (dbias != nullptr) std::fill_n(dbias, q.rows * pass_.keys, 0.0F);  // for the tiles that are passed over
    bool started = false;

    pass_.for_each_tile(sequence, first_query, place, [&](const ScoreTile& tile, bool fresh) HWY_ATTR {
      float *k = k_.at(place, tile.first_key), *v = v_.at(place, tile.first_key);
      float* k_across = k_across_.at(place, tile.first_key / T::kPerWord);
      if (fresh) {
        const TileSource keys = pass_.operand(problem.k, sequence, tile.first_key, place);
        T::pack_rows(k, keys);
        T::pack_rows(v, tile_of(problem.v, sequence, tile.first_key));
        if (kPairs) T::pack_across(k_across, keys);
      }
      alignas(64) float p[kTileArea], ds[kTileArea], factors[kTileArea];
      float* ds_by_keys = kPairs ? factors : ds;  // each pair of rows lands on factors that have been used
      T::multiply({p, {k, k_.stride(), 1}, q_.at(place), kTile, T::words(width)}, tile.keys, tile.queries, ahead);
      T::multiply({ds, {v, v_.stride(), 1}, dout_.at(place), kTile, T::words(value_width)}, tile.keys, tile.queries,
                  ahead);
      const float* dropped = tile.dropout(pass_.dropout, factors);

      for (int i = 0; i < tile.queries; i += kLanes) {
        tile.scale_and_mask(p, i);
        const Floats normaliser = load(log_sum.at + i), centre = load(mean.at + i);
        const auto differentiate = [&](int at) KINEMA_INLINE {
          const Floats probability = exp2<kPairs>(load(p + at) - normaliser);
          const Floats factor = dropped != nullptr ? load(dropped + at) : 1.0F;
          const Floats gradient = probability * (load(ds + at) * factor - centre);
          store(p + at, probability * factor);
          store(ds + at, gradient);
          return gradient;
        };
        for (int j = 0, rows = tile.key_rows; j < rows; j += 2) {
          const Floats first = differentiate(j * kTile + i), second = differentiate((j + 1) * kTile + i);
          if (kPairs) store_by_keys<kPairs>(ds_by_keys, j, i, first, second);
        }
      }
      if (dbias != nullptr) write_transposed(dbias + tile.first_key, pass_.keys, {ds, kTile, tile.keys, tile.queries});
      pack_by_queries<kPairs>(p, tile);
      pack_by_queries<kPairs>(ds, tile);

      const float* keep = fresh ? nullptr : ones_.at;
      const int depth = T::words(tile.queries);
      T::multiply({dv_.at(place, tile.first_key), {p, kTile, 1}, dout_across_.at(place), dv_.stride(), depth, keep},
                  tile.keys, value_width, ahead);
      T::multiply({dk_.at(place, tile.first_key), {ds, kTile, 1}, q_across_.at(place), dk_.stride(), depth, keep},
                  tile.keys, width, ahead);
      T::multiply({dq_.at(place),
                   {ds_by_keys, 1, kTile},
                   k_across,
                   dq_.stride(),
                   T::words(tile.keys),
                   started ? ones_.at : nullptr},
                  tile.queries, width, ahead);
      started = true;
    });

    if (!started) std::fill_n(dq_.at(place), kTile * dq_.stride(), 0.0F);
    write_gradient(call_.dq, sequence, first_query, dq_.at(place));
  }

  /// Writes a tile of dq or dk from its sums, which are gradients at the turned rows.
  void write_gradient(const View& view, const Sequence& sequence, int64_t first, const float* sums) const {
    const TileSource to = tile_of(view, sequence, first), from{sums, dq_.stride(), to.rows, to.width};
    if (call_.problem.rotary) turn_tile(from, from, call_.problem.rotary, first, -1);
    write_tile(to, sums, scales_.at);
  }

  /// Adds up the sequence's splits, which lie from `place` on, and writes one tile of dk and dv.
  void write_keys(const Sequence& sequence, int64_t tile, int64_t place) const {
    const int64_t first = tile * kTile;
    for (const Buffer* sums : {&dk_, &dv_}) {
      float* total = sums->at(place, first);
      const int64_t size = rows_in_tile(pass_.keys, first) * sums->stride();
      if (!pass_.met[place][tile]) std::fill_n(total, size, 0.0F);
      for (int64_t other = place + 1; other < place + pass_.schedule.splits; ++other) {
        if (!pass_.met[other][tile]) continue;
        for (int64_t i = 0; i < size; i += kLanes) store(total + i, load(total + i) + load(sums->at(other, first) + i));
      }
    }
    write_gradient(call_.dk, sequence, first, dk_.at(place, first));
    write_tile(tile_of(call_.dv, sequence, first), dv_.at(place, first), ones_.at);
  }

  const AttentionBackward& call_;
  const Pass<kPairs> pass_;
  const PerRow ones_{1}, scales_{call_.problem.scale};
  const Buffer q_ = pass_.along(kTile, pass_.width), dout_ = pass_.along(kTile, pass_.value_width);
  const Buffer q_across_ = pass_.across(kTile, pass_.width), dout_across_ = pass_.across(kTile, pass_.value_width);
  const Buffer k_ = pass_.along(pass_.keys, pass_.width), v_ = pass_.along(pass_.keys, pass_.value_width);
  const Buffer k_across_ = kPairs ? pass_.across(pass_.keys, pass_.width) : k_;
  const Buffer dq_ = pass_.sums(kTile, pass_.width);
  const Buffer dk_ = pass_.sums(pass_.keys, pass_.width), dv_ = pass_.sums(pass_.keys, pass_.value_width);
};

void attention_forward(const Context& context, const AttentionForward& call) {
  with_packing(call.out.dtype, [&](auto pairs) { Forward<decltype(pairs)::value>(context, call).run(); });
}

void attention_backward(const Context& context, const AttentionBackward& call) {
  with_packing(call.out.dtype, [&](auto pairs) { Backward<decltype(pairs)::value>(context, call).run(); });
}

}  // namespace

void add_attention_kernels(KernelTable& table) {
  table.add(attention_forward);
  table.add(attention_backward);
}

}  // namespace kinema::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
KINEMA_CPU_FAMILY(attention)
#endif
