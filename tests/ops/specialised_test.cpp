// The kernels that NVRTC compiles: that they are right, and when they run.
#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>

#include "engine/core/dispatch.h"
#include "engine/core/graph.h"
#include "engine/core/random.h"
#include "kernels/jit/ahead.h"
#include "tests/ops/judge.h"
#include "tests/support/compare.h"

namespace kinema::testing {
namespace {

const Device kGpu = Device::cuda();

/// So many floats in, and as many out, are the least that is specialised by default.
constexpr int64_t kLeast = 1 << 18;

/// So far, of the kernels with that text in their mangled names. Null on a real GPU.
const auto launches = reinterpret_cast<uint64_t (*)(const char*)>(dlsym(RTLD_DEFAULT, "kinema_sim_launches"));

/// KINEMA_CUDA_JIT, for a scope.
struct Jit {
  explicit Jit(const char* choice) { setenv("KINEMA_CUDA_JIT", choice, 1); }
  ~Jit() { unsetenv("KINEMA_CUDA_JIT"); }
  Jit(const Jit&) = delete;
  Jit& operator=(const Jit&) = delete;
};

struct Case {
  OpCase op_case;
  std::vector<const char*> kernels;  ///< some that it must launch
  const char* in_16_bits = nullptr;  ///< and one more
};
using Cases = std::vector<Case>;

/// Names are of the table's tests, or else of what its families make.
void add(Cases& list, const std::vector<const char*>& kernels, std::initializer_list<const char*> names) {
  static const CaseTable table;
  for (const char* name : names) {
    const auto found = std::ranges::find(cases(), name, &OpCase::name);
    list.push_back({found != cases().end() ? *found : table.named(name), kernels});
  }
}

const std::vector<const char*> kRows{"row_norm_kernel", "row_norm_backward_kernel"};

void add_depthwise(Cases& list, const char* name) {
  add(list, {"depthwise_taps_kernel"}, {name});
  list.back().in_16_bits = "depthwise_run_kernel";
}

/// The published models' calls, with few rows, for check_fingerprints.py.
Cases published_cases() {
  Cases list;
  add(list, {"3Map"}, {"pointwise/gelu 3x776", "pointwise/gelu_tanh 3x776", "pointwise/gelu_sigmoid 3x776"});
  add(list, {"3Map", "GatedGradient"}, {"pointwise/geglu 3x2560"});
  const auto points = [](const Tensors& x) { return x[0].narrow(1, 1, 437) - x[1]; };
  list.push_back({{"pointwise/points", {activation({4, 440, 3}), weight({4, 1, 3})}, points, points}, {"MapElements"}});
  const auto stream = [](const Tensors& x) { return (x[0] + x[1] * x[2]).to(x[1].dtype()) + x[1]; };
  list.push_back(
      {{"pointwise/stream", {weight({3, 776}), activation({3, 776}), weight({776})}, stream, stream}, {"3Map"}});
  add(list, {"Dropped"}, {"random/dropout 3x776"});
  const auto drop = [](const Tensors& x) { return dropout(x[0], {0.2}); };
  const auto plain_drop = [](const Tensors& x) { return x[0] * dropout_factors(x[0], 0.2); };
  list.push_back({{"random/dropout alone", {activation({3, 776})}, drop, plain_drop, {}, true}, {"Dropped"}});
  add(list, kRows,
      {"norm/layer 1x19x320", "norm/layer 1x19x512", "norm/layer 1x11x640", "norm/layer 1x11x1280",
       "norm/add_layer 1x11x1024", "norm/add_layer 1x11x384", "norm/rms 1x11x256 skip",
       "norm/add_layer 1x11x512 dropout"});
  const auto sums = [](const Tensors& x) { return sum(x[0], {0}); };
  list.push_back({{"reduce/columns", {activation({131, 1024})}, sums}, {"ColumnSums"}});
  add(list, {"SumOfRows"}, {"reduce/sum 7x2056 over 0"});
  add(list, {"Moments", "9GroupNormI"}, {"norm/group 1x320x17x16 in 32 silu"});
  add(list, {"Moments", "BatchSums", "9BatchNormI", "BatchGradient"}, {"norm/batch 1x240x261 relu"});
  add(list, {"Regrouped"}, {"shuffle/down 1x64x2x6 to 128", "shuffle/up 1x128x1x3 to 64"});
  add(list, {"7MaxPoolI", "MaxPoolGradient"},
      {"resample/max_pool 1x16x4x6 k2x2", "resample/max_pool 1x16x2x6x8 k1x3x3"});
  add_depthwise(list, "conv/grouped 2x264x5x7 by 264x1x3x3");
  return list;
}

/// Rows are whole packs, but fill no warp, team or tile.
Cases ragged_cases() {
  Cases list;
  for (OpCase op_case : cases()) {  // every function, with the table's rows of 67 made 72
    const bool has_floats = op_case.inputs[0].kind <= Input::Kind::constant;
    const Dims last = op_case.inputs.back().shape;
    if (!op_case.name.starts_with("pointwise/") || !has_floats || last.empty() || last[-1] != 67) continue;
    if (op_case.name == "pointwise/less" || op_case.name == "pointwise/greater_equal") continue;  // they make masks
    for (Input& input : op_case.inputs) {
      if (input.shape[-1] == 67) input.shape = input.shape.with(-1, 72);
    }
    list.push_back({op_case, {"3Map"}});
  }
  const auto broadcast = [](const Tensors& x) { return x[0].narrow(3, 8, 24) * x[1] + x[2]; };
  list.push_back({{"pointwise/four axes",
                   {activation({2, 3, 5, 40}), weight({2, 1, 5, 1}), activation({3, 1, 24})},
                   broadcast,
                   broadcast},
                  {"3Map"}});
  for (const char* name : {"pointwise/add_row", "pointwise/where", "pointwise/less", "pointwise/geglu 9x302"}) {
    add(list, {"MapElements"}, {name});
    list.back().op_case.name += " by elements";
  }
  add_depthwise(list, "conv/grouped 3x16x2x1 by 16x1x3x3");
  add_depthwise(list, "conv/grouped 2x8x24x25 by 8x1x3x1");
  add_depthwise(list, "conv/grouped 1x40x3x9 by 40x1x1x3");
  add(list, {"7MaxPoolI", "MaxPoolGradient"}, {"resample/max_pool 2x24x7x5 k3x3", "resample/max_pool 3x8x5x9 k2x3"});
  add(list, {"GatedGradient"}, {"pointwise/swiglu 9x304"});
  add(list, {"Dropped"}, {"random/dropout 2x40x64 onto f32"});
  add(list, {"ColumnSums"}, {"reduce/sum 1100x24 over 0", "reduce/sum 3x301x136 over 1", "reduce/sum 2x70x8 over 1"});
  const auto squares = [](const Tensors& x) { return sum_of_squares(x[0], {0}); };
  list.push_back({{"reduce/sum_of_squares", {activation({300, 40})}, squares}, {"ColumnSums"}});
  const auto means = [](const Tensors& x) { return mean(x[0], {0}) + mean(x[1], {0}); };
  list.push_back(
      {{"reduce/means", {activation({300, 40}), activation({3, 40})}, means, means}, {"ColumnSums", "SumOfRows"}});
  add(list, kRows,
      {"norm/layer 3x41x64 per sample", "norm/layer 2x150x8 relu", "norm/layer 1x5x1160",
       "norm/layer 2x3x4096 per sample", "norm/layer 110x70x136 per sample relu", "norm/add_layer 2x9x40",
       "norm/add_layer 2x13x776 dropout", "norm/rms 2x19x264 skip", "norm/rms 150x16 relu"});
  add(list, {"Moments", "BatchSums", "total_kernel", "9BatchNormI", "BatchGradient"},
      {"norm/batch 3x16x900", "norm/batch 2x48x3x9x11 relu"});
  add(list, {"Regrouped"},
      {"shuffle/down 3x6x6x10 to 24", "shuffle/down 2x48x6x10 to 24", "shuffle/up 3x40x3x5 to 10",
       "shuffle/up 2x8x3x7 to 16"});
  add(list, {"Moments", "9GroupNormI"}, {"norm/group 3x24x5x3 in 3", "norm/group 2x1304x3x7 in 8 silu"});
  return list;
}

class Specialised : public ::testing::TestWithParam<Case> {
 public:
  static std::string name_of(const ::testing::TestParamInfo<Case>& info) {
    std::string name = info.param.op_case.name;
    std::ranges::replace_if(
        name, [](char c) { return std::isalnum(c) == 0; }, '_');
    return name;
  }

