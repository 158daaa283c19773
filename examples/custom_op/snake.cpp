// An op of your own: its checks, its kernels and its backward.
#include "snake.h"

#include "snake_kernel.h"

using namespace kinema;

namespace {

Tensor run_snake(const Tensor& x, float frequency, const Tensor& upstream = {}) {
  // A tensor may have any strides, and these kernels take dense memory.
  const Tensor in = x.detach().contiguous(), gradient = upstream.defined() ? upstream.contiguous() : Tensor();
  Tensor out = empty(x.shape(), DType::f32, x.device());
  if (out.numel() == 0) return out;
  const SnakeCall call{out.data<float>(), in.data<float>(), gradient.defined() ? gradient.data<float>() : nullptr,
                       frequency, out.numel()};
  OwnKernel kernel;
  kernel.cpu = [&] {
    kernels::cpu::parallel_for(call.count, /*item_work=*/16, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) call.run(i);
    });
  };
#ifdef WITH_CUDA
  kernel.cuda = [&](void* stream) { snake_on_cuda(call, stream); };
#endif
  run_kernel("snake", x.device(), kernel);
  return out;
}

}  // namespace

Tensor snake(const Tensor& x, float frequency) {
  require(x.dtype() == DType::f32, "snake: expected f32, got ", x);
  require(frequency > 0, "snake: the frequency must be positive, got ", frequency);
  return record("snake", run_snake(x, frequency), /*inputs=*/{x}, /*saved=*/{x},
                [frequency](Backward& b) { b.give(0, run_snake(b.saved(0), frequency, b.upstream())); });
}
