#include "kernels/backend/cpu.h"
#include "kernels/gemm/chained.h"

namespace kinema::kernels::cpu {

void add_chained_gemm(KernelTable& table) {
  table.add<ChainedGemm>(
      [](const Context& context, const ChainedGemm& call) { call.run_apart(context, cpu_backend().kernels); });
}

}  // namespace kinema::kernels::cpu
