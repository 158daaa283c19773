#include "engine/ops/loss.h"

#include "engine/autograd/record.h"
#include "engine/core/launch.h"
#include "engine/core/map.h"
#include "engine/core/precision.h"
#include "engine/ops/criteria.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "kernels/loss/loss.h"

namespace kinema {

Tensor mse_loss(const Tensor& prediction, const Tensor& target) {
  require(prediction.shape() == target.shape(), "mse_loss: ", prediction, " and ", target, " differ in shape");
  const DType dtype = promote(promote(prediction.dtype(), target.dtype()), DType::f32);
  const Tensor loss = mean(map_as<fn::SquaredDifference>("mse_loss", dtype, prediction, target));
  return record("mse_loss", loss, {prediction, target}, {prediction, target}, [](Backward& b) {
    const Tensor slope = b.upstream() * (2 / static_cast<double>(b.saved(0).numel()));
    for (int i : {0, 1}) {
      if (b.needs(i))
        b.give(i, map_as<fn::ScaledDifference>("mse_loss", b.dtype(i), b.saved(i), b.saved(1 - i), slope));
    }
  });
}

Tensor cross_entropy_terms(const Tensor& logits, const Tensor& target) {
  require(logits.rank() > 0 && logits.numel() > 0 && (logits.dtype() == DType::f32 || is_half(logits.dtype())) &&
              target.dtype() == DType::i64 && target.shape() == logits.shape().slice(0, logits.rank() - 1),
          "cross_entropy: expected f32, bf16 or f16 logits [..., classes] and i64 targets [...], got ", logits, " and ",
          target);
  const Device device = common_device("cross_entropy", {logits, target});
  const Tensor rows = logits.detach().reshape({-1, logits.size(-1)}).contiguous(),
               classes = target.flatten().contiguous();
  const Tensor losses = empty(classes.shape(), DType::f32, device), log_sum = empty_like(losses);
  launch(device, kernels::CrossEntropyForward{losses, log_sum, rows, classes});
  const Tensor terms = record("cross_entropy", losses, {logits}, {rows, log_sum, classes}, [device](Backward& b) {
    const Tensor dlogits = empty_like(b.saved(0));
    launch(device, kernels::CrossEntropyBackward{dlogits, b.upstream(), b.saved(0), b.saved(1), b.saved(2)});
    b.give(0, dlogits.reshape(b.shape(0)));
  });
  return terms.reshape(target.shape());
}

Tensor cross_entropy(const Tensor& logits, const Tensor& target) { return mean(cross_entropy_terms(logits, target)); }

}  // namespace kinema
