// Random programs, with views, writes in place, broadcasts and gradients, give the same results compiled and eager.
// KINEMA_TEST_PROGRAMS sets how many there are in each precision.
#include <cstdlib>
#include <random>

#include "engine/autograd/autograd.h"
#include "engine/compiler/compiler.h"
#include "engine/compiler/epilogues.h"
#include "engine/core/device_state.h"
#include "engine/core/precision.h"
#include "engine/core/random.h"
#include "engine/ops/group_norm.h"
#include "engine/ops/ops.h"
#include "kernels/gemm/chained.h"
#include "kernels/pointwise/chain.h"
#include "tests/support/expect.h"

namespace kinema::testing {
namespace {

/// Grows a pool of [batch, length, width] values by random ops. The seed decides everything.
class RandomProgram {
 public:
  explicit RandomProgram(int seed) : random_(seed), draws_(seed, 0, test_device()) {
    shape_ = {1 + pick(3), std::array{1, 7, 48, 80}[pick(4)], std::array{5, 16, 24, 40, 64}[pick(5)]};
    for (int i = 0; i < 3; ++i) values_.push_back(parameter(shape_));
    for (int i = 0; i < 3; ++i) state_.push_back(noise(shape_).to(i == 0 ? dtype_of(current_precision()) : DType::f32));
  }

  /// Some of the values, all the state, and all the gradients.
  std::vector<Tensor> run() {
    std::optional<NoGrad> inference;
    if (pick(3) == 0) inference.emplace();
    for (int64_t count = 4 + pick(20); count > 0; --count)
      pick(4) == 0 ? write_in_place() : values_.push_back(next_value());
    std::vector<Tensor> results = state_;
    Tensor loss = sum(values_.back() * noise(shape_));
    for (const Tensor& value : values_) {
      if (pick(5) == 0) results.push_back(value.detach());
      if (pick(3) == 0) loss = loss + sum(value * noise(shape_));
    }
    values_.clear();
    state_.clear();
    if (loss.requires_grad()) backward(loss);
    for (const Tensor& parameter : parameters_) {
      if (gradient_of(parameter).defined()) results.push_back(gradient_of(parameter));
    }
    return results;
  }

 private:
  int64_t pick(int64_t count) { return static_cast<int64_t>(random_() % count); }
  Tensor noise(const Dims& shape) { return random_normal("noise", shape); }
  Tensor parameter(const Dims& shape, double scale = 1) { return parameters_.emplace_back(leaf(noise(shape) * scale)); }
  /// Mostly a late one, so that chains form.
  Tensor value() { return values_[std::ssize(values_) - 1 - pick(pick(2) == 0 ? std::ssize(values_) : 2)]; }
  /// Where rounding differs, a kink could fall on either side, and a gradient would then differ by far more.
  static bool takes_kinks() { return current_precision() == Precision::fp32; }

  Tensor broadcast() {
    Dims shape = shape_;
    for (int64_t& size : shape) size = pick(2) == 0 ? 1 : size;
    return shape.product() < 8 ? noise(shape) : parameter(shape);
  }

  Tensor projection(const Tensor& x, bool has_bias) {
    const int64_t width = shape_[2];
    const Tensor weight = parameter({width, width}, 1 / std::sqrt(width));
    return linear(x, weight, {.bias = has_bias ? parameter({width}) : Tensor()});
  }

  /// Of bounded values, since a sharp softmax would magnify rounding.
  Tensor attended(const Tensor& input) {
    const Tensor x = tanh(input);
    const bool has_bias = pick(2) == 0;
    const Tensor q = projection(x, has_bias), k = projection(x, false), v = projection(x, has_bias);
    return attention(q.unsqueeze(1), k.unsqueeze(1), v.unsqueeze(1), {.scale = 0.05}).squeeze(1);
  }

