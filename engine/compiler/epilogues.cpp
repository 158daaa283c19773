// A chain that reads a product becomes its epilogue. The product is then stored only if something else reads it.
#include "engine/compiler/epilogues.h"

#include "engine/compiler/chains.h"
#include "engine/compiler/passes.h"
#include "engine/compiler/patterns.h"
#include "engine/core/policy.h"
#include "kernels/gemm/chained.h"

namespace kinema::compiler {
namespace {

using Chain = kernels::PointwiseChain;
using kernels::ChainedGemm;
using kernels::Gemm;

/// Moving a call changes how long tensors live, so the two lie within so many others.
constexpr int kReach = 24;

thread_local bool everywhere = false;

const Gemm* plain_product(const Call& call) {
  const Gemm* gemm = call.as<Gemm>();
  const bool is_plain = gemm != nullptr && gemm->out.size(0) == 1 && is_half(gemm->a.dtype) &&
                        gemm->out.dtype == gemm->a.dtype && !gemm->epilogue.addend &&
                        gemm->epilogue.activation == kernels::Activation::none;
  return is_plain ? gemm : nullptr;
}

/// One of the equal parts of the product's rows.
View part_of(const View& product, int part, int parts) {
  const int64_t width = product.size(2) / parts;
  const Address start(buffer_of(product), offset_of(product) + part * width * size_of(product.dtype));
  return {start.pointer(), product.dtype, {product.size(1), width}, {product.size(2), 1}};
}

/// Puts the product's parts first among the chain's inputs. Nothing if the chain reads it in any other way.
std::optional<ChainedGemm> chained(const Gemm& gemm, const Chain& chain) {
  const int parts = chain.sizes.product() == gemm.out.numel() ? 1 : 2;
  if (gemm.out.size(2) % parts != 0 || chain.sizes.size() > Chain::kMostAxes) return std::nullopt;
  ChainedGemm both{gemm, chain, parts};
  std::vector<kernels::Operand>& inputs = both.chain.inputs;
  inputs.assign(parts, {});
  std::vector<int> places;  // of the chain's inputs, among those
  for (const kernels::Operand& input : chain.inputs) {
    int part = 0;
    while (part < parts && !coincide(part_of(gemm.out, part, parts), input.view)) ++part;
    if (part == parts && overlap(gemm.out, input.view)) return std::nullopt;
    places.push_back(part < parts ? part : static_cast<int>(inputs.size()));
    if (part == parts) inputs.push_back(input);
  }
  const auto renumber = [&](int& value) { value = value < std::ssize(places) ? places[value] : value; };
  for (Chain::Step& step : both.chain.steps) std::ranges::for_each(step.arguments, renumber);
  for (Chain::Sum& sum : both.chain.sums) renumber(sum.value);
  return inputs.size() <= Chain::kMostInputs ? std::optional(std::move(both)) : std::nullopt;
}

/// On an H100. An epilogue hides only behind a block's next tile, and only if that is deep enough. The chain's own pass
/// must also outweigh the tiles' padding and the last wave's idle blocks, by more than timings scatter.
bool can_pay(const ChainedGemm& call, int64_t chain_bytes) {
  constexpr int64_t kBlocks = 132, kLeastDepth = 192;
  constexpr double kFlopsPerByte = 260, kLeastGain = 0.1;
  const int64_t tiles = call.row_tiles() * call.column_tiles();
  const int64_t padded = round_up(tiles, kBlocks) * ChainedGemm::kTileRows * ChainedGemm::kTileColumns;
  const double fused = 2 * static_cast<double>(padded * call.depth());
  const double apart = call.flops() + kFlopsPerByte * static_cast<double>(chain_bytes);
  return tiles >= 2 * kBlocks && call.depth() >= kLeastDepth && (1 + kLeastGain) * fused < apart && call.is_fusible();
}

/// Whether anything but the calls at these positions could look at the product.
bool is_seen_by_others(const Program& program, const View& product, int source, int reader) {
  const auto is_other = [&](const Program::Mention& mention) {
    return mention.position != source && mention.position != reader && mention.reads();
  };
  return program.buffer(product).is_kept || std::ranges::any_of(program.mentions(product), is_other);
}

bool join(Program& program, int source, int reader) {
  const Gemm& gemm = *program[source].as<Gemm>();
  const std::optional<Chain> chain = chain_of(program[reader]);
  std::optional<ChainedGemm> both = chain ? chained(gemm, *chain) : std::nullopt;
  if (!both || !(everywhere || can_pay(*both, chain->bytes()))) return false;

  if (!is_unaliased({*both, {}})) return false;
  if (!is_seen_by_others(program, gemm.out, source, reader)) both->product.out = {};
  return program.join(source, reader, {*std::move(both), program[source].origin});
}

}  // namespace

ChainingEveryProduct::ChainingEveryProduct() : everywhere_(everywhere, true) {}

bool fuses_everywhere() { return everywhere; }

void chain_products(Program& program) {
  if (has_cpu_policy(program.device()) && !everywhere) return;
  for (int source = 0; source < program.size(); ++source) {
    const Gemm* gemm = plain_product(program[source]);
    if (gemm == nullptr) continue;
    for (const Program::Mention& mention : program.mentions(gemm->out)) {
      const int reader = mention.position;
      if (reader <= source || !overlap(mention.view, gemm->out)) continue;
      // Joining changes the mentions.
      if (mention.writes() || program.calls_between(source, reader, kReach) == kReach || join(program, source, reader))
        break;
    }
  }
}

}  // namespace kinema::compiler
