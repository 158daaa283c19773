// A chain runs tile by tile, each step by its function's own loop, so what lies between the steps stays in the cache.
#include <algorithm>

#include "kernels/backend/cpu.h"
#include "kernels/common/parallel.h"
#include "kernels/pointwise/cpu_tiling.h"
#include "kernels/reduce/reduce.h"

namespace kinema::kernels::cpu {
namespace {

using Chain = PointwiseChain;

/// So many rows are summed in f32, and those sums then as any others are.
constexpr int64_t kPieceRows = 32;

template <class F>
TileFunction tile_function() {
  return vector_function(fn::Functions::index_of<F>());
}

bool is_comparison(int function) {
  using List = fn::Functions;
  return function == List::index_of<fn::Less>() || function == List::index_of<fn::LessEqual>() ||
         function == List::index_of<fn::Equal>();
}

/// One thread's.
class Interpreter {
 public:
  Interpreter(const Chain& chain, const Tiling& tiling) : chain_(chain), tiling_(tiling) {
    for (size_t i = 0; i < chain.steps.size(); ++i) {
      const int function = chain.steps[i].function;
      functions_[i] = function == Chain::Step::kDropout ? nullptr : vector_function(function);
    }
  }

  /// Adds the tile's rows to `sums[k]`, which starts at its first column.
  void run(const Tiling::Tile& tile, float* const* sums = nullptr) {
    const auto add_up = [&](int value) {  // at once, since a later step may write where the value lies
      for (size_t k = 0; k < chain_.sums.size(); ++k) {
        const Rows total{sums[k]}, operands[] = {total, total, values_[value]};
        if (chain_.sums[k].value == value) add_(operands, tile.rows, tile.columns);
      }
    };
    for (int i = 0; i < std::ssize(chain_.inputs); ++i) {
      values_[i] = tiling_.read(chain_.inputs[i], tile, buffers_[i]);
      add_up(i);
    }
    for (int i = 0; i < std::ssize(chain_.steps); ++i) {
      run_step(i, tile);
      add_up(Chain::kMostInputs + i);
    }
  }

 private:
  void run_step(int index, const Tiling::Tile& tile) {
    const Chain::Step& step = chain_.steps[index];
    Rows& result = values_[Chain::kMostInputs + index];
    result = step.out ? tiling_.in_place(step.out, tile) : Rows();
    const bool is_buffered = result.data == nullptr;
    if (is_buffered)
      result = {buffers_[Chain::kMostInputs + index].bytes, is_half(step.dtype) ? step.dtype : DType::f32,
                tile.columns};

    const auto [a, b, c] = step.arguments;
    const Rows operands[] = {result, values_[a], values_[b], values_[c]};
    if (functions_[index] != nullptr) {
      tiling_.apply(functions_[index], operands, tile);
    } else {
      drop_tile(step.dropout, tiling_.offset(numbering_, tile), operands, tile.rows, tile.columns);
    }
    if (step.dtype == DType::boolean && !is_comparison(step.function)) {
      auto* const floats = static_cast<float*>(result.data);
      std::transform(floats, floats + tile.rows * tile.columns, floats, [](float x) { return x != 0 ? 1.0F : 0.0F; });
    }
    if (is_buffered && step.out) tiling_.write(step.out, tile, widened(result, tile));
  }

  Rows widened(const Rows& rows, const Tiling::Tile& tile) {
    if (rows.dtype == DType::f32) return rows;
    const Rows operands[] = {{spare_.bytes, DType::f32, tile.columns}, rows};
    tiling_.apply(copy_, operands, tile);
    return operands[0];
  }

  const Chain& chain_;
  const Tiling& tiling_;
  const Dims numbering_ = contiguous_strides(chain_.sizes);
  const TileFunction add_ = tile_function<fn::Add>(), copy_ = tile_function<fn::Copy>();
  TileFunction functions_[Chain::kMostSteps];
  Rows values_[Chain::kMostValues];
  Tiling::Buffer<Tiling::kElements> buffers_[Chain::kMostValues], spare_;
};

/// Threads share pieces of each group's rows, which depend on the shape alone.
void run_with_sums(const Context& context, const Chain& chain, const Tiling& tiling, int64_t tile_work) {
  const int64_t groups = chain.sizes[0], width = chain.sizes[2];
  const int64_t down = tiling.counts()[1], across = tiling.counts()[2];
  const int64_t tall = ceil_div(kPieceRows, tiling.tile_rows()), pieces = ceil_div(down, tall);
  View parts[Chain::kMostSums];
  for (size_t k = 0; k < chain.sums.size(); ++k) parts[k] = context.scratch(DType::f32, {groups, pieces, width});

  parallel_for(groups * pieces, tall * across * tile_work, [&](int64_t begin, int64_t end) {
    Interpreter interpreter(chain, tiling);
    for (int64_t piece = begin; piece < end; ++piece) {
      for (size_t k = 0; k < chain.sums.size(); ++k) std::fill_n(parts[k].as<float>() + piece * width, width, 0.0F);
      const int64_t top = piece % pieces * tall, first = (piece / pieces * down + top) * across;
      tiling.for_each_tile(first, first + std::min(tall, down - top) * across, [&](const Tiling::Tile& tile) {
        const int64_t start = piece * width + tiling.offset({0, 0, 1}, tile);
        float* sums[Chain::kMostSums];
        for (size_t k = 0; k < chain.sums.size(); ++k) sums[k] = parts[k].as<float>() + start;
        interpreter.run(tile, sums);
      });
    }
  });
  for (size_t k = 0; k < chain.sums.size(); ++k)
    cpu_backend().kernels.run(context,
                              Reduce{Reduction::sum, chain.sums[k].out, parts[k], 1, chain.sums[k].accumulate});
}

}  // namespace

void run_chain(const Context& context, const PointwiseChain& chain) {
  const Tiling tiling(chain.sizes, DType::f32);
  const int64_t tile_work = tiling.tile_elements() * std::ssize(chain.inputs) +
                            tiling.tile_elements() * (std::ssize(chain.steps) + std::ssize(chain.sums));
  if (!chain.sums.empty()) return run_with_sums(context, chain, tiling, tile_work);
  parallel_for(tiling.counts().product(), tile_work, [&](int64_t begin, int64_t end) {
    Interpreter interpreter(chain, tiling);
    tiling.for_each_tile(begin, end, [&](const Tiling::Tile& tile) { interpreter.run(tile); });
  });
}

}  // namespace kinema::kernels::cpu
