// Choosing and launching the kernels for a few rows. Without NVRTC, or on memory that is not aligned, each call runs as
// the ones that it was made of.
#include <algorithm>
#include <numbers>
#include <span>

#include "kernels/decode/cuda.h"
#include "kernels/decode/specialised_attention.cuh"
#include "kernels/decode/specialised_gemm.cuh"
#include "kernels/index/index.h"
#include "kernels/jit/cuda.h"
#include "kernels/route/cuda_trial.h"

namespace kinema::kernels::cuda {
namespace {

using jit::instance;
using jit::type_of;

/// They gain at any size.
bool has_compiler(const Context& context) { return jit::is_wanted(context, INT64_MAX); }

void run_apart(const Context& context, const SkinnyGemm& call) {
  const KernelTable& kernels = own_backend().kernels;
  const auto as = [](const View& view, const Dims& sizes) {
    return view ? dense_view(view.data, view.dtype, sizes) : view;
  };
  const int64_t rows = call.rows(), depth = call.depth(), columns = call.columns();
  View x = as(call.x, {1, rows, depth});
  if (call.gain) {
    const View y = context.scratch(call.layers[0].weights.dtype, x.sizes);
    kernels.run(context, LayerNormForward{.y = y,
                                          .mean = context.scratch(DType::f32, {1, rows}),
                                          .rstd = context.scratch(DType::f32, {1, rows}),
                                          .x = x,
                                          .gain = as(call.gain, {1, depth}),
                                          .bias = as(call.shift, {1, depth}),
                                          .epsilon = call.epsilon,
                                          .centres = call.centres});
    x = y;
  }
  const View sums = context.scratch(DType::f32, {rows * columns});
  for (const auto& [out, weights, bias] : std::span(call.layers).first(call.count)) {
    kernels.run(context, Gemm{as(sums, {1, rows, columns}),
                              x,
                              {weights.data, weights.dtype, {1, depth, columns}, {0, 1, depth}},
                              {bias}});
    kernels.run(context, Pointwise{call.function, DType::f32, sums, {{{sums}, {{}, call.argument}}}});
    kernels.run(context, Pointwise{fn::Functions::index_of<fn::Add>(),
                                   DType::f32,
                                   as(out, sums.sizes),
                                   {{{sums}, {as(call.addend, sums.sizes)}}}});
  }
}

struct Tile {
  int64_t warps, column_tiles, row_tiles;

  dim3 grid(const SkinnyGemm& call) const {
    return dim3(ceil_div(call.columns(), 16 * column_tiles), ceil_div(call.rows(), 8 * row_tiles), call.count);
  }

