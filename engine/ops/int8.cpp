#include "engine/ops/int8.h"

#include "engine/autograd/autograd.h"
#include "engine/core/launch.h"
#include "engine/ops/pointwise.h"
#include "engine/ops/reduce.h"
#include "kernels/gemm/int8.h"

namespace kinema {
namespace {

constexpr int64_t kRun = kernels::Int8Gemm::kRun;

int64_t elements_in_storage(const Tensor& weight) { return weight.storage()->bytes() / size_of(weight.dtype()); }

/// The copy of all of a weight's storage: a byte for each element, and then a scale for each run.
struct Quantised {
  Tensor bytes, scales;

  explicit Quantised(const Tensor& weight) {
    const int64_t count = elements_in_storage(weight), runs = count / kRun;
    Storage::Rounded& copy = weight.storage()->quantised;
    const bool is_stale = copy.version != weight.storage()->version();
    std::optional<compiler::Untraced> now;
    if (is_stale) {
      now.emplace(compiler::Untraced::Rounding(), weight.storage());
      copy = {std::make_shared<Storage>(weight.device(), count + runs * size_of(DType::f32)), DType::u8};
    }
    bytes = Tensor(copy.storage, DType::u8, {runs, kRun}, {kRun, 1}, 0);
    scales = Tensor(copy.storage, DType::f32, {runs, 1}, {1, 1}, count / size_of(DType::f32));
    if (!is_stale) return;

    const Tensor values = weight.detach().as_strided({runs, kRun}, {kRun, 1}, 0).to(DType::f32);
    scales.copy_(amax(abs(values), {1}, true) / (kernels::Int8Gemm::kZero - 1));
    bytes.copy_(where(scales > 0, values / scales, 0) + (kernels::Int8Gemm::kZero + 0.5));
    copy.version = weight.storage()->version();
  }
};

}  // namespace

bool can_be_quantised(const Tensor& weight) {
  return weight.device() == Device::cpu() && weight.storage()->rounded && weight.is_contiguous() &&
         weight.numel() > 0 && weight.size(1) % kRun == 0 && weight.offset() % kRun == 0 &&
         elements_in_storage(weight) % kRun == 0;
}

void quantised_linear(const Tensor& out, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Quantised all(weight);
  const auto own = [&](const Tensor& runs) {
    return runs.narrow(0, weight.offset() / kRun, weight.numel() / kRun).reshape({weight.size(0), -1});
  };
  launch(out.device(),
         kernels::Int8Gemm{out, x.detach().to(DType::f32).contiguous(), own(all.bytes), own(all.scales), bias});
}

}  // namespace kinema
