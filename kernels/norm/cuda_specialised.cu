#include "kernels/jit/cuda_calls.h"
#include "kernels/jit/cuda_chains.h"
#include "kernels/norm/cuda.cuh"
#include "kernels/norm/group_norm.h"
#include "kernels/norm/specialised_columns.cuh"
#include "kernels/norm/specialised_rows.cuh"

namespace kinema::kernels::cuda::jit {
namespace {

constexpr std::string_view kRows = "kernels/norm/specialised_rows.cuh";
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

}  // namespace

/// A thread has at most four packs of 16 bits, or two of anything more. A block has 128 threads, or one team.
bool run(const Context& context, const LayerNormForward& call) {
  const Dims& shape = call.x.sizes;
  if (!suits_teams(call, shape) || !have_packs(call.y, call.sum, call.x, call.residual, call.skip) ||
      !is_wanted(context, call.bytes())) {
    return false;
  }
  const int packs = bytes_of(call.x, call.residual, call.skip) == 2 ? 4 : 2;
  const int size = team_for(ceil_div(shape[2], packs * kPack)), count = std::max(128 / size, 1);
  const std::string kernel =
      instance("row_norm_kernel", instance("Team", shape[2], size, count), type_of(call.dropout),
               call.activation == Activation::relu, call.centres, type_of(call.y),
               type_of(call.residual ? call.sum : call.x), type_of(call.x), type_of(call.residual), type_of(call.skip));
  const RowNormForward forward{row_norm_of(call, shape), call.y.data,   call.sum.data, call.x.data,
                               call.residual.data,       call.skip.data};
  launch(context, {kRows, kernel}, dim3(ceil_div(shape[1], count), 1, shape[0]), size * count, {&forward});
  return true;
}

/// Blocks are few and large, so that they leave few sums. A thread has up to 128 bytes in flight, or 96 where more
/// would spill.
bool run(const Context& context, const LayerNormBackward& call) {
  const Dims& shape = call.s.sizes;
  if (!suits_teams(call, shape) || !have_packs(call.ds, call.dx, call.dy, call.s, call.addend) ||
      !is_wanted(context, call.bytes())) {
    return false;
  }
  const int64_t width = shape[2], packs = width / kPack;
  const bool rectifies = call.activation == Activation::relu;
  const int size = packs <= kWarp ? team_for(packs) : static_cast<int>(round_up(packs, kWarp));
  const int count = (size <= 64 ? kBackwardThreads / 2 : kBackwardThreads) / size;
  const int64_t ahead = std::min<int64_t>((width <= 1024 ? 16 : 12) / bytes_of(call.dy, call.s, call.addend),
                                          size <= 64 && !rectifies ? 4 : 3);
  const int64_t resident = gpu_of(context).multiprocessors * (kBackwardThreads / (size * count));
  const dim3 grid(1, count_pieces(ceil_div(shape[1], ahead * count), resident / shape[0]), shape[0]);

  const std::string kernel = instance("row_norm_backward_kernel", instance("Team", width, size, count),
                                      type_of(call.dropout), rectifies, call.centres, ahead, type_of(call.ds),
                                      type_of(call.dx), type_of(call.dy), type_of(call.s), type_of(call.addend));
  const GainAndBias totals{call.dgain.as<float>(), call.dbias.as<float>(), width};
  const RowNormBackward backward{row_norm_of(call, shape), call.ds.data, call.dx.data, call.dy.data, call.s.data,
                                 call.addend.data,         totals};
  const Parts parts(context, grid, GainAndBias::kSums, width);
  launch(context, {kRows, kernel}, grid, size * count, {&backward, parts.address()});
  parts.finish({{kRows, "GainAndBias"}, &totals});
  return true;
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