 protected:
  static void check(Precision precision) {
    auto [op_case, kernels, in_16_bits] = GetParam();
    if (in_16_bits != nullptr && precision != Precision::fp32) kernels.push_back(in_16_bits);
    const auto count = [](const char* kernel) { return launches != nullptr ? launches(kernel) : 0; };
    std::vector<uint64_t> before(kernels.size());
    std::ranges::transform(kernels, before.begin(), count);
    const Jit jit("always");
    EXPECT_TRUE(judge(op_case, precision));
    for (size_t i = 0; launches != nullptr && i < kernels.size(); ++i) {
      EXPECT_GT(count(kernels[i]), before[i]) << kernels[i] << " did not run";
    }
  }
};

void PrintTo(const Case& given, std::ostream* out) { *out << given.op_case.name; }

TEST_P(Specialised, fp32) { check(Precision::fp32); }
TEST_P(Specialised, bf16) { check(Precision::bf16); }
TEST_P(Specialised, fp16) { check(Precision::fp16); }

INSTANTIATE_TEST_SUITE_P(Published, Specialised, ::testing::ValuesIn(published_cases()), Specialised::name_of);
INSTANTIATE_TEST_SUITE_P(Ragged, Specialised, ::testing::ValuesIn(ragged_cases()), Specialised::name_of);

Tensor noise(const Dims& shape, DType dtype) {
  const RandomScope draws(0, 0, Device::cpu());
  return random_normal("noise", shape).to(dtype).to(kGpu);
}

/// Results of 16 bits take shortcuts, which must not lose a NaN or make one.
TEST(Activations, MeetTheEndsOfTheRangeAsTheGeneralKernelsDo) {
  const Tensor x = from_vector<float>({NAN, -INFINITY, -3e38F, -200, 0, 200, 3e38F, INFINITY}, kGpu).to(DType::bf16);
  using Activate = Tensor (*)(const Tensor&);
  for (const Activate activate : std::initializer_list<Activate>{gelu, gelu_tanh, gelu_sigmoid, silu, mish, sigmoid}) {
    const std::vector<float> general = activate(x).to_vector<float>();
    const Jit jit("always");
    const std::vector<float> specialised = activate(x).to_vector<float>();
    for (size_t i = 0; i < general.size(); ++i) {
      EXPECT_TRUE(specialised[i] == general[i] || (std::isnan(specialised[i]) && std::isnan(general[i])))
          << specialised[i] << " for " << general[i] << ", at " << i;
    }
  }
}

TEST(Casts, AgreeWithTheCpuForEveryType) {
  const Jit jit("always");
  const Tensor counts = arange(35).reshape({5, 7});
  for (const DType other : {DType::bf16, DType::f16, DType::f64, DType::i64, DType::i32, DType::u8, DType::boolean}) {
    for (const auto& [from, to] : {std::pair(DType::f32, other), {other, DType::f32}}) {
      const Tensor x = counts.to(from);
      EXPECT_EQ(x.to(kGpu).narrow(1, 0, 5).to(to).to_vector<double>(), x.narrow(1, 0, 5).to(to).to_vector<double>())
          << concat(from, " to ", to);
    }
  }
}

TEST(LayerNorm, AConstantRowGivesItsBiasAndANanFillsItsRow) {
  const Jit jit("always");
  const Tensor x = full({2, 24}, 1234.567, DType::f32, kGpu), bias = noise({24}, DType::f32);
  x.narrow(0, 1, 1).narrow(1, 5, 1).fill_(NAN);
  const Tensor y = layer_norm(x, ones({24}, DType::f32, kGpu), bias, {0, 1e-5});
  EXPECT_EQ(y.select(0, 0).to_vector<float>(), bias.to_vector<float>());
  EXPECT_TRUE(std::ranges::all_of(y.select(0, 1).to_vector<float>(), [](float value) { return std::isnan(value); }));
}

/// No other test has this width, so its kernel is new.
TEST(Graphs, MayBeTheFirstToUseAKernel) {
  const Jit jit("always");
  const Tensor x = noise({5, 88}, DType::f32), gain = noise({88}, DType::f32);
  Tensor y;
  Graph graph(kGpu, [&] { y = layer_norm(x, gain, gain); });
  graph.launch();
  EXPECT_EQ(y.to_vector<float>(), layer_norm(x, gain, gain).to_vector<float>());
}

/// On either route. kernel_cache_test.py runs this with caches in all states, and without NVRTC.
TEST(LargeCalls, AreRight) {
  const Tensor x = noise({kLeast}, DType::f32), on_cpu = x.to(Device::cpu());
  EXPECT_EQ(relative_error(relu(x) * x, relu(on_cpu) * on_cpu), 0);
}

class Rule : public ::testing::Test {
 protected:
  void SetUp() override {
    if (launches == nullptr) GTEST_SKIP() << "only the simulator counts launches";
  }