  /// By any norm. The noise keeps the deviation from zero.
  Tensor normalised(const Tensor& input) {
    const Tensor x = input + noise(shape_), gain = 1 + 0.1 * parameter({shape_[2]}), bias = parameter({shape_[2]});
    switch (pick(shape_[0] * shape_[1] < 8 ? 2 : 4)) {
      case 0: return layer_norm(x, gain, bias);
      case 1: return rms_norm(x, gain, bias);
      case 2: return batch_norm(x.movedim(-1, 1), gain, bias).y.movedim(1, -1);
      default: return group_norm(x.movedim(-1, 1), gain, bias, {.groups = 1}).movedim(1, -1);
    }
  }

  Tensor next_value() {
    const Tensor x = value(), y = value();
    const int axis = static_cast<int>(pick(3));
    const int64_t cut = pick(shape_[axis]);
    switch (pick(22)) {
      case 0: return x + y;
      case 1: return x * sigmoid(y);
      case 2: return x - broadcast();
      case 3: return tanh(broadcast()) * x;
      case 4: return gelu(x);
      case 5: return silu(x * 0.5 + 1);
      case 6: return takes_kinks() ? relu(pick(2) == 0 ? x : projection(x, true)) : mish(x);
      case 7: return takes_kinks() ? where(x < broadcast().detach(), x, y) : lerp(x, y, 0.25);
      case 8: return pick(2) == 0 ? y + dropout(x, {0.25}) : dropout(x, {0.25});
      case 9: return x.to(pick(2) == 0 ? DType::f32 : dtype_of(current_precision())).clone();
      case 10: return x.transpose(axis, 2).contiguous().transpose(axis, 2);
      case 11: return cat({x.narrow(axis, cut, shape_[axis] - cut), y.narrow(axis, 0, cut)}, axis);
      case 12: return x + mean(y, {0, 1}) + sum(y, {1}, true) * 0.05;
      case 13: return y + projection(x, pick(2) == 0);
      case 14: return y + attended(x);
      case 15: return projection(attended(x), true) + projection(attended(x), true);
      case 16: return x + tanh(parameter({shape_[2]})) * y;
      case 19: return pick(2) == 0 ? y + normalised(x) : x + layer_norm(x, noise({shape_[2]}), noise({shape_[2]}));
      case 20: return takes_kinks() && pick(3) > 0 ? relu(normalised(x)) : silu(normalised(x));
      case 17: return x * full(shape_, pick(2) == 0 ? 1 : 0.3, x.dtype(), x.device());
      case 18: return x + state_[pick(3)].clone();
      default: {
        const Tensor branch = dropout(x, {pick(2) == 0 ? 0 : 0.25});
        values_.push_back(y + (pick(2) == 0 ? branch : tanh(parameter({shape_[2]})) * branch));
        const Tensor gain = 1 + 0.1 * parameter({shape_[2]});
        return layer_norm(values_.back(), gain, parameter({shape_[2]}));
      }
    }
  }

  void write_in_place() {
    const Tensor &to = state_[pick(3)], from = pick(2) == 0 ? state_[pick(3)] : value().detach();
    const int axis = static_cast<int>(pick(3));
    const int64_t length = 1 + pick(shape_[axis]), room = shape_[axis] - length + 1;
    const Tensor part = to.narrow(axis, pick(room), length), source = from.narrow(axis, pick(room), length);
    switch (pick(7)) {
      case 0: return to.copy_(from);
      case 1: return to.add_(from);
      case 2: return to.copy_(sin(to) + from);
      case 3: return part.copy_(source);
      case 4: return part.add_(tanh(source));
      case 5: return part.fill_(0.5);
      default: state_[pick(3)] = from * 0.5;
    }
  }

