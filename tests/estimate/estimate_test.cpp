// The estimates against an H100's timings of commit d1d6ecf. h100_calls.tsv has each distinct call of the six published
// steps in bf16, with the sum of its kernels' times. Its operands are in the order of that commit's contracts.
#include "kernels/estimate/estimate.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <sstream>

#include "kernels/attention/attention.h"
#include "kernels/body/body.h"
#include "kernels/common/error.h"
#include "kernels/conv/depthwise.h"
#include "kernels/index/index.h"
#include "kernels/linear_attention/linear_attention.h"
#include "kernels/norm/group_norm.h"
#include "kernels/norm/norm.h"
#include "kernels/pointwise/pointwise.h"
#include "kernels/random/random.h"
#include "kernels/reduce/reduce.h"
#include "kernels/resample/resample.h"
#include "kernels/resample/shuffle.h"
#include "kernels/vq/vq.h"

namespace kinema::kernels {
namespace {

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

Dims dims_of(const std::string& text) {
  Dims dims;
  for (const std::string& size : split(text, 'x')) dims.push_back(std::stoll(size));
  return dims;
}

/// "bf16[2x3]", "f32[2x3/0x1]" with its strides, or "-" if it is absent.
View view_of(const std::string& text) {
  if (text == "-") return {};
  const size_t bracket = text.find('[');
  int dtype = 0;
  while (to_string(static_cast<DType>(dtype)) != text.substr(0, bracket)) ++dtype;
  std::vector<std::string> lists = split(text.substr(bracket + 1, text.size() - bracket - 2), '/');
  View view = dense_view(nullptr, static_cast<DType>(dtype), lists.empty() ? Dims{1} : dims_of(lists[0]));
  if (lists.size() > 1) view.strides = dims_of(lists[1]);
  return view;
}

/// A contract with no model of its own.
struct Unmodelled {
  static constexpr std::string_view kName = "unmodelled";
  double given_flops, given_bytes;

  double flops() const { return given_flops; }
  double bytes() const { return given_bytes; }
};

class Recorded {
 public:
  Recorded(std::string name, const std::string& operands, double flops = 0, double bytes = 0)
      : name_(std::move(name)), operands_(operands), flops_(flops), bytes_(bytes) {
    for (const std::string& word : split(operands, ' ')) {
      if (word == "-" || word.ends_with(']')) v_.push_back(view_of(word));
    }
    v_.resize(16);
  }