  static bool is_specialised(const Tensor& x) {
    const uint64_t before = launches("flat_kernel");
    EXPECT_EQ(relative_error(relu(x), relu(x.to(Device::cpu()))), 0);
    return launches("flat_kernel") > before;
  }
};

TEST_F(Rule, TakesCallsFromTwoMebibytes) {
  EXPECT_FALSE(is_specialised(noise({kLeast - 8}, DType::f32)));
  EXPECT_TRUE(is_specialised(noise({kLeast}, DType::f32)));
}

TEST_F(Rule, LeavesARowThatIsNotWholeAlignedPacks) {
  const Tensor x = noise({24}, DType::f32), doubles = noise({24}, DType::f64);
  const Jit jit("always");
  EXPECT_TRUE(is_specialised(x.narrow(0, 4, 16)));
  EXPECT_FALSE(is_specialised(x.narrow(0, 2, 16)));
  EXPECT_FALSE(is_specialised(x.narrow(0, 4, 12)));
  EXPECT_FALSE(is_specialised(doubles));
}

TEST_F(Rule, CanBeSwitchedOff) {
  const Tensor x = noise({kLeast}, DType::f32);
  {
    const Jit jit("off");
    EXPECT_FALSE(is_specialised(x));
  }
  const Jit jit("no");
  EXPECT_THROW(relu(x), InputError);
}

TEST(Specialising, AheadFillsTheCacheAndLaunchesNothing) {
  if (launches == nullptr) GTEST_SKIP();
  const Jit always("always");
  const std::filesystem::path folder = std::filesystem::path(::testing::TempDir()) / concat("ahead-", getpid());
  const char* given = std::getenv("XDG_CACHE_HOME");
  const std::string before = given != nullptr ? given : "";
  setenv("XDG_CACHE_HOME", folder.c_str(), 1);
  const Tensor x = empty({1, 1096}, DType::bf16, kGpu), out = empty({1, 1096}, DType::f16, kGpu);
  const kernels::Reduce sums[] = {{kernels::Reduction::sum, out, x.expand({1, 9, 1096})},
                                  {kernels::Reduction::sum, out, x.expand({1, 11, 1096})}};
  const uint64_t launched = launches("");
  detail::Launch(kGpu).run(kernels::CompileAhead{{&sums[0], &sums[1]}});
  given != nullptr ? setenv("XDG_CACHE_HOME", before.c_str(), 1) : unsetenv("XDG_CACHE_HOME");
  EXPECT_EQ(launches(""), launched);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder / "kinema/kernels"), {}), 2);
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace kinema::testing
