#include "kernels/backend/cpu.h"
#include "kernels/body/polar.h"
#include "kernels/common/parallel.h"

namespace kinema::kernels::cpu {

void add_polar(KernelTable& table) {
  table.add<NearestOrthogonal>([](const Context&, const NearestOrthogonal& call) {
    parallel_for(call.out.size(0), 2000, [&](int64_t begin, int64_t end) {
      for (int64_t i = 9 * begin; i < 9 * end; i += 9)
        Polar::project(call.out.as<float>() + i, call.matrices.as<float>() + i, call.may_reflect);
    });
  });
}

}  // namespace kinema::kernels::cpu