  std::mt19937 random_;
  RandomScope draws_;
  Dims shape_;
  std::vector<Tensor> values_, state_, parameters_;
};

::testing::AssertionResult all_agree(Precision precision, double tolerance) {
  const char* wanted = std::getenv("KINEMA_TEST_PROGRAMS");
  const int count = wanted != nullptr ? std::stoi(wanted) : test_device() == Device::cpu() ? 400 : 12;
  const PrecisionScope scope(precision);
  for (int seed = 0; seed < count; ++seed) {
    std::string plans;
    Compiler compiled(test_device(), {.memory_budget = seed % 4 == 3 ? 1 : 0,
                                      .show_plan = [&](const std::string& plan) { plans += plan; }});
    const std::vector<Tensor> want = RandomProgram(seed).run();
    std::vector<Tensor> got;
    {
      RandomProgram program(seed);  // so that some of its tensors are older than the trace
      got = compiled([&] { return program.run(); });
    }
    for (size_t i = 0; i < want.size(); ++i) {
      // A result that cancels to almost nothing is judged against the size of its terms.
      const Tensor floor = full({1}, std::sqrt(want[i].numel()), DType::f32, test_device());
      const auto padded = [&](const Tensor& x) { return cat({x.to(DType::f32).flatten(), floor}, 0); };
      if (const double error = relative_error(padded(got[i]), padded(want[i])); error > tolerance)
        return ::testing::AssertionFailure() << "program " << seed << ", result " << i << ": " << error << '\n'
                                             << plans;
    }
  }
  return ::testing::AssertionSuccess();
}

TEST(RandomPrograms, AgreeInFp32) { EXPECT_TRUE(all_agree(Precision::fp32, 2e-5)); }
TEST(RandomPrograms, AgreeInBf16) { EXPECT_TRUE(all_agree(Precision::bf16, 6 * 0x1p-7)); }
TEST(RandomPrograms, AgreeInFp16) { EXPECT_TRUE(all_agree(Precision::fp16, 6 * 0x1p-10)); }

TEST(RandomPrograms, AgreeWithChainsAsEpilogues) {
  const compiler::ChainingEveryProduct everywhere;
  EXPECT_TRUE(all_agree(Precision::fp16, 6 * 0x1p-10));
}

/// While it lives, `fault` spoils each call of a contract before it runs.
template <class Contract>
class Planted {
 public:
  explicit Planted(void (*fault)(Contract&)) {
    fault_ = fault, sound_ = table();
    table().template add<Contract>([](const kernels::Context& context, const Contract& call) {
      Contract spoiled = call;
      fault_(spoiled);
      sound_.run(context, spoiled);
    });
  }
  Planted(const Planted&) = delete;
  ~Planted() { table() = sound_; }

 private:
  static kernels::KernelTable& table() { return device_state(test_device()).backend->kernels; }

  static inline void (*fault_)(Contract&);
  static inline kernels::KernelTable sound_;
};

TEST(RandomPrograms, NoticeAChainThatReadsTheWrongValue) {
  const Planted<kernels::PointwiseChain> fault([](kernels::PointwiseChain& chain) {
    if (chain.steps.size() > 3) chain.steps.back().arguments[0] = 0;
  });
  EXPECT_FALSE(all_agree(Precision::fp32, 2e-5));
}

TEST(RandomPrograms, NoticeAnEpilogueThatIsLost) {
  const Planted<kernels::Gemm> fault([](kernels::Gemm& gemm) {
    if (gemm.epilogue.bias) gemm.epilogue.addend = {};  // only the compiler gives these programs both
  });
  EXPECT_FALSE(all_agree(Precision::fp32, 2e-5));
}

TEST(RandomPrograms, NoticeAChainedProductThatLosesItsBias) {
  if (test_device() != Device::cpu()) GTEST_SKIP() << "a GPU runs too few programs";
  const compiler::ChainingEveryProduct everywhere;
  const Planted<kernels::ChainedGemm> fault([](kernels::ChainedGemm& call) { call.product.epilogue.bias = {}; });
  EXPECT_FALSE(all_agree(Precision::fp16, 6 * 0x1p-10));
}

}  // namespace
}  // namespace kinema::testing
