// The chains that NVRTC compiles, in the blocks that they are for, against the same ops run one by one.
#include <dlfcn.h>

#include <cstdlib>

#include "engine/autograd/autograd.h"
#include "engine/compiler/compiler.h"
#include "engine/core/precision.h"
#include "engine/core/random.h"
#include "engine/ops/ops.h"
#include "tests/support/expect.h"

namespace kinema::testing {
namespace {

using Tensors = std::vector<Tensor>;

/// Null on a real GPU.
const auto launches = reinterpret_cast<uint64_t (*)(const char*)>(dlsym(RTLD_DEFAULT, "kinema_sim_launches"));

/// Of x, which is 16-bit, a stream of f32, and two vectors.
using Block = Tensors (*)(const Tensor& x, const Tensor& stream, const Tensor& a, const Tensor& b);

struct Case {
  const char* name;
  Dims shape;
  Block block;
  std::vector<const char*> kernels;  ///< some that it must launch
};

/// As a product's bias is: in x already, and with x's column sums as its gradient.
Tensor biased(const Tensor& x, const Tensor& bias) { return straight_through(x, x + bias.to(x.dtype())); }

Tensors dropped_gelu(const Tensor& x, const Tensor&, const Tensor& bias, const Tensor&) {
  return {dropout(gelu_tanh(biased(x, bias)), {0.1})};
}

Tensors plain_gelu(const Tensor& x, const Tensor&, const Tensor& bias, const Tensor&) {
  return {gelu(biased(x, bias))};
}

Tensors gated_norm(const Tensor& x, const Tensor& stream, const Tensor& gate, const Tensor& bias) {
  const Tensor sum = stream + gate * dropout(biased(x, bias), {0.1});
  return {layer_norm(sum, gate.detach(), bias.detach()), sum};
}

Tensors masked(const Tensor& x, const Tensor& stream, const Tensor& a, const Tensor& b) {
  return {where(x < a, x * b, stream) + 1};
}

class Chains : public ::testing::TestWithParam<Case> {
 protected:
  /// The results and the gradients.
  static Tensors run(DType dtype, bool is_compiled) {
    const Dims& shape = GetParam().shape;
    const Block block = GetParam().block;
    const RandomScope draws(0, 0, Device::cuda());
    const auto noise = [](const Dims& sizes, DType type) { return random_normal("noise", sizes).to(type); };
    const Tensors inputs{leaf(noise(shape, dtype)), leaf(noise(shape, DType::f32)),
                         leaf(noise({shape[-1]}, DType::f32)), leaf(noise({shape[-1]}, DType::f32))};
    const Tensors upstream{noise(shape, dtype), noise(shape, DType::f32)};
    Compiler compiled(Device::cuda(), {.is_on = is_compiled});
    const Tensors outputs = compiled([&] { return block(inputs[0], inputs[1], inputs[2], inputs[3]); });
    return compiled([&] {
      Tensor loss = sum(outputs[0] * upstream[0]);
      if (outputs.size() > 1) loss = loss + sum(outputs[1] * upstream[1]);
      Tensors results = grad(loss, inputs);
      for (const Tensor& output : outputs) results.push_back(output.detach());
      return results;
    });
  }

  static void check(Precision precision, double step) {
    const PrecisionScope scope(precision);
    const auto count = [](const char* kernel) { return launches != nullptr ? launches(kernel) : 0; };
    std::vector<uint64_t> before;
    for (const char* kernel : GetParam().kernels) before.push_back(count(kernel));
    const Tensors want = run(dtype_of(precision), false);
    setenv("KINEMA_CUDA_JIT", "always", 1);
    const Tensors got = run(dtype_of(precision), true);
    unsetenv("KINEMA_CUDA_JIT");
    for (size_t i = 0; i < want.size(); ++i) {
      if (!want[i].defined()) continue;
      EXPECT_LE(relative_error(got[i], want[i]), step) << "result " << i;
    }
    for (size_t i = 0; launches != nullptr && i < before.size(); ++i)
      EXPECT_GT(count(GetParam().kernels[i]), before[i]) << GetParam().kernels[i] << " did not run";
  }
};

void PrintTo(const Case& given, std::ostream* out) { *out << given.name; }

TEST_P(Chains, bf16) { check(Precision::bf16, 0x1p-7); }
TEST_P(Chains, fp16) { check(Precision::fp16, 0x1p-10); }

const std::vector<const char*> kSums{"FusedSums"}, kNorms{"ChainBefore", "ChainAfter"};

INSTANTIATE_TEST_SUITE_P(Published, Chains,
                         ::testing::Values(Case{"dropped_gelu", {67, 4096}, dropped_gelu, kSums},
                                           Case{"gelu", {67, 2048}, plain_gelu, kSums},
                                           Case{"gated_norm", {19, 1024}, gated_norm, kNorms}),
                         ::testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Ragged, Chains,
                         ::testing::Values(Case{"dropped_gelu", {1100, 24}, dropped_gelu, kSums},
                                           Case{"gated_norm", {150, 40}, gated_norm, kNorms},
                                           Case{"wide_gated_norm", {17, 1160}, gated_norm, kNorms},
                                           Case{"by_elements", {33, 67}, masked, {"element_kernelINS2_5Fused"}}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace kinema::testing
