#include "kernels/common/launch.cuh"
#include "kernels/line/line.h"
#include "kernels/special/special.h"

namespace kinema::kernels::cuda {
namespace {

template <class T>
__global__ void __launch_bounds__(kBlock)
    special_kernel(Special::Function function, T* out, const T* a, const T* b, int64_t b_stride, int64_t count) {
  const int64_t i = thread_index();
  if (i < count) out[i] = evaluate(function, a[i], b[i * b_stride]);
}

void special(const Context& context, const Special& call) {
  const View& b = call.b ? call.b : call.a;
  const auto run = [&]<class T>(T) {
    launch(context, special_kernel<T>, grid_for(call.out.numel()), call.function, call.out.as<T>(), call.a.as<T>(),
           b.as<T>(), b.stride(0), call.out.numel());
  };
  size_of(call.out.dtype) == 1 ? run(uint8_t{}) : with_wide_type(call.out.dtype, run);
}

}  // namespace

void add_special(KernelTable& table) { table.add(special); }

}  // namespace kinema::kernels::cuda
