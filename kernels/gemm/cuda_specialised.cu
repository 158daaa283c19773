#include "kernels/gemm/cuda_specialised.h"
#include "kernels/gemm/specialised.cuh"
#include "kernels/jit/cuda_chains.h"
#include "kernels/pointwise/cuda_specialised.h"

namespace kinema::kernels::cuda::jit {
namespace {

static_assert(ChainedGemm::kTileRows == kWorkerRows && ChainedGemm::kTileColumns == kTileColumns);

bool is_along_k(const View& b) { return b.stride(2) != 1; }

/// As [parts, width, k] or as [k, parts, width].
View in_parts(const ChainedGemm& call) {
  const View& b = call.product.b;
  const int64_t width = call.width();
  return is_along_k(b) ? View{b.data, b.dtype, {call.parts, width, call.depth()}, {width * b.stride(2), b.stride(2), 1}}
                       : View{b.data, b.dtype, {call.depth(), call.parts, width}, {b.stride(1), width, 1}};
}

}  // namespace

Symbol kernel_of(const ChainedGemm& call, int finishers) {
  const auto& [product, chain, parts] = call;
  const int batch = finishers == 8 || call.bytes_fetched() > 4 ? 2 : 4;
  const std::string roles = instance("ProductRoles", type_of(product.a), is_along_k(product.b), parts,
                                     bool{product.epilogue.bias}, bool{product.out}, finishers, batch);
  const auto input = [&](const View& view) {
    return call.is_by_column(view) ? instance("ByColumn", type_of(view)) : layout_of(view);
  };
  const auto result = [](const View& view) { return instance("Guarded", layout_of(view)); };
  const auto dropouts =
      std::ranges::count(chain.steps, PointwiseChain::Step::kDropout, &PointwiseChain::Step::function);
  std::string work = program_of(chain, input, result);
  for (size_t k = 0; k < chain.sums.size(); ++k) work += concat(", ", instance("Sum", k, chain.sums[k].value, "float"));
  return {"kernels/gemm/specialised.cuh",
          instance("chained_gemm_kernel", roles, instance("Finish", chain.sizes.size(), dropouts, work))};
}

std::vector<int> finishers_for(const Context& context, const ChainedGemm& call) {
  const Gemm& product = call.product;
  if (!call.is_fusible() || !suits_packs(call.chain) || !is_mappable(product.a) || !is_mappable(product.b) ||
      !may_use_hopper(context, product.a.dtype) || !is_wanted(context, call.bytes())) {
    return {};
  }
  const int64_t fetched = call.bytes_fetched();
  return fetched == 0 ? std::vector{8} : fetched == 2 ? std::vector{8, 4} : std::vector{4};
}

uint64_t hash_of_kernel(const Context& context, const ChainedGemm& call, int finishers) {
  return hash_name(identity_of(context, kernel_of(call, finishers)));
}

void run(const Context& context, const ChainedGemm& call, int finishers) {
  const auto& [product, chain, parts] = call;
  const int64_t width = call.width(), part_columns = kTileColumns / parts;
  const CUtensorMap a = box_map(product.a, {kWorkerRows, kPanel});
  const CUtensorMap b =
      box_map(in_parts(call), is_along_k(product.b) ? Dims{parts, part_columns, kPanel} : Dims{kPanel, 1, kPanel});
  const View& given = product.epilogue.bias;
  const CUtensorMap bias =
      given ? box_map(chunked(context, dense_view(given.data, given.dtype, {parts, width})), {parts, part_columns}) : a;

  const int64_t sums = std::ssize(chain.sums), slabs = call.row_tiles() * finishers / kSlabFinishers;
  const TiledProduct tiled{.rows = static_cast<int>(call.rows()),
                           .width = static_cast<int>(width),
                           .row_tiles = static_cast<int>(call.row_tiles()),
                           .column_tiles = static_cast<int>(call.column_tiles()),
                           .slices = static_cast<int>(ceil_div(call.depth(), kPanel)),
                           .out = product.out.data,
                           .slabs = sums > 0 ? context.scratch<float>(sums * slabs * width) : nullptr,
                           .slab_count = static_cast<int>(slabs)};
  const FusedCall fused = call_in_packs(chain);
  const int table_bytes = sums > 0 ? finishers * kTileColumns * sizeof(float) : 0;
  launch(context, kernel_of(call, finishers),
         std::min(gpu_of(context).multiprocessors, tiled.row_tiles * tiled.column_tiles), product_threads(finishers),
         {&a, &b, &bias, &tiled, &fused}, kPanelAlignment + kTableOffset + table_bytes);
  for (int k = 0; k < sums; ++k)
    sum_parts(context, chain.sums[k].out, tiled.slabs + k * slabs * width, 1, slabs, chain.sums[k].accumulate);
}

}  // namespace kinema::kernels::cuda::jit
