// Each call goes through the code that would launch it, while launches only name their kernels.
#include "kernels/gemm/cuda_specialised.h"
#include "kernels/jit/ahead.h"
#include "kernels/jit/cuda.h"
#include "kernels/jit/cuda_calls.h"

namespace kinema::kernels::cuda {
namespace {

struct NoScratch final : Scratch {
  alignas(256) float nothing[64] = {};

  void* take(int64_t) override { return nothing; }
};

void rehearse(const Context& context, const auto& call) { jit::run(context, call); }

void rehearse(const Context& context, const Reduce& call) {
  if (call.kind == Reduction::sum || call.kind == Reduction::sum_of_squares) jit::run(context, call);
}

void rehearse(const Context& context, const GroupNormForward& call) {
  jit::run(context, call, context.scratch<float>(0), context.scratch<float>(0));
}

void rehearse(const Context& context, const ChainedGemm& call) {
  for (const int finishers : jit::finishers_for(context, call))
    jit::function_of(context, jit::kernel_of(call, finishers));
}

void compile_ahead(const Context& context, const CompileAhead& ahead) {
  NoScratch none;
  Context dry = context;
  dry.scratch_source = &none;
  jit::compile_kernels_of(context, [&] {
    for (const CompileAhead::Call& call : ahead.calls) std::visit([&](const auto* own) { rehearse(dry, *own); }, call);
  });
}

}  // namespace

void add_compile_ahead(KernelTable& table) { table.add(compile_ahead); }

}  // namespace kinema::kernels::cuda
