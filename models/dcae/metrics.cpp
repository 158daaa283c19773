#include "models/dcae/metrics.h"

#include "engine/ops/index.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "models/metrics/image.h"

namespace kinema::dcae {

StateDict VideoMetrics::operator()(const Tensor& sample, const Tensor& truth) const {
  require(sample.rank() == 6 && sample.shape() == truth.shape() && context_length < sample.size(2),
          "the metrics compare clips of one shape, with more frames than the ", context_length, " of context, got ",
          sample, " and ", truth);
  const auto frames = [&](const Tensor& clips) {
    return clips.narrow(2, context_length, clips.size(2) - context_length).flatten(0, 2);
  };
  const Tensor a = frames(sample), b = frames(truth);
  const auto by_try = [&](const Tensor& values) {
    return mean(values.reshape({sample.size(0), sample.size(1), -1}), {2});
  };

  StateDict figures;
  for (const std::string& name : names) {
    if (name == "lpips") {
      const Tensor distances = lpips_unit_range ? (*lpips)(a, b) : (*lpips)(2 * a - 1, 2 * b - 1);
      figures.set(name, mean(amin(by_try(distances), {1})));
    } else if (name == "mse" || name == "psnr" || name == "ssim") {
      const Tensor values = name == "mse"    ? mean((a - b) * (a - b), {1, 2, 3})
                            : name == "psnr" ? psnr(a, b)
                                             : ssim(a, b);
      figures.set(name, mean(amax(by_try(values), {1})));
    }
  }
  return figures;
}

Tensor side_by_side(const Tensor& left, const Tensor& right, int64_t context_length) {
  const Tensor halves = clamp(stack({left.movedim(2, -1), right.movedim(2, -1)}, 3), 0, 1);  // [.., H, 2, W, 3]
  if (context_length > 0) {
    const Tensor context = halves.narrow(1, 0, std::min(context_length, halves.size(1)));
    const Tensor red = from_vector<float>({1, 0, 0}, halves.device());
    for (int axis : {2, 4}) {
      for (int64_t edge : {int64_t{0}, context.size(axis) - 1}) context.select(axis, edge).copy_(red);
    }
  }
  return halves.flatten(3, 4);
}

}  // namespace kinema::dcae
