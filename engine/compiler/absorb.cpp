// Products and norms can do some pointwise work on the way, so a model need not ask them to.
#include "engine/compiler/passes.h"
#include "engine/compiler/patterns.h"
#include "kernels/conv/conv.h"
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

bool join(Program& program, int first, int second, Call both, const View& may_alias = {}) {
  return is_unaliased(both, may_alias) && program.join(first, second, std::move(both));
}

/// norm(residual + dropout(x))
void absorb_residual(Program& program, int position) {
  const auto* norm = program[position].as<kernels::LayerNormForward>();
  const int source = norm != nullptr && !norm->residual ? program.last_writer(norm->x, position) : -1;
  const auto sum = source >= 0 ? as_dropout(program[source]) : std::nullopt;
  if (!sum || !sum->addend || !coincide(sum->out, norm->x)) return;
  for (const View& term : {sum->x, sum->addend}) {  // a gated branch, say, is better left to one chain
    if (const int maker = program.private_source(term, source); maker >= 0 && program[maker].as<Pointwise>() != nullptr)
      return;
  }
  kernels::LayerNormForward both = *norm;
  both.sum = norm->x;
  both.x = shaped_like(norm->x, sum->x);
  both.residual = shaped_like(norm->x, sum->addend);
  both.dropout = sum->dropout;
  join(program, source, position, {both, program[position].origin});
}

/// The same, where the dropout was a call of its own.
void absorb_dropout(Program& program, int position) {
  const auto* norm = program[position].as<kernels::LayerNormForward>();
  if (norm == nullptr || !norm->residual || norm->dropout.active()) return;
  for (const auto& [branch, stream] : {std::pair(norm->x, norm->residual), std::pair(norm->residual, norm->x)}) {
    const int source = program.private_source(branch, position);
    const auto* dropout = source >= 0 ? program[source].as<kernels::ApplyDropout>() : nullptr;
    if (dropout == nullptr || dropout->addend) continue;
    kernels::LayerNormForward both = *norm;
    both.x = shaped_like(branch, dropout->x);
    both.residual = stream;
    both.dropout = dropout->dropout;
    if (join(program, source, position, {both, program[position].origin})) return;
  }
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
  join(program, source, position, {both, program[source].origin}, norm->addend);
}

/// The end of a product or a convolution.
struct Outlet {
  View* out = nullptr;
  kernels::Epilogue* epilogue = nullptr;
  bool can_widen = false;  ///< to f32
};

Outlet outlet_of(const Call& call) {
  if (auto* gemm = call.as<kernels::Gemm>()) return {&gemm->out, &gemm->epilogue, is_half(gemm->a.dtype)};
  if (auto* conv = call.as<kernels::ConvForward>()) return {&conv->y, &conv->epilogue};
  if (auto* conv = call.as<kernels::ConvDataGradient>()) return {&conv->dx, &conv->epilogue};
  return {};
}

/// product + addend, relu(product), or a product that is widened.
bool absorb_epilogue(Program& program, int position, int input) {
  const Call& call = program[position];
  const Pointwise* map = call.as<Pointwise>();
  const int source = map != nullptr && is_flat(*map) ? program.private_source(map->inputs[input].view, position) : -1;
  if (source < 0 || outlet_of(program[source]).out == nullptr) return false;

  Call both = program[source].clone();
  const auto [out, epilogue, can_widen] = outlet_of(both);
  const View& addend = map->inputs[1 - input].view;
  const bool widens = can_widen && map->out.dtype == DType::f32 && !epilogue->addend;
  if ((map->out.dtype != out->dtype && !widens) || !is_contiguous(*out)) return false;
  if (applying<fn::Relu>(call) != nullptr) {
    epilogue->activation = kernels::Activation::relu;
  } else if (applying<fn::Add>(call) != nullptr) {
    if (!addend || addend.dtype != map->out.dtype || epilogue->addend) return false;
    if (epilogue->activation != kernels::Activation::none) return false;
    epilogue->addend = shaped_like(*out, addend);
  } else if (applying<fn::Copy>(call) == nullptr) {
    return false;
  }
  *out = shaped_like(*out, map->out);
  const View may_alias = epilogue->addend;
  return join(program, source, position, std::move(both), may_alias);
}

}  // namespace

void absorb_neighbours(Program& program) {
  // Norms first: an addend slows cuBLASLt, and saves no more bytes there.
  for (int position = 0; position < program.size(); ++position) {
    absorb_residual(program, position);
    absorb_branch_gradient(program, position);
  }
  for (int position = 0; position < program.size(); ++position) absorb_dropout(program, position);
  for (int position = 0; position < program.size(); ++position) {
    if (!absorb_epilogue(program, position, 1)) absorb_epilogue(program, position, 0);
  }
}

}  // namespace kinema::compiler
