// Layer norm. A team takes a row, and each member holds one pack of it in registers, so the row is read once. The
// columns of a row that is wider than a block's packs, the overflow, are read again from the cache in each pass.
#include "kernels/common/warp.cuh"
#include "kernels/jit/cuda_calls.h"
#include "kernels/norm/chained.h"
#include "kernels/norm/cuda.cuh"
#include "kernels/pointwise/cuda.h"

namespace kinema::kernels::cuda {
namespace {

/// What the two directions share.
struct Norm {
  Teams teams;
  int64_t groups, rows;
  int width;
  float *mean, *rstd;
  const float *gain, *bias;
  NormEpsilon epsilon;
  Dropout dropout;
  bool rectify, centres;

  template <class Call>
  Norm(const Call& call, const Dims& shape)
      : teams(ceil_div(shape[2], kPack)),
        groups(shape[0]),
        rows(shape[1]),
        width(static_cast<int>(shape[2])),
        mean(static_cast<float*>(call.mean.data)),
        rstd(static_cast<float*>(call.rstd.data)),
        gain(static_cast<float*>(call.gain.data)),
        bias(static_cast<float*>(call.bias.data)),
        epsilon(call.epsilon),
        dropout(call.dropout),
        rectify(call.activation == Activation::relu),
        centres(call.centres) {
    require(shape[2] <= 1 << 30, "layer_norm takes rows of at most 2^30 elements on a GPU, got ", shape[2]);
  }

  KINEMA_DEVICE int held_column() const { return teams.member() * kPack; }

  /// Calls `body(column, count)` for this thread's packs of the overflow. A row with any has a block to itself.
  template <class Body>
  KINEMA_DEVICE void for_each_overflow(Body body) const {
#pragma unroll 1
    for (int column = held_column() + kBlock * kPack; column < width; column += kBlock * kPack) {
      body(column, pack_count(width - column));
    }
  }

