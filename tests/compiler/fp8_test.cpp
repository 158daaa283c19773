// FP8 against its plain definition, worked out in f64 on the host.
#include "kernels/fp8/fp8.h"

#include <cmath>

#include "engine/autograd/autograd.h"
#include "engine/compiler/epilogues.h"
#include "engine/core/launch.h"
#include "engine/ops/fp8.h"
#include "engine/ops/ops.h"
#include "tests/compiler/plans.h"

namespace kinema::testing {
namespace {

using kernels::Fp8;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Not;

Tensor exact(const Tensor& x) { return x.detach().to(Device::cpu()).to(DType::f64).contiguous(); }

/// What a matrix's codes and scale stand for.
Tensor quantised(const Tensor& matrix, Fp8 format) {
  const bool is_wide = format == Fp8::e5m2;
  std::vector<double> values = values_of(exact(matrix.detach().to(DType::bf16)));
  double ceiling = 1e-30;
  for (int64_t i = 0; i < matrix.numel(); ++i) {
    const bool is_sampled = i / matrix.size(1) % (matrix.size(0) / 256 | 1) == 0;
    ceiling = std::max(ceiling, std::abs(values[i]) * (!is_sampled ? 1 : is_wide ? 128 : 8));
  }
  const int least_normal = std::ilogb(ceiling) - (is_wide ? 28 : 13);
  for (double& value : values) {
    const double step = std::ldexp(1, std::max(std::ilogb(value), least_normal) - (is_wide ? 2 : 3));
    value = std::nearbyint(value / step) * step;
  }
  return from_vector(values).reshape(matrix.shape());
}

double distance(const Tensor& got, const Tensor& want) {
  const Tensor error = exact(got) - want;
  return std::sqrt(values_of(sum(error * error))[0] / values_of(sum(want * want))[0]);
}

class Quantising : public CompilerTest {
 protected:
  /// Returns the scale.
  static float check(const Tensor& x, Fp8 format, bool as_defined = true) {
    const Tensor codes = empty(x.shape(), DType::u8, x.device()), scale = empty({1}, DType::f32, x.device());
    const Tensor transposed = empty({x.size(1), x.size(0)}, DType::u8, x.device());
    launch(x.device(), kernels::Quantise{format, codes, {}, scale, x});
    launch(x.device(), kernels::Quantise{format, {}, transposed, scale, x});
    std::vector<double> values = values_of(codes);
    EXPECT_TRUE(values == values_of(transposed.transpose(0, 1).contiguous()));
    const double factor = values_of(scale)[0];
    kernels::with_format(format, [&]<class Format>(Format) {
      for (double& value : values) value = Format::widen(static_cast<uint32_t>(value)) * factor;
    });
    EXPECT_TRUE(!as_defined || values == values_of(quantised(x, format)));
    return static_cast<float>(factor);
  }
};

TEST_F(Quantising, RoundsEveryNumberAsDefined) {
  std::vector<float> values;
  for (uint32_t bits = 100 << 7; bits < 132 << 7; ++bits) {
    for (const uint32_t sign : {0U, 1U << 31}) values.push_back(std::bit_cast<float>(bits << 16 | sign));
  }
  for (const Fp8 format : {Fp8::e4m3, Fp8::e5m2}) check(tensor_of(values).reshape({64, 128}).to(DType::bf16), format);
}

TEST_F(Quantising, TakesBandsZerosAndAnyMagnitude) {
  for (const double magnitude : {0.0, 1e-20, 1.0, 1e30}) {
    const Tensor x = (noise({80, 200}) * magnitude).to(DType::bf16);
    check(x.narrow(1, 8, 144), Fp8::e4m3);
    check(x.narrow(1, 3, 16), Fp8::e5m2);
  }
}

TEST_F(Quantising, MakesRoomForWhatTheSampleMissed) {
  for (const Fp8 format : {Fp8::e4m3, Fp8::e5m2}) {
    const Tensor x = noise({528, 16}).to(DType::bf16);
    const float usual = check(x, format);
    x[526][5].fill_(-12);
    EXPECT_EQ(check(x, format), usual);
    x[526][5].fill_(-1e5);
    EXPECT_GT(check(x, format), usual);
    for (const float bad : {INFINITY, NAN}) {
      x[526][5].fill_(bad);
      EXPECT_TRUE(std::isnan(check(x, format, /*as_defined=*/false)));
    }
  }
}

class Fp8Layers : public CompilerTest {
 protected:
  void SetUp() override {
    try {
      require_fp8(test_device(), /*is_compiled=*/true);
    } catch (const InputError& error) {
      ASSERT_THAT(error.what(), ::testing::ContainsRegex("capability 8.[0-8], and FP8 needs 8.9"));
      GTEST_SKIP() << error.what();
    }
  }

  static Tensor trained(const Dims& shape) { return leaf(noise(shape).to(DType::bf16).to(DType::f32)); }

