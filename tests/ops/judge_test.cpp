// Faults that the judge must find. They are planted in the back ends' tables of kernels, so that they reach the plain
// compositions as well, as a real one would.
#include "tests/ops/judge.h"

#include <cmath>

#include "engine/core/device_state.h"
#include "engine/core/storage.h"
#include "kernels/gemm/gemm.h"
#include "tests/support/compare.h"

namespace kinema::testing {
namespace {

using Fault = void (*)(const Tensor& product);

/// While it lives, `fault` follows each bf16 product on a kind of device.
template <Device::Kind kKind>
class FaultyGemm {
 public:
  FaultyGemm(Device device, Fault fault) {
    device_ = device, fault_ = fault, sound_ = table();
    table().add(multiply);
  }
  FaultyGemm(const FaultyGemm&) = delete;
  ~FaultyGemm() { table() = sound_; }

 private:
  static kernels::KernelTable& table() { return device_state(device_).backend->kernels; }

  static void multiply(const kernels::Context& context, const kernels::Gemm& call) {
    sound_.run(context, call);
    if (call.a.dtype != DType::bf16) return;
    const auto memory = std::make_shared<Storage>(device_, call.out.data, call.out.bytes(), nullptr);
    fault_(Tensor(memory, call.out.dtype, {call.out.numel()}, {1}, 0));
  }

  static inline Device device_;
  static inline Fault fault_;
  static inline kernels::KernelTable sound_;
};

class Planted : public CaseTest {
 protected:
  /// A GPU's fault is the CPU's too, whose errors set some of its tolerances.
  ::testing::AssertionResult judge_with(Fault fault) const {
    const FaultyGemm<Device::Kind::cpu> on_cpu(Device::cpu(), fault);
    std::optional<FaultyGemm<Device::Kind::cuda>> on_gpu;
    if (test_device() != Device::cpu()) on_gpu.emplace(test_device(), fault);
    return judge(op_case, Precision::bf16);
  }
};

TEST_P(Planted, NoFaultPasses) {
  EXPECT_TRUE(judge_with([](const Tensor& product) { product.copy_(product * 1); }));
}

TEST_P(Planted, TwoPerCentFails) {
  EXPECT_FALSE(judge_with([](const Tensor& product) { product.copy_(product * 1.02); }));
}

/// By 2% of its own size or the typical one, which in most of these cases is far too little to move a norm.
TEST_P(Planted, OneWrongEdgeElementFails) {
  EXPECT_FALSE(judge_with([](const Tensor& product) {
    const Tensor last = product.narrow(0, product.numel() - 1, 1);
    const double typical = std::sqrt(sum_of_squares(product).item() / static_cast<double>(product.numel()));
    last.fill_(last.item() + 0.02 * std::max(std::abs(last.item()), typical));
  }));
}

INSTANTIATE_TEST_SUITE_P(Matmul, Planted, cases_named("gemm/matmul"), CaseTest::name_of);
INSTANTIATE_TEST_SUITE_P(Linear, Planted, cases_named("gemm/linear"), CaseTest::name_of);

TEST(Comparator, FailsOnNaNOnUnwrittenOutputAndOnShape) {
  const Tensor want = ones({1000});
  EXPECT_EQ(relative_error(want.clone(), want), 0);
  EXPECT_NEAR(relative_error(want * 1.5, want), 0.5, 1e-12);
  EXPECT_TRUE(std::isinf(relative_error(cat({ones({999}), full({1}, NAN)}, 0), want)));
  EXPECT_TRUE(std::isinf(relative_error(ones({1, 1000}), want)));
  if (memory_stats(Device::cpu()).reserved_bytes == memory_stats(Device::cpu()).live_bytes) return;  // no cache
  poison_cache(want.nbytes(), Device::cpu());
  EXPECT_TRUE(std::isinf(relative_error(empty_like(want), want)));
}

}  // namespace
}  // namespace kinema::testing
