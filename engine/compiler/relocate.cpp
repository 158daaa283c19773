#include "engine/compiler/relocate.h"

#include <algorithm>

#include "engine/compiler/chains.h"
#include "kernels/attention/attention.h"
#include "kernels/gemm/gemm.h"
#include "kernels/norm/qk_norm.h"
#include "kernels/reduce/reduce.h"

namespace kinema::compiler {
namespace {

bool takes_any_pitch(const Call& call, const Use& use) {
  if (const auto* gemm = call.as<kernels::Gemm>()) {
    const std::array dense{gemm->out, gemm->epilogue.addend, gemm->epilogue.bias};
    return std::ranges::none_of(dense, [&](const View& view) { return overlap(view, use.view); });
  }
  if (call.as<kernels::QkNormForward>() != nullptr || call.as<kernels::QkNormBackward>() != nullptr)
    return use.view.sizes.size() == 3;  // tokens
  if (call.as<kernels::AttentionForward>() != nullptr || call.as<kernels::AttentionBackward>() != nullptr)
    return use.view.sizes.size() == 5;                                                // heads
  if (call.as<kernels::Reduce>() != nullptr) return !use.writes() && chain_of(call);  // which it then becomes
  return call.as<kernels::Pointwise>() != nullptr;
}

}  // namespace

void relocate(Program& program, const View& view, Address start) {
  program.change_views(
      view, [&](View& each) { each.data = Address(start.buffer, start.offset + offset_of(each)).pointer(); });
}

bool can_repitch(const Program& program, const View& view, int64_t width, std::span<const int> ignored) {
  constexpr int64_t kPack = 8;  // rows must stay whole packs
  const auto allows = [&](const Program::Mention& mention) {
    return std::ranges::count(ignored, mention.position) > 0 ||
           (takes_any_pitch(program[mention.position], mention) && repitched(mention.view, width, width, {0, 0}));
  };
  return program.is_whole_temporary(view) && width % kPack == 0 && std::ranges::all_of(program.mentions(view), allows);
}

void relocate_rows(Program& program, const View& view, int64_t width, int64_t pitch, Address start) {
  const auto mentions = program.mentions(view);
  for (const Program::Mention& mention : std::vector(mentions.begin(), mentions.end())) {
    const Call& call = program[mention.position];
    const auto chain = call.as<kernels::Reduce>() != nullptr ? chain_of(call) : std::nullopt;
    if (chain) program.replace(mention.position, {*chain, call.origin});
  }
  program.change_views(view, [&](View& each) { each = repitched(each, width, pitch, start).value_or(each); });
}

}  // namespace kinema::compiler
