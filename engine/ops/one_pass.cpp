#include "engine/ops/one_pass.h"

#include "engine/autograd/record.h"
#include "engine/core/launch.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"

namespace kinema {
namespace {

Tensor filtered(const Tensor& x, const Dims& sizes, const std::array<ImageFilter, 2>& filters, bool is_transposed) {
  const Tensor pixels = x.detach().to(DType::f32).movedim(1, -1).contiguous();
  const Tensor out = empty({x.size(0), sizes[0], sizes[1], x.size(1)}, DType::f32, x.device());
  launch(x.device(), kernels::FilterImages{out, pixels, filters, is_transposed});
  return out.movedim(-1, 1);
}

}  // namespace

Tensor softmax_of_rows(const Tensor& x, bool is_log) {
  const Dims rows{x.numel() / x.size(-1), x.size(-1)};
  Tensor out = empty(x.shape(), x.dtype(), x.device());
  launch(x.device(), kernels::Softmax{out.viewed_as(rows), x.viewed_as(rows), is_log});
  return out;
}

Tensor softmax_in_one_pass(const Tensor& x, int axis) {
  if (!has_one_pass_along(x, axis)) return softmax(x, axis);
  const Tensor y = softmax_of_rows(x, /*is_log=*/false);
  return record("softmax", y, {x}, {y}, [](Backward& b) {
    b.give(0, b.saved(0) * (b.upstream() - sum(b.upstream() * b.saved(0), {-1}, true)));
  });
}

Tensor filter_images(const char* op, const Tensor& x, const Dims& sizes, const std::array<ImageFilter, 2>& filters) {
  return record(op, filtered(x, sizes, filters, /*is_transposed=*/false), {x}, {}, [filters](Backward& b) {
    b.give(0, filtered(b.upstream(), b.shape(0).slice(2, 4), filters, /*is_transposed=*/true));
  });
}

}  // namespace kinema