  bool fits(const SkinnyGemm& call) const {
    const int64_t depth = call.depth(), runs = depth / 32 / warps;
    const int64_t registers = runs * (8 * column_tiles + (call.gain ? 8 : 4) * row_tiles);
    const int64_t shared_floats = warps * 8 * row_tiles * (16 * column_tiles + 6) + (call.gain ? 2 * depth : 8);
    return warps <= 16 && depth % (32 * warps) == 0 && registers <= 96 && shared_floats <= 12 << 10;
  }
};

/// The smallest that needs at most a block for each multiprocessor, or else the largest. Wider ones repeat a norm less.
Tile tile_for(const Context& context, const SkinnyGemm& call) {
  Tile tile{SkinnyGemm::warps_for(call.depth(), bool{call.gain}), 1, 1};
  const auto grow = [&](const Tile& larger) {
    const dim3 grid = tile.grid(call);
    if (int64_t{grid.x} * grid.y * grid.z > gpu_of(context).multiprocessors && larger.fits(call)) tile = larger;
  };
  for (int columns = 2; call.gain && columns <= 4; ++columns) grow({tile.warps, columns, 1});
  for (int more = 1; call.rows() > 8 * tile.row_tiles && tile.row_tiles == 1 && more <= 2; ++more)
    grow({more * tile.warps, tile.column_tiles, 2});
  return tile;
}

void skinny_gemm(const Context& context, const SkinnyGemm& call) {
  const auto is_in_packs = [](const SkinnyGemm::Layer& layer) {
    return jit::have_packs(layer.weights) && is_aligned(layer.out.data, 8) && is_aligned(layer.bias.data, 8);
  };
  if (!jit::have_packs(call.x, call.gain, call.shift) || !is_aligned(call.addend.data, 8) ||
      !std::ranges::all_of(call.layers, is_in_packs) || !has_compiler(context)) {
    return run_apart(context, call);
  }
  const Tile tile = tile_for(context, call);
  const dim3 grid = tile.grid(call);
  jit::SkinnyCall given{.release = release_of(call.overlap),
                        .rows = static_cast<int>(call.rows()),
                        .columns = static_cast<int>(call.columns()),
                        .x = call.x.data,
                        .addend = call.addend.data,
                        .gain = call.gain.as<float>(),
                        .shift = call.shift.as<float>(),
                        .inside = call.epsilon.inside,
                        .outside = call.epsilon.outside,
                        .argument = call.argument,
                        .ahead = call.ahead.as<char>()};
  if (is_aligned(given.ahead, 16))
    given.ahead_bytes = static_cast<int>(call.ahead.bytes() / (grid.x * grid.y * grid.z) / 16 * 16);
  for (int i = 0; i < call.count; ++i)
    given.layers[i] = {call.layers[i].out.data, call.layers[i].weights.data, call.layers[i].bias.as<float>()};

  const jit::Symbol kernel{"kernels/decode/specialised_gemm.cuh",
                           instance("skinny_gemm_kernel",
                                    instance("SkinnyTile", call.depth(), tile.warps, tile.column_tiles, tile.row_tiles),
                                    bool{call.gain}, call.centres, call.function, type_of(call.layers[0].weights),
                                    type_of(call.x), type_of(call.addend), type_of(call.layers[0].out))};
  launch_overlapping(context, call.overlap, jit::function_of(context, kernel), grid,
                     static_cast<int>(kWarp * tile.warps), &given);
}

void run_apart(const Context& context, const CachedAttention& call) {
  const AttentionDecode& attention = call.attention;
  const int64_t head = attention.q.size(4), sequences = attention.q.numel() / head;
  for (const auto& [cache, newest] : {std::pair(attention.k, call.key), std::pair(attention.v, call.value)}) {
    if (!newest) continue;
    own_backend().kernels.run(context,
                              ScatterRows{dense_view(cache.data, cache.dtype, {sequences, cache.size(3), head}),
                                          dense_view(newest.data, newest.dtype, {sequences, 1, head}),
                                          {attention.position.data, DType::i64, {sequences, 1}, {0, 0}}});
  }
  own_backend().kernels.run(context, attention);
}

template <int kHead, int kParts>
int shared_bytes_for(int tiles) {
  using Head = jit::CachedHead<BFloat16, kHead, kParts>;
  return sizeof(typename Head::Results) + tiles * sizeof(typename Head::Tile);
}

template <int kHead>
void attend(const Context& context, const CachedAttention& call) {
  // Adding up the warps' parts takes up to eight of them, however few the keys.
  const AttentionDecode& attention = call.attention;
  const int tiles = std::max(8, static_cast<int>(CachedAttention::tiles_of(attention)));
  const int64_t sequences = attention.q.numel() / kHead;
  const bool is_whole = sequences > 16 && shared_bytes_for<kHead, 1>(tiles) <= gpu_of(context).shared_bytes;
  const int parts = is_whole ? 1 : 4;
  const jit::CachedAttentionCall given{release_of(call.overlap),
                                       static_cast<int>(attention.k.size(3)),
                                       attention.scale * std::numbers::log2e_v<float>,
                                       attention.out.data,
                                       attention.q.data,
                                       call.key.data,
                                       call.value.data,
                                       attention.k.data,
                                       attention.v.data,
                                       attention.position.as<int64_t>(),
                                       attention.sparsity.row_starts.as<int32_t>(),
                                       attention.sparsity.key_tiles.as<int32_t>()};
  const jit::Symbol kernel{"kernels/decode/specialised_attention.cuh",
                           instance("cached_attention_kernel", type_of(attention.q), kHead, parts)};
  launch_overlapping(context, call.overlap, jit::function_of(context, kernel), sequences * parts,
                     kWarp * (tiles + (call.key ? 1 : 0)), &given,
                     is_whole ? shared_bytes_for<kHead, 1>(tiles) : shared_bytes_for<kHead, 4>(tiles));
}

void cached_attention(const Context& context, const CachedAttention& call) {
  const AttentionDecode& attention = call.attention;
  if (!jit::have_packs(attention.out, attention.q, attention.k, attention.v, call.key, call.value) ||
      !has_compiler(context))
    return run_apart(context, call);
  attention.q.size(4) == 64 ? attend<64>(context, call) : attend<128>(context, call);
}

}  // namespace

void launch_overlapping(const Context& context, const Overlap& overlap, const void* kernel, dim3 grid, int threads,
                        const void* argument, int shared_bytes) {
  int major = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, context.device), "describe the GPU");
  // Kernels share a multiprocessor only if they divide its shared memory and its cache in the same way.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, 100), "set up a kernel");
  if (shared_bytes > 0) allow_shared_memory(context, kernel, shared_bytes);
  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{grid,
                                  dim3(threads),
                                  static_cast<size_t>(shared_bytes),
                                  stream_of(context),
                                  &early,
                                  overlap.starts_early && major >= 9 ? 1U : 0U};
  check(cudaLaunchKernelExC(&config, kernel, const_cast<void**>(&argument)), "launch a kernel");
}

void add_decode(KernelTable& table) {
  table.add(skinny_gemm);
  table.add(cached_attention);
}

}  // namespace kinema::kernels::cuda
