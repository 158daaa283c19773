// No op turns a NaN into a number where PyTorch would not: the checks for divergence must see it.
#include <gmock/gmock.h>

#include <cmath>

#include "tests/ops/judge.h"
#include "tests/support/compare.h"

namespace kinema::testing {
namespace {

using ::testing::ElementsAre;

Tensor with(double value, const Tensor& x, int64_t position) {
  return where(equal(arange(x.numel()), position).reshape(x.shape()), value, x);
}

bool has_nan(const Tensor& x) {
  return std::ranges::any_of(x.to_vector<double>(), [](double value) { return std::isnan(value); });
}

/// Every fused ReLU, on each route that ops_test is run on. Its third input is the bias.
class Rectified : public CaseTest {
 protected:
  /// Those channels are NaN, and the gradients pass through them.
  ::testing::AssertionResult judge_with_nans(Precision precision) const {
    Tensors values = make_values(op_case, dtype_of(precision));
    values[2] = with(NAN, with(NAN, values[2], 1), values[2].numel() - 1);
    if (!has_nan(call(definition(op_case), values, std::nullopt))) return ::testing::AssertionFailure() << "no NaN";
    return judge(op_case, precision, values);
  }
};

TEST_P(Rectified, fp32) { EXPECT_TRUE(judge_with_nans(Precision::fp32)); }
TEST_P(Rectified, bf16) { EXPECT_TRUE(judge_with_nans(Precision::bf16)); }
TEST_P(Rectified, fp16) { EXPECT_TRUE(judge_with_nans(Precision::fp16)); }

INSTANTIATE_TEST_SUITE_P(, Rectified, cases_named(" relu"), CaseTest::name_of);

class OneNan : public CaseTest {};

/// In the middle of each input in turn. Tiles may spread it further than the definition does, and a kernel may skip a
/// term that counts for nothing: one that is masked, dropped, or meets only padding.
TEST_P(OneNan, bf16) {
  const Tensors values = make_values(op_case, DType::bf16);
  for (size_t i = 0; i < values.size(); ++i) {
    if (!is_floating(values[i].dtype())) continue;
    const auto arguments = [&](double planted, DType dtype, Device device) {
      Tensors changed = values;
      changed[i] = with(planted, values[i], values[i].numel() / 2);
      return make_arguments(op_case, changed, dtype, device);
    };
    const auto defined = [&](double planted) {
      return call(definition(op_case), arguments(planted, DType::f64, Device::cpu()), std::nullopt);
    };
    const Tensor got = call(op_case.op, arguments(NAN, DType::bf16, test_device()), Precision::bf16);
    if (!is_floating(got.dtype())) {
      EXPECT_EQ(relative_error(got, defined(NAN)), 0) << "input " << i;
    } else if (!has_nan(got) && has_nan(defined(NAN))) {
      EXPECT_EQ(relative_error(defined(0.5), defined(100)), 0) << "input " << i << " counts, but its NaN is lost";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, OneNan, cases_named(""), CaseTest::name_of);

/// The definitions above are made of these.
TEST(Nan, SimpleOpsKeepIt) {
  for (const DType dtype : {DType::f64, DType::f32, DType::bf16, DType::f16}) {
    SCOPED_TRACE(concat(dtype));
    const Tensor x = with(NAN, zeros({300}, DType::f64), 170).to(dtype).to(test_device());
    for (const Tensor& y : {relu(x), leaky_relu(x, 0.2), clamp(x, -1, 1), abs(x), floor(x), exp(x), log(x), tanh(x),
                            sigmoid(x), silu(x), gelu(x), gelu_tanh(x), mish(x), sin(x), cos(x)}) {
      EXPECT_TRUE(std::isnan(y[170].item()));
    }
    for (const Tensor& y : {amax(x), amin(x), logsumexp(x, 0), softmax(x, 0)[0]}) EXPECT_TRUE(has_nan(y));
    EXPECT_THAT(stack({argmax(x, 0), argmin(x, 0)}, 0).to_vector<int64_t>(), ElementsAre(170, 170));
  }
}

TEST(Nan, NoClassIsDrawnFromIt) {
  const Tensor logits = with(NAN, zeros({3, 300}), 470).to(test_device());
  EXPECT_THAT(sample_categorical(logits, zeros({3}, DType::f32, test_device())).to_vector<int64_t>(),
              ElementsAre(0, -1, 0));
}

}  // namespace
}  // namespace kinema::testing