  /// One formula for both directions, so that backward sees the signs that forward saw.
  KINEMA_DEVICE Pack affine(const Pack& centred, float factor, const Pack& gains, int64_t parameter, int count) const {
    return multiply_add(centred * factor, gains, Span(bias).load(parameter, count));
  }
};

/// Without a residual, `sum` is `x`.
__global__ void __launch_bounds__(kBlock)
    layer_norm_kernel(Span y, Span sum, Span x, Span residual, Span skip, Norm norm, Divisor<int64_t> rows) {
  const int64_t row = norm.teams.index(), origin = row * norm.width, group = rows.divide(row).quotient;
  const int held_count = group < norm.groups ? pack_count(norm.width - norm.held_column()) : 0;
  const auto width = static_cast<float>(norm.width);

  const auto take = [&](int column, int count) {
    const Fetched input = x.fetch(origin + column, count), base = residual.fetch(origin + column, count);
    if (!residual) return input.values();
    const Pack s = sum.rounded(base.values() + dropped(norm.dropout, origin + column, input.values()));
    sum.store(origin + column, s, count);
    return s;
  };
  const Pack held = take(norm.held_column(), held_count);
  float total = sum_of(held);
  norm.for_each_overflow([&](int column, int count) { total += sum_of(take(column, count)); });
  const float estimate = norm.centres ? norm.teams.reduce(total) / width : 0;

  const auto for_each_pack = [&](auto body) {
    body(held, norm.held_column(), held_count);
    norm.for_each_overflow([&](int column, int count) { body(sum.load(origin + column, count), column, count); });
  };
  // The second pass also corrects the mean, which makes it exact for a constant row.
  float2 moments{};
  for_each_pack([&](const Pack& s, int, int count) {
    const Pack distance = first(count, s - estimate);
    moments = {moments.x + sum_of(distance), moments.y + sum_of(distance * distance)};
  });
  moments = norm.teams.reduce(moments);
  if (held_count == 0) return;
  const float shift = norm.centres ? moments.x / width : 0, mean = estimate + shift,
              variance = moments.y / width - shift * shift;
  const float rstd = norm.epsilon.inverse_deviation(variance < 0 ? 0 : variance);
  if (norm.teams.member() == 0) norm.mean[row] = mean, norm.rstd[row] = rstd;

  for_each_pack([&](const Pack& s, int column, int count) {
    const int64_t parameter = group * norm.width + column;
    const Pack gain = Span(norm.gain).load(parameter, count);
    const Pack value = norm.affine(s - mean, rstd + norm.epsilon.outside, gain, parameter, count);
    y.store(origin + column, (norm.rectify ? relu(value) : value) + skip.load(origin + column, count), count);
  });
}

void layer_norm_forward(const Context& context, const LayerNormForward& call) {
  if (jit::run(context, call)) return;
  const Norm norm(call, call.x.sizes);
  launch(context, layer_norm_kernel, norm.teams.grid(norm.groups * norm.rows), call.y,
         call.residual ? call.sum : call.x, call.x, call.residual, call.skip, norm, norm.rows);
}

struct Gradients {
  Span ds, dx, dy, s, addend;
};

/// A block takes `piece_rows` rows of one group, and leaves their share of dgain and dbias in `pieces`.
__global__ void __launch_bounds__(kBlock, 2)
    layer_norm_backward_kernel(Gradients views, PieceSums pieces, int64_t piece_rows, Norm norm) {
  const int64_t group = blockIdx.x / pieces.columns.rows(), piece = blockIdx.x % pieces.columns.rows();
  const int64_t begin = group * norm.rows + piece * piece_rows, end = min(begin + piece_rows, (group + 1) * norm.rows);
  const int64_t slots = int64_t{blockIdx.x} * norm.width;
  const int held_column = norm.held_column(), held_columns = pack_count(norm.width - held_column);
  const float share = 1 / static_cast<float>(norm.width);

  PackPair held_sums;
  norm.for_each_overflow([&](int column, int count) { pieces.store(slots + column, {}, count); });
  for (int64_t top = begin; top < end; top += norm.teams.per_block()) {
    const int64_t row = top + norm.teams.index_in_block(), origin = row * norm.width;
    const int held_count = row < end ? held_columns : 0;
    const float mean = row < end ? norm.mean[row] : 0, rstd = row < end ? norm.rstd[row] : 0;
    const float factor = rstd + norm.epsilon.outside;

    struct Terms {
      Pack centred, upstream, g;
    };
    const auto take = [&](int column, int count) {
      const int64_t parameter = group * norm.width + column;
      const Fetched s = views.s.fetch(origin + column, count), dy = views.dy.fetch(origin + column, count);
      const Pack gain = Span(norm.gain).load(parameter, count), centred = s.values() - mean;
      Pack upstream = dy.values();
      if (norm.rectify) upstream = relu_backward(upstream, norm.affine(centred, factor, gain, parameter, count));
      return Terms{centred, upstream, upstream * gain};
    };
    float2 moments{};
    const auto add = [&](const Terms& terms, const PackPair& sums) {
      moments = {moments.x + sum_of(terms.g), moments.y + sum_of(terms.g * terms.centred)};
      return PackPair{multiply_add(terms.upstream, terms.centred * factor, sums.first), sums.second + terms.upstream};
    };
    const Fetched held_addend = views.addend.fetch(origin + held_column, held_count);
    const Terms held = take(held_column, held_count);
    held_sums = add(held, held_sums);
    norm.for_each_overflow([&](int column, int count) {
      pieces.store(slots + column, add(take(column, count), pieces.load(slots + column, count)), count);
    });
    moments = norm.teams.reduce(moments);

    const float mean_g = norm.centres ? moments.x * share : 0, slope = moments.y * share * rstd * rstd * rstd;
    const auto give = [&](const Terms& terms, const Fetched& addend, int column, int count) {
      const Pack ds = (terms.g - mean_g) * factor - terms.centred * slope + addend.values();
      views.ds.store(origin + column, ds, count);
      if (views.dx) views.dx.store(origin + column, dropped(norm.dropout, origin + column, ds), count);
    };
    give(held, held_addend, held_column, held_count);
    norm.for_each_overflow([&](int column, int count) {
      give(take(column, count), views.addend.fetch(origin + column, count), column, count);
    });
  }
  held_sums = {sum_down_block(held_sums.first, norm.teams.size()), sum_down_block(held_sums.second, norm.teams.size())};
  if (norm.teams.index_in_block() == 0) pieces.store(slots + held_column, held_sums, held_columns);
}

void layer_norm_backward(const Context& context, const LayerNormBackward& call) {
  if (jit::run(context, call)) return;
  const Norm norm(call, call.s.sizes);
  const int64_t wanted = ceil_div(Columns::kFewRows, norm.groups);
  const int64_t piece_rows = round_up(ceil_div(norm.rows, wanted), 4 * norm.teams.per_block());
  const PieceSums pieces(context, norm.groups, ceil_div(norm.rows, piece_rows), norm.width);
  launch(context, layer_norm_backward_kernel, {norm.groups * pieces.columns.rows()},
         {call.ds, call.dx, call.dy, call.s, call.addend}, pieces, piece_rows, norm);
  write_totals(context, pieces, call.dgain, call.dbias);
}

void chain_then_norm(const Context& context, const ChainThenNorm& call) {
  if (jit::run(context, call)) return;
  run_chain(context, call.chain);
  layer_norm_forward(context, call.norm_alone());
}

void norm_backward_then_chain(const Context& context, const NormBackwardThenChain& call) {
  if (jit::run(context, call)) return;
  layer_norm_backward(context, call.norm);
  run_chain(context, call.chain_alone());
}

}  // namespace

void add_layer_norm(KernelTable& table) {
  table.add(layer_norm_forward);
  table.add(layer_norm_backward);
  table.add(chain_then_norm);
  table.add(norm_backward_then_chain);
}

}  // namespace kinema::kernels::cuda
