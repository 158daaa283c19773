#include "kernels/body/polar.h"
#include "kernels/common/launch.cuh"

namespace kinema::kernels::cuda {
namespace {

__global__ void __launch_bounds__(kBlock)
    polar_kernel(float* out, const float* matrices, int64_t count, bool may_reflect) {
  if (const int64_t i = thread_index(); i < count) Polar::project(out + 9 * i, matrices + 9 * i, may_reflect);
}

}  // namespace

void add_polar(KernelTable& table) {
  table.add<NearestOrthogonal>([](const Context& context, const NearestOrthogonal& call) {
    const int64_t count = call.out.size(0);
    launch(context, polar_kernel, grid_for(count), call.out.as<float>(), call.matrices.as<float>(), count,
           call.may_reflect);
  });
}

}  // namespace kinema::kernels::cuda
