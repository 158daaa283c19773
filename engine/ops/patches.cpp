#include "engine/ops/patches.h"

#include "engine/ops/gather.h"
#include "engine/ops/order.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/rearrange.h"

namespace kinema {

Tensor unfold(const Tensor& images, const Patching& patching) {
  const auto& [kernel, stride, padding, dilation] = patching;
  require(images.rank() == 3 || images.rank() == 4, "unfold: expected images, got ", images);
  require(kernel.size() == 2 && stride.size() == 2 && padding.size() == 2 && dilation.size() == 2,
          "unfold: the kernel ", kernel, " and its stride, padding and dilation must each have two numbers");
  Tensor x = pad(images, padding, padding);
  for (const int i : {0, 1}) x = every(windows(x, -2, (kernel[i] - 1) * dilation[i] + 1, stride[i]), -1, dilation[i]);
  return x.movedim(-2, -4).movedim(-1, -3).flatten(-5, -3).flatten(-2);
}

Tensor fold(const Tensor& patches, const Dims& size, const Patching& patching) {
  require(size.size() == 2 && size[0] > 0 && size[1] > 0, "fold: expected a height and a width, got ", size);
  const Tensor numbers = iota(size.product(), patches.device()).reshape({1, size[0], size[1]}) + 1;  // the padding is 0
  const Tensor places = unfold(numbers, patching);
  require((patches.rank() == 2 || patches.rank() == 3) && patches.size(-1) == places.size(1), "fold: expected ",
          places.size(1), " patches, got ", patches);
  const Tensor terms = patches.unflatten(-2, {-1, places.size(0)}).flatten(-2);
  const Tensor nothing = zeros(terms.shape().with(-1, size.product() + 1), terms.dtype(), terms.device());
  return index_add(nothing, -1, places.flatten(), terms).narrow(-1, 1, size.product()).unflatten(-1, size);
}

}  // namespace kinema
