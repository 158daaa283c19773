// Norms can do some pointwise work on the way, so a model need not ask them to.
#include "engine/compiler/passes.h"
#include "engine/compiler/patterns.h"
#include "kernels/norm/norm.h"
#include "kernels/random/random.h"

namespace kinema::compiler {
namespace {

using kernels::Pointwise;

/// out = addend + dropout(x), all contiguous: a dropout, a sum, or a cast.
std::optional<kernels::ApplyDropout> as_dropout(const Call& call) {
  if (const auto* dropout = call.as<kernels::ApplyDropout>()) return *dropout;
  const Pointwise* add = applying<fn::Add>(call);
  const Pointwise* map = add != nullptr ? add : applying<fn::Copy>(call);
  if (map == nullptr || !is_flat(*map)) return std::nullopt;
  const View &first = map->inputs[0].view, &second = map->inputs[1].view;
  if (!first || (add != nullptr && !second) || !holds_floats(map->out) || !holds_floats(first) || !holds_floats(second))
    return std::nullopt;
  return add != nullptr ? kernels::ApplyDropout{map->out, second, first} : kernels::ApplyDropout{map->out, first};
}

/// Whether a pointwise call makes `view` for the call at `position` alone, so that the two are better left to one
/// chain.
bool ends_chain(const Program& program, const View& view, int position) {
  const int maker = program.private_source(view, position);
  return maker >= 0 && program[maker].as<Pointwise>() != nullptr;
}

/// addend + dropout(x)
void absorb_addend(Program& program, int position) {
  const auto sum = applying<fn::Add>(program[position]) != nullptr ? as_dropout(program[position]) : std::nullopt;
  if (!sum) return;
  for (const auto& [branch, stream] : {std::pair(sum->x, sum->addend), std::pair(sum->addend, sum->x)}) {
    const int source = program.private_source(branch, position);
    const auto* dropout = source >= 0 ? program[source].as<kernels::ApplyDropout>() : nullptr;
    if (dropout == nullptr || dropout->addend) continue;
    const kernels::ApplyDropout both{shaped_like(dropout->x, sum->out), dropout->x, shaped_like(dropout->x, stream),
                                     dropout->dropout};
    if (join_unaliased(program, source, position, {both, program[source].origin})) return;
  }
}

/// norm(residual + dropout(x))
void absorb_residual(Program& program, int position) {
  const auto* norm = program[position].as<kernels::LayerNormForward>();
  const int source = norm != nullptr && !norm->residual ? program.last_writer(norm->x, position) : -1;
  const auto sum = source >= 0 ? as_dropout(program[source]) : std::nullopt;
  if (!sum || !sum->addend || !coincide(sum->out, norm->x)) return;
  if (ends_chain(program, sum->x, source) || ends_chain(program, sum->addend, source)) return;  // a gated branch, say
  // A GEMM that adds the residual moves fewer bytes, unless it has to widen its result for that.
  const auto is_product = [&](const View& term) {
    const int maker = program.private_source(term, source);
    return maker >= 0 && program[maker].as<kernels::Gemm>() != nullptr && term.dtype == sum->out.dtype;
  };
  if (!sum->dropout.active() && (is_product(sum->x) || is_product(sum->addend))) return;
  kernels::LayerNormForward both = *norm;
  both.sum = norm->x;
  both.x = shaped_like(norm->x, sum->x);
  both.residual = shaped_like(norm->x, sum->addend);
  both.dropout = sum->dropout;
  join_unaliased(program, source, position, {both, program[position].origin});
}

/// The same backwards: the branch's gradient is the stream's, dropped or cast.
void absorb_branch_gradient(Program& program, int position) {
  const auto branch = as_dropout(program[position]);
  const int source = branch && !branch->addend ? program.last_writer(branch->x, position) : -1;
  const auto* norm = source >= 0 ? program[source].as<kernels::LayerNormBackward>() : nullptr;
  if (norm == nullptr) return;
  const bool follows_cast =
      !norm->dropout.active() && coincide(norm->dx, branch->x) && program.private_source(norm->dx, position) >= 0;
  if (!follows_cast && (norm->dx || !coincide(norm->ds, branch->x))) return;
  kernels::LayerNormBackward both = *norm;
  both.dx = shaped_like(norm->ds, branch->out);
  both.dropout = branch->dropout;
  join_unaliased(program, source, position, {both, program[source].origin}, norm->addend);
}

/// The view that a call only casts to make `view`, if that is as it was. Otherwise `view`.
View before_cast(const Program& program, const View& view, int position) {
  const int writer = program.last_writer(view, position);
  const Pointwise* cast = writer >= 0 ? applying<fn::Copy>(program[writer]) : nullptr;
  const View source = cast != nullptr && is_flat(*cast) && coincide(cast->out, view) ? cast->inputs[0].view : View();
  const bool serves = source && holds_floats(source) && !ends_chain(program, source, writer) &&
                      program.is_clear({source, Access::read}, writer, position);
  return serves ? shaped_like(view, source) : view;
}

/// skip + norm(x)
template <class Norm>
void absorb_skip(Program& program, int position) {
  const auto sum = applying<fn::Add>(program[position]) != nullptr ? as_dropout(program[position]) : std::nullopt;
  if (!sum) return;
  for (const auto& [normed, skip] : {std::pair(sum->x, sum->addend), std::pair(sum->addend, sum->x)}) {
    const int source = program.private_source(normed, position);
    const Norm* norm = source >= 0 ? program[source].as<Norm>() : nullptr;
    if (norm == nullptr || norm->skip || !coincide(norm->y, normed)) continue;
    Norm both = *norm;
    both.y = shaped_like(norm->y, sum->out);
    both.skip = shaped_like(norm->y, skip);
    if (!join_unaliased(program, source, position, {both, program[source].origin})) continue;

    // A skip that was widened for the sum is read as it was.
    const int joined = program[source] ? source : position;
    if (skip.dtype == DType::f32) both.skip = before_cast(program, both.skip, joined);
    if (is_unaliased({both, {}})) program.replace(joined, {both, program[joined].origin});
    return;
  }
}

/// The same backwards: the stream's gradient is read as it is, where it was rounded for norms alone.
template <class Backward>
void absorb_cast(Program& program, int position) {
  if (program[position].as<Backward>() == nullptr) return;
  Backward both = *program[position].as<Backward>();
  const auto needs_cast = [&](const Program::Mention& mention) {
    const Call& reader = program[mention.position];
    return mention.reads() && reader.as<Backward>() == nullptr && reader.as<kernels::BatchNormBackward>() == nullptr;
  };
  if (!program.is_whole_temporary(both.dy) || std::ranges::any_of(program.mentions(both.dy), needs_cast)) return;
  both.dy = before_cast(program, both.dy, position);
  if (is_unaliased({both, {}})) program.replace(position, {both, program[position].origin});
}

}  // namespace

void absorb_into_norms(Program& program) {
  for (auto absorb : {absorb_addend, absorb_residual, absorb_branch_gradient, absorb_skip<kernels::LayerNormForward>,
                      absorb_skip<kernels::BatchNormForward>, absorb_cast<kernels::LayerNormBackward>,
                      absorb_cast<kernels::BatchNormSums>, absorb_cast<kernels::BatchNormBackward>}) {
    for (int position = 0; position < program.size(); ++position) absorb(program, position);
  }
}

}  // namespace kinema::compiler
