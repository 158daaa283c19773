// Products and convolutions can do some pointwise work on the way, so a model need not ask them to.
#include "engine/compiler/passes.h"
#include "engine/compiler/patterns.h"
#include "kernels/conv/conv.h"

namespace kinema::compiler {
namespace {

using kernels::Pointwise;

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
  return join_unaliased(program, source, position, std::move(both), may_alias);
}

}  // namespace

void absorb_into_products(Program& program) {
  for (int position = 0; position < program.size(); ++position) {
    if (!absorb_epilogue(program, position, 1)) absorb_epilogue(program, position, 0);
  }
}

}  // namespace kinema::compiler