  double microseconds(bool as_timed) const {
    const auto of = [&](const auto& call) { return 1e6 * estimate(call, {has("tf32"), as_timed}).seconds; };
    const std::vector<View>& v = v_;
    const Dropout dropout{has("dropout") ? 0.1F : 0};
    if (name_ == "gemm") return of(Gemm{v[0], v[1], v[2], {v[3], v[4]}});
    if (name_ == "conv_forward") return of(ConvForward{v[0], v[1], v[2], geometry(), {v[3], v[4]}});
    if (name_ == "conv_data_gradient") return of(ConvDataGradient{v[0], v[1], v[2], geometry(), {v[3], v[4]}});
    if (name_ == "conv_filter_gradient") return of(ConvFilterGradient{v[0], v[1], v[2], geometry()});
    if (name_ == "nearest_code") return of(NearestCode{v[0], v[1], v[2]});
    if (name_ == "attention_forward") return of(AttentionForward{v[0], v[1], problem(2, flops_, dropout)});
    if (name_ == "attention_backward")
      return of(AttentionBackward{v[0], v[1], v[2], v[3], v[4], v[5], problem(6, flops_ / 2, dropout)});
    if (name_ == "layer_norm_forward")
      return of(
          LayerNormForward{.y = v[0], .sum = v[1], .x = v[4], .residual = v[5], .dropout = dropout, .skip = v[8]});
    if (name_ == "layer_norm_backward")
      return of(LayerNormBackward{.ds = v[0], .dx = v[1], .dy = v[4], .s = v[5], .addend = v[6], .dropout = dropout});
    if (name_ == "channel_moments") return of(ChannelMoments{v[0], v[1], v[2]});
    if (name_ == "batch_norm_forward") return of(BatchNormForward{.y = v[0], .x = v[1], .skip = v[6]});
    if (name_ == "batch_norm_sums") return of(BatchNormSums{v[0], v[1], v[2], v[3]});
    if (name_ == "batch_norm_backward") return of(BatchNormBackward{v[0], v[1], v[2], v[3]});
    if (name_ == "group_norm_forward") return of(GroupNormForward{v[0], v[1]});
    if (name_ == "reduce") return of(Reduce{Reduction::sum, v[0], v[1]});
    if (name_ == "dropout") return of(ApplyDropout{v[0], v[1], v[2]});
    if (name_ == "depthwise") return of(Depthwise{v[0], v[1], v[2], v[3], v[4]});
    if (name_ == "depthwise_filter_gradient") return of(DepthwiseFilterGradient{v[0], v[1], v[2]});
    if (name_ == "regroup") return of(Regroup{v[0], v[1], v[2]});
    if (name_ == "max_pool_forward") return of(MaxPoolForward{v[0], v[1], v[2]});
    if (name_ == "max_pool_backward") return of(MaxPoolBackward{v[0], v[1], v[2]});
    if (name_ == "segment_sum") return of(SegmentSum{v[0], v[1], v[2], v[3]});
    if (name_ == "random_fill") return of(RandomFill{v[0]});
    if (name_ == "linear_attention_forward") return of(LinearAttentionForward{v[0], v[1]});
    if (name_ == "linear_attention_backward") return of(LinearAttentionBackward{v[0], v[1], v[2]});
    if (name_ == "kinematic_chain") return of(KinematicChain{v[0], v[1], v[2], v[3]});
    if (name_ == "kinematic_chain_backward")
      return of(KinematicChainBackward{v[0], v[1], v[2], v[3], v[4], v[5], v[6]});
    if (name_ == "skin") return of(Skin{v[0], v[1], v[2]});
    if (name_ == "skin_backward") return of(SkinBackward{v[0], v[1], v[2], v[3], v[4]});
    for (const char* other : {"adam", "cross_entropy", "gated backward", "gather", "random_rows", "rotation"}) {
      if (name_.starts_with(other)) return of(Unmodelled{flops_, bytes_});
    }
    return of(pointwise());
  }

 private:
  bool has(const char* word) const { return operands_.find(concat(' ', word)) != std::string::npos; }

  ConvGeometry geometry() const {
    const auto after = [&](const std::string& word) {
      const Dims dims = dims_of(split(operands_.substr(operands_.find(word) + word.size()), ' ')[0]);
      return std::array{static_cast<int>(dims[0]), static_cast<int>(dims[1]), static_cast<int>(dims[2])};
    };
    return {after("stride"), after("pad")};
  }

  AttentionProblem problem(int first, double flops, const Dropout& dropout) const {
    const View& q = v_[first];
    const BlockSparsity sparsity{.block = has("block") ? 32 : 0,
                                 .allowed_pairs = flops / 4 / static_cast<double>(q.sizes.with(3, 1).product())};
    return {q, v_[first + 1], v_[first + 2], 1, {has("causal"), sparsity}, dropout, v_[first + 3]};
  }

  Pointwise pointwise() const {
    const bool is_activation = name_.starts_with("gelu") || name_.ends_with("glu") || name_ == "silu";
    return {is_activation ? fn::Functions::index_of<fn::Gelu>() : fn::Functions::index_of<fn::Add>(),
            size_of(v_[0].dtype) == 8 ? v_[0].dtype : DType::f32,
            v_[0],
            {{{v_[1]}, {v_[2]}, {v_[3]}}}};
  }