  PrecisionScope precision{Precision::fp8_all};
};

TEST_F(Fp8Layers, MultiplyWhatTheCodesStandFor) {
  // Tensor cores add FP8 products with fewer bits than fp32 has. The formats' own error is over 2e-2.
  const double allowed = test_device() == Device::cpu() ? 1e-6 : 1e-3;
  for (const auto& [m, n, k] : {std::array<int64_t, 3>{16, 16, 16}, {48, 80, 144}, {528, 32, 48}}) {
    const Tensor x = trained({m, k}), w = trained({n, k}), bias = trained({n}), stream = noise({m, n}),
                 dy = noise({m, n}) * 1e-6;
    Tensor y;
    EXPECT_THAT(calls_of([&] { backward(sum((y = stream + linear(x, w, {bias})) * dy)); }),
                ::testing::AllOf(Contains("quantise").Times(3), Contains("fp8_gemm").Times(3), Not(Contains("gemm"))));
    const Tensor x8 = quantised(x, Fp8::e4m3), w8 = quantised(w, Fp8::e4m3), dy8 = quantised(dy, Fp8::e5m2);
    const Tensor want = matmul(x8, w8.transpose(0, 1)) + exact(bias);
    EXPECT_LT(distance(y, want + exact(stream)), allowed);
    EXPECT_LT(distance(gradient_of(x), matmul(dy8, w8)), allowed);
    EXPECT_LT(distance(gradient_of(w), matmul(dy8.transpose(0, 1), x8)), allowed);
    EXPECT_LT(distance(compiled([&] { return relu(linear(x, w, {bias})); }), relu(want)), 0x1p-8);
  }
}

TEST_F(Fp8Layers, QuantiseATensorOnceUntilItChanges) {
  const Tensor x = noise({32, 16}).to(DType::bf16), w = noise({48, 16}).to(DType::bf16), stream = noise({32, 48});
  const auto twice = [&](bool changes) {
    const Tensor first = stream + linear(x, w);
    if (changes) x.fill_(1);
    return std::pair(first, first + linear(x, w, {stream[0]}));
  };
  EXPECT_THAT(calls_of([&] { return twice(false); }), ElementsAre("quantise", "quantise", "fp8_gemm", "fp8_gemm"));
  EXPECT_THAT(calls_of([&] { return twice(true); }), Contains("quantise").Times(3));
}

TEST_F(Fp8Layers, TakeAnEpilogueApart) {
  const Tensor x = noise({32, 16}), w = noise({64, 16});
  const auto gated = [&] {
    const Tensor both = linear(x, w);
    return both.narrow(1, 0, 32) * tanh(both.narrow(1, 32, 32));
  };
  const auto plain = [&] { return gelu(linear(x, w)); };
  const auto want = std::pair(values_of(compiled(gated)), values_of(compiled(plain)));

  const compiler::ChainingEveryProduct chaining;
  Compiler again(test_device());
  EXPECT_EQ(std::pair(values_of(again(gated)), values_of(again(plain))), want);
  const PrecisionScope scope(Precision::bf16);
  EXPECT_THAT(calls_of(gated), Contains("gemm+tanh+multiply"));
}

TEST_F(Fp8Layers, LeaveOtherProductsAlone) {
  const Tensor x = noise({32, 32}), ragged = noise({24, 32});
  const auto calls = [&](Precision wanted, const auto& work) {
    const PrecisionScope scope(wanted);
    return calls_of(work);
  };
  EXPECT_THAT(calls(Precision::fp8_all, [&] { return matmul(x, x); }), Contains("gemm"));
  EXPECT_THAT(calls(Precision::fp8_all, [&] { return linear(ragged, x); }), Contains("gemm"));
  EXPECT_THAT(calls(Precision::fp8, [&] { return linear(x, x); }), Contains("gemm"));
  EXPECT_THAT(calls(Precision::bf16, [&] { return linear(x, x); }), Contains("gemm"));
}

TEST_F(Fp8Layers, PassOnAnOverflow) {
  const Tensor x = noise({16, 16}), w = noise({16, 16});
  x[3][4].fill_(INFINITY);
  EXPECT_TRUE(std::isnan(values_of(compiled([&] { return sum(linear(x, w)); }))[0]));
}

TEST_F(Fp8Layers, AreRecomputedExactly) {
  const auto gradient = [&](bool recomputes) {
    const RandomScope same(1, 0, test_device());
    const Tensor x = trained({32, 16}), up = trained({48, 16}), down = trained({16, 48});
    const auto block = [&](const Tensor& in) { return linear(tanh(linear(in, up)), down); };
    compiled([&] { backward(sum(sin(recomputes ? recompute(block, x) : block(x)))); });
    return values_of(cat({gradient_of(x), gradient_of(up), gradient_of(down).transpose(0, 1)}, 0));
  };
  EXPECT_EQ(gradient(true), gradient(false));
}

TEST(Fp8Choice, TakesWideLayersAndNotNarrowOnes) {
  const auto plan_of = [](int64_t in, int64_t out) {
    std::string plan;
    const PrecisionScope scope(Precision::fp8);
    const Tensor x = empty({30720, in}, DType::bf16, Device::meta()), w = empty({out, in}, DType::bf16, Device::meta());
    Compiler(Device::meta(),
             {.show_plan = [&](const std::string& text) { plan += text; }})([&] { return linear(x, w); });
    return plan;
  };
  EXPECT_THAT(plan_of(1024, 3072), ::testing::HasSubstr("fp8_gemm"));
  EXPECT_THAT(plan_of(320, 320), ::testing::StartsWith("gemm"));
}

}  // namespace
}  // namespace kinema::testing
