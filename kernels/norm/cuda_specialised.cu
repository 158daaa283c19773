#include "kernels/jit/cuda_calls.h"
#include "kernels/jit/cuda_chains.h"
#include "kernels/norm/chained.h"
#include "kernels/norm/cuda.cuh"
#include "kernels/norm/group_norm.h"
#include "kernels/norm/specialised_chained.cuh"
#include "kernels/norm/specialised_columns.cuh"
#include "kernels/pointwise/cuda_specialised.h"

namespace kinema::kernels::cuda::jit {
namespace {

constexpr std::string_view kRows = "kernels/norm/specialised_rows.cuh";
constexpr std::string_view kChained = "kernels/norm/specialised_chained.cuh";
constexpr std::string_view kColumns = "kernels/norm/specialised_columns.cuh";

/// For each element, of those views that are present.
template <class... Views>
int64_t bytes_of(const Views&... views) {
  return ((views ? size_of(views.dtype) : 0) + ...);
}

/// The smallest team, a power of two from 8, with at least so many members.
int team_for(int64_t members) { return std::bit_ceil<unsigned>(std::max<int64_t>(members, 8)); }

template <class Call>
bool suits_teams(const Call& call, const Dims& shape) {
  return suits_rows(shape) && suits_flat(shape.product()) && shape[2] <= kBackwardThreads * kPack &&
         suits_packs(call.dropout) && have_packs(call.gain, call.bias);
}

template <class Call>
RowNorm row_norm_of(const Call& call, const Dims& shape) {
  const auto floats = [](const View& view) { return view.as<float>(); };
  return {floats(call.mean), floats(call.rstd),   floats(call.gain),    floats(call.bias),
          call.dropout,      call.epsilon.inside, call.epsilon.outside, static_cast<unsigned>(shape[1])};
}

/// What runs before or after a norm in its kernel, and the bytes that it fetches for each element.
struct Companion : Chain {
  int64_t bytes = 0;
  int sums = 0;
};

/// A thread has at most four packs of 16 bits, or two of anything more. A block has 128 threads, or one team.
bool run_forward(const Context& context, const LayerNormForward& call, const Companion& before) {
  const View x = before.bytes > 0 ? View() : call.x;
  const Dims& shape = call.x.sizes;
  if (!suits_teams(call, shape) || !have_packs(call.y, call.sum, call.x, call.residual, call.skip) ||
      !is_wanted(context, call.bytes())) {
    return false;
  }
  const int packs = bytes_of(x, call.residual, call.skip) + before.bytes == 2 ? 4 : 2;
  const int size = team_for(ceil_div(shape[2], packs * kPack)), count = std::max(128 / size, 1);
  const std::string kernel = instance("row_norm_kernel", instance("Team", shape[2], size, count), type_of(call.dropout),
                                      call.activation == Activation::relu, call.centres, type_of(call.y),
                                      type_of(call.residual ? call.sum : call.x), type_of(x), type_of(call.residual),
                                      type_of(call.skip), before.type.name);
  const RowNormForward forward{row_norm_of(call, shape), call.y.data,   call.sum.data, call.x.data,
                               call.residual.data,       call.skip.data};
  launch(context, {before.type.header, kernel}, dim3(ceil_div(shape[1], count), 1, shape[0]), size * count,
         {&forward, before.call});
  return true;
}

/// Blocks are few and large, so that they leave few sums. A thread has up to 128 bytes in flight, or 96 where more
/// would spill.
bool run_backward(const Context& context, const LayerNormBackward& call, const Companion& after) {
  const Dims& shape = call.s.sizes;
  if (!suits_teams(call, shape) || !have_packs(call.ds, call.dx, call.dy, call.s, call.addend) ||
      !is_wanted(context, call.bytes())) {
    return false;
  }
  const int64_t width = shape[2], packs = width / kPack;
  const bool rectifies = call.activation == Activation::relu;
  const int size = packs <= kWarp ? team_for(packs) : static_cast<int>(round_up(packs, kWarp));
  const int count = (size <= 64 ? kBackwardThreads / 2 : kBackwardThreads) / size;
  const int64_t room = width <= 1024 && after.sums == GainAndBias::kSums ? 16 : 12;
  const int64_t ahead = std::clamp<int64_t>(room / (bytes_of(call.dy, call.s, call.addend) + after.bytes), 1,
                                            size <= 64 && !rectifies ? 4 : 3);
  const int64_t resident = gpu_of(context).multiprocessors * (kBackwardThreads / (size * count));
  const dim3 grid(1, count_pieces(ceil_div(shape[1], ahead * count), resident / shape[0]), shape[0]);

  const std::string kernel =
      instance("row_norm_backward_kernel", instance("Team", width, size, count), type_of(call.dropout), rectifies,
               call.centres, ahead, type_of(call.ds), type_of(call.dx), type_of(call.dy), type_of(call.s),
               type_of(call.addend), after.type.name);
  const RowNormBackward backward{row_norm_of(call, shape), call.ds.data, call.dx.data, call.dy.data, call.s.data,
                                 call.addend.data};
  const Parts parts(context, grid, after.sums, width);
  launch(context, {after.type.header, kernel}, grid, size * count, {&backward, after.call, parts.address()});
  parts.finish(after);
  return true;
}

GainAndBias totals_of(const LayerNormBackward& call) {
  return {call.dgain.as<float>(), call.dbias.as<float>(), call.s.size(2)};
}

}  // namespace

bool run(const Context& context, const LayerNormForward& call) {
  const NothingBefore nothing;
  return run_forward(context, call, {{{kRows, "NothingBefore"}, &nothing}});
}

bool run(const Context& context, const ChainThenNorm& call) {
  if (!suits_packs(call.chain) || fetched_bytes(call.chain) == 0) return false;
  const FusedCall chain = call_in_packs(call.chain);
  const std::string type =
      instance("ChainBefore", PointwiseChain::kMostInputs + call.step, program_by_rows(call.chain));
  return run_forward(context, call.norm_alone(), {{{kChained, type}, &chain}, fetched_bytes(call.chain)});
}

bool run(const Context& context, const LayerNormBackward& call) {
  const GainAndBias totals = totals_of(call);
  return run_backward(context, call, {{{kRows, "NothingAfter"}, &totals}, 0, GainAndBias::kSums});
}

bool run(const Context& context, const NormBackwardThenChain& call) {
  if (!suits_packs(call.chain)) return false;
  const ChainAfterCall after{totals_of(call.norm), call_in_packs(call.chain)};
  const std::string type = instance("ChainAfter", call.ds, call.dx, program_by_rows(call.chain));
  return run_backward(context, call.norm,
                      {{{kChained, type}, &after}, fetched_bytes(call.chain), call.chain.sums.empty() ? 2 : 4});
}

bool run(const Context& context, const ChannelMoments& call) {
  const View& x = call.x;
  if (!suits_rows(x.sizes) || !have_packs(x) || !is_wanted(context, call.bytes())) return false;
  const MomentsCall moments{call.mean.as<float>(), call.variance.as<float>(), x.data, x.size(1), x.size(2)};
  sum_strips(context, {{kColumns, instance("Moments", type_of(x))}, &moments}, x.sizes, 2, bytes_of(x));
  return true;
}

bool run(const Context& context, const BatchNormSums& call) {
  const Dims shape{1, call.x.size(0), call.x.size(1)};
  const BatchNormTransform& given = call.transform;
  if (!suits_rows(shape) || !have_packs(call.dy, call.x, given.mean, given.variance, given.gain, given.bias) ||
      !is_wanted(context, call.bytes())) {
    return false;
  }
  const BatchSumsCall sums{call.dgain.as<float>(), call.dbias.as<float>(), call.dy.data, call.x.data,
                           transform_of(given)};
  const std::string type = instance("BatchSums", type_of(call.dy), type_of(call.x), sums.transform.rectify);
  sum_strips(context, {{kColumns, type}, &sums}, shape, 2, bytes_of(call.dy, call.x));
  return true;
}

bool run(const Context& context, const GroupNormForward& call, const float* means, const float* scales) {
  if (!suits_rows(call.x.sizes) || !have_packs(call.y, call.x, call.bias) || !is_wanted(context, call.bytes())) {
    return false;
  }
  const GroupNormCall norm{call.y.data, call.x.data, means, scales, call.bias.as<float>(), call.x.size(2)};
  run_strips(context, {{kColumns, instance("GroupNorm", type_of(call.y), type_of(call.x), call.silu)}, &norm},
             call.x.sizes, bytes_of(call.x));
  return true;
}

}  // namespace kinema::kernels::cuda::jit
