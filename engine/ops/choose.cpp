#include "engine/ops/choose.h"

#include "engine/core/launch.h"
#include "engine/core/precision.h"
#include "kernels/random/random.h"
#include "kernels/vq/vq.h"

namespace kinema {

Tensor nearest_code(const Tensor& z, const Tensor& codes) {
  require(z.rank() == 3 && codes.rank() == 3 && z.size(1) == codes.size(0) && z.size(2) == codes.size(2) &&
              codes.numel() > 0,
          "nearest_code: expected z [n, books, width] and codes [books, count, width], got ", z, " and ", codes);
  const DType dtype = product_dtype("nearest_code", {z, codes});
  require(dtype != DType::f64, "nearest_code: f64 is not supported; convert the arguments to f32");
  Tensor index = empty({z.size(0), z.size(1)}, DType::i64, common_device("nearest_code", {z, codes}));
  if (index.numel() == 0) return index;
  launch(z.device(), kernels::NearestCode{index, rounded(z, dtype).contiguous(), rounded(codes, dtype).contiguous()});
  return index;
}

Tensor sample_categorical(const Tensor& logits, const Tensor& uniform, double temperature,
                          const Truncation& truncation) {
  require(logits.rank() > 0 && logits.numel() > 0 && uniform.shape() == logits.shape().slice(0, logits.rank() - 1),
          "sample_categorical: expected logits [..., classes] and one uniform number a row, got ", logits, " and ",
          uniform);
  require(temperature > 0, "sample_categorical: the temperature must be positive, got ", temperature);
  const auto [top_k, top_p] = truncation;
  require(top_k >= 0 && top_p > 0 && top_p <= 1,
          "sample_categorical: top_k must be at least 0, and top_p in (0, 1], got ", top_k, " and ", top_p);
  const auto dense = [](const Tensor& x, const Dims& shape) {
    return x.detach().to(DType::f32).reshape(shape).contiguous();
  };
  Tensor index = empty(uniform.shape(), DType::i64, common_device("sample_categorical", {logits, uniform}));
  launch(index.device(),
         kernels::SampleCategorical{index.flatten(), dense(logits, {-1, logits.size(-1)}), dense(uniform, {-1}),
                                    static_cast<float>(temperature), static_cast<int>(std::min(top_k, logits.size(-1))),
                                    static_cast<float>(top_p)});
  return index;
}

}  // namespace kinema
