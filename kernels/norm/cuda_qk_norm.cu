// The norm and rotation of queries and keys. Memory-bound: a team takes a head, and each member one pack of it.
#include "kernels/common/columns.cuh"
#include "kernels/common/warp.cuh"
#include "kernels/norm/qk_norm.h"

namespace kinema::kernels::cuda {
namespace {

struct Tokens {
  Span values;
  int64_t token_stride, head_stride;

  Tokens(const View& view) : values(view), token_stride(view.stride(0)), head_stride(view.stride(1)) {}
};

/// One thread's pack of one head.
struct Place {
  int64_t token, head, in_table;
  int column, count;

  KINEMA_DEVICE int64_t in(const Tokens& x) const { return token * x.token_stride + head * x.head_stride + column; }
  KINEMA_DEVICE Fetched fetch(const Tokens& x) const { return x.values.fetch(in(x), count); }
  KINEMA_DEVICE void store(const Tokens& x, const Pack& pack) const { x.values.store(in(x), pack, count); }
};

struct Heads {
  Span gain, rotary;
  float epsilon;
  int64_t rows;
  int size;
  Divisor<int64_t> heads, positions;
  Teams teams;

  Heads(const View& x, const QkTransform& transform)
      : gain(transform.gain),
        rotary(transform.rotary),
        epsilon(transform.epsilon),
        rows(x.size(0) * x.size(1)),
        size(static_cast<int>(x.size(2))),
        heads(x.size(1)),
        positions(transform.rotary.size(0)),
        teams(ceil_div(x.size(2), kPack)) {}

  KINEMA_DEVICE int column() const { return teams.member() * kPack; }
  KINEMA_DEVICE Pack own_gain() const { return gain.load(column(), pack_count(size - column())); }

  KINEMA_DEVICE Place place(int64_t row) const {
    const int count = row < rows ? pack_count(size - column()) : 0;
    const int64_t head = heads.peel(row), token = row;
    return {token, head, positions.peel(row) * size + column(), column(), count};
  }
  KINEMA_DEVICE float mean(const Pack& x) const { return teams.reduce(sum_of(x)) / static_cast<float>(size); }
  KINEMA_DEVICE float inverse_rms(const Pack& x) const { return rsqrtf(mean(x * x) + epsilon); }
};

/// Turns neighbours by `turns`, in which cosines and sines alternate. A `direction` of -1 turns them back.
KINEMA_DEVICE Pack turned(const Pack& x, const Pack& turns, float direction) {
  return make_pack(
      [&](int i) { return x[i] * turns[i & ~1] + x[i ^ 1] * turns[i | 1] * (i % 2 == 0 ? -direction : direction); });
}

__global__ void __launch_bounds__(kBlock) qk_norm_kernel(Tokens y, Tokens x, Heads heads) {
  const Place place = heads.place(heads.teams.index());
  const Fetched fetched = place.fetch(x), turns = heads.rotary.fetch(place.in_table, place.count);
  const Pack value = fetched.values();
  place.store(y, turned(value * heads.inverse_rms(value) * heads.own_gain(), turns.values(), 1));
}

void qk_norm_forward(const Context& context, const QkNormForward& call) {
  const Heads heads(call.x, call.transform);
  launch(context, qk_norm_kernel, heads.teams.grid(heads.rows), call.y, call.x, heads);
}

constexpr int kRounds = 8;  // heads that a team takes in backward, so that the gain's partial sums are few

__global__ void __launch_bounds__(kBlock)
    qk_norm_backward_kernel(Tokens dx, Span dgain_parts, Tokens dy, Tokens x, Heads heads) {
  const Pack gain = heads.own_gain();
  Pack dgain = 0;
#pragma unroll 1
  for (int round = 0; round < kRounds; ++round) {
    const Place place =
        heads.place((int64_t{blockIdx.x} * kRounds + round) * heads.teams.per_block() + heads.teams.index_in_block());
    const Fetched input = place.fetch(x), upstream = place.fetch(dy);
    const Pack grad = turned(upstream.values(), heads.rotary.load(place.in_table, place.count), -1);
    const float factor = heads.inverse_rms(input.values());
    const Pack normed = first(place.count, input.values() * factor);
    dgain += grad * normed;
    place.store(dx, (grad * gain - normed * heads.mean(grad * gain * normed)) * factor);
  }
  dgain = sum_down_block(dgain, heads.teams.size());
  if (heads.teams.index_in_block() == 0)
    dgain_parts.store(int64_t{blockIdx.x} * heads.size + heads.column(), dgain,
                      pack_count(heads.size - heads.column()));
}

void qk_norm_backward(const Context& context, const QkNormBackward& call) {
  const Heads heads(call.x, call.transform);
  const Grid grid = heads.teams.grid(ceil_div(heads.rows, kRounds));
  float* parts = context.scratch<float>(grid.blocks * heads.size);
  launch(context, qk_norm_backward_kernel, grid, call.dx, parts, call.dy, call.x, heads);
  sum_parts(context, call.dgain, parts, 1, grid.blocks, false);
}

}  // namespace

void add_qk_norm(KernelTable& table) {
  table.add(qk_norm_forward);
  table.add(qk_norm_backward);
}

}  // namespace kinema::kernels::cuda