  std::string name_, operands_;
  double flops_, bytes_;
  std::vector<View> v_;
};

TEST(Estimates, ComeWithinATenthOfTheSixTimedSteps) {
  const std::map<std::string, double> milliseconds{{"vqvae", 96.9}, {"videogpt", 302}, {"egoallo", 43.5},
                                                   {"dcae", 40.3},  {"genmo", 278},    {"vpp", 485}};
  std::map<std::string, double> sums, errors;
  std::ifstream file("tests/estimate/h100_calls.tsv");
  std::string line;
  for (std::getline(file, line); std::getline(file, line);) {
    const std::vector<std::string> row = split(line, '\t');
    const double count = std::stod(row[2]), timed = std::stod(row[3]);
    const double estimated = Recorded(row[1], row[6], std::stod(row[4]), std::stod(row[5])).microseconds(true);
    sums[row[0]] += count * estimated / 1e3;
    errors[row[0]] += count * std::abs(estimated - timed) / 1e3;
  }
  for (const auto& [step, timed] : milliseconds) {
    std::printf("%-9s timed %5.1f ms, estimated %5.1f; its calls' errors add up to %.0f%%\n", step.c_str(), timed,
                sums[step], 100 * errors[step] / timed);
    EXPECT_NEAR(sums[step], timed, 0.1 * timed) << step;
    EXPECT_LT(errors[step], 0.2 * timed) << step << " is near only because its errors cancel";
  }
}

/// No constant was fitted to these.
TEST(Estimates, HoldForShapesThatNoStepHas) {
  struct Timed {
    const char *name, *operands;
    double microseconds;
  };
  for (const auto& [name, operands, timed] : std::initializer_list<Timed>{
           {"gemm", "bf16[1x262144x1536] bf16[1x262144x512] bf16[1x512x1536]", 630.7},
           {"gemm", "bf16[1x33024x1536] bf16[1x33024x512] bf16[1x512x1536]", 91.9},
           {"gemm", "bf16[1x30720x3072] bf16[1x30720x1024] bf16[1x1024x3072]", 267.9},
           {"gemm", "bf16[1x61440x4096] bf16[1x61440x1024] bf16[1x1024x4096]", 721},
           {"conv_forward", "bf16[128x1x16x16x512] bf16[128x1x16x16x512] bf16[512x1x3x3x512] stride1x1x1 pad0x1x1",
            211},
           {"conv_forward", "bf16[128x1x32x32x256] bf16[128x1x32x32x256] bf16[256x1x3x3x256] stride1x1x1 pad0x1x1",
            209},
           {"gelu", "bf16[268435456] bf16[268435456]", 628},
           {"layer_norm_forward", "bf16[1x61440x1024] - - - bf16[1x61440x1024]", 168},
           {"depthwise", "bf16[32x16x16x4096] bf16[32x16x16x4096] f32[3x3x4096]", 200}}) {
    EXPECT_NEAR(Recorded(name, operands).microseconds(true), timed, 0.15 * timed) << name << ' ' << operands;
  }
}

TEST(Estimates, OfTheNewerKernelsAreNearTheirPrototypes) {
  const auto expect = [](const char* name, const std::string& operands, double timed) {
    EXPECT_NEAR(Recorded(name, operands).microseconds(false), timed, 0.15 * timed) << name << ' ' << operands;
  };
  expect("gelu", "bf16[67633152] bf16[67633152]", 90.5);
  expect("layer_norm_forward", "bf16[1x131072x320] - - - bf16[1x131072x320]", 60.2);
  expect("layer_norm_backward", "bf16[1x33024x512] - - - bf16[1x33024x512] bf16[1x33024x512]", 38.8);
  expect("reduce", "f32[1x1024] bf16[1x30720x1024]", 23.6);
  const std::string heads = "bf16[256x1x4x129x128] ";
  expect("attention_forward", heads + "- " + heads + heads + heads + "f32[129x128]", 54);
}

TEST(Estimates, OfAContractWithoutAModelFollowItsRoofline) {
  EXPECT_NEAR(estimate(Unmodelled{0, 3e9}).seconds, 1.05e-3, 0.01e-3);
  EXPECT_NEAR(estimate(Unmodelled{778e9, 0}).seconds, 1.05e-3, 0.01e-3);
}

TEST(Estimates, NameTheOperandsThatArePresent) {
  const Gemm product{view_of("f32[1x2x8]"), view_of("bf16[1x2x16]"), view_of("bf16[1x16x8]"), {view_of("f32[8]")}};
  EXPECT_EQ(estimate(product).operands, "f32[1x2x8] bf16[1x2x16] bf16[1x16x8] f32[8]");
}

}  // namespace
}  // namespace kinema::kernels
