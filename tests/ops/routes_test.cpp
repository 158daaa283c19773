// The choice between kernels: the rule, the check, the autotuner and graphs. A route is found once in a
// process, so each test has shapes of its own. ops_test.cudnn holds the results to their definitions.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "engine/autograd/autograd.h"
#include "engine/core/graph.h"
#include "engine/core/graphed.h"
#include "engine/core/launch.h"
#include "engine/core/layout.h"
#include "engine/core/random.h"
#include "kernels/conv/conv.h"
#include "kernels/conv/splits.h"
#include "kernels/route/route.h"
#include "tests/ops/op_case.h"
#include "tests/support/compare.h"

namespace kinema::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

const Device kGpu = Device::cuda();

/// Of cuDNN's plans, so far. Null on a real GPU.
const auto executions = reinterpret_cast<uint64_t (*)()>(dlsym(RTLD_DEFAULT, "kinema_sim_cudnn_executions"));

struct Outcome {
  uint64_t plans_run;
  std::string notes;
  Tensor result;
};

Outcome observe(const std::function<Tensor()>& work) {
  const uint64_t before = executions();
  ::testing::internal::CaptureStderr();
  const Tensor result = work();
  return {executions() - before, ::testing::internal::GetCapturedStderr(), result};
}

bool same_bits(const Tensor& a, const Tensor& b) { return relative_error(a, b) == 0; }

Tensor noise(const std::string& name, const Dims& shape, DType dtype) {
  const RandomScope draws(0, 0, Device::cpu());
  return random_normal(name, shape).to(dtype).to(kGpu);
}

OpCase named(const std::string& name) {
  static const CaseTable table;
  return table.named(name);
}

/// The forward direction of a case.
Outcome forward(const std::string& name, Precision precision = Precision::bf16) {
  const OpCase op_case = named(name);
  const PrecisionScope scope(precision);
  const Tensors arguments =
      make_arguments(op_case, make_values(op_case, dtype_of(precision)), dtype_of(precision), kGpu);
  const RandomScope draws(kSeed, kStep, kGpu);
  return observe([&] { return op_case.op(arguments).detach(); });
}

/// Every direction of a case, on memory that nothing has written: for KINEMA_SIM_ENDS_ONLY.
uint64_t plans_at_full_size(const std::string& name, Precision precision = Precision::bf16) {
  const OpCase op_case = named(name);
  const PrecisionScope scope(precision);
  const RandomScope draws(kSeed, kStep, kGpu);
  Tensors arguments;
  for (const Input& input : op_case.inputs) {
    const Dims strides = input.channels_last ? channels_last_strides(input.shape) : contiguous_strides(input.shape);
    const DType dtype = input.kind == Input::Kind::activation ? dtype_of(precision) : DType::f32;
    arguments.push_back(leaf(empty_strided(input.shape, strides, dtype, kGpu)));
  }
  return observe([&] {
           const Tensor output = op_case.op(arguments);
           backward(output, {empty_like(output)});
           return output;
         })
      .plans_run;
}

std::string small_conv(int batch) { return concat("conv/", batch, "x16x6x6 to 24 k3x3 s1x1 relu"); }

class Routes : public ::testing::Test {
 protected:
  void SetUp() override {
    if (executions == nullptr) GTEST_SKIP() << "only the simulator counts cuDNN's work and plants its faults";
    fs::remove_all(cache);
    set("XDG_CACHE_HOME", cache);
  }
  void TearDown() override {
    for (const std::string& variable : variables_) unsetenv(variable.c_str());
    fs::remove_all(cache);
  }

  void set(const std::string& variable, const std::string& value) {
    setenv(variables_.emplace_back(variable).c_str(), value.c_str(), 1);
  }
  void choose(const std::string& mode) { set("KINEMA_CUDA_CUDNN", mode); }
  void plant(const std::string& trouble) { set("KINEMA_SIM_CUDNN", trouble); }

  /// With the trouble gone, the shape stays with our kernels, and there is no second note.
  std::string notes_on_falling_back(const std::string& name, const std::string& trouble) {
    choose("off");
    const Outcome own = forward(name);
    choose("always");
    plant(trouble);
    const Outcome first = forward(name);
    plant("");
    const Outcome second = forward(name);
    EXPECT_TRUE(same_bits(first.result, own.result) && same_bits(second.result, own.result));
    EXPECT_EQ(second.plans_run, 0);
    EXPECT_EQ(second.notes, "");
    return first.notes;
  }

  const fs::path cache = fs::temp_directory_path() / concat("kinema-routes-", getpid());

 private:
  std::vector<std::string> variables_;
};

/// It runs in a new process, where the library has not been asked for.
TEST_F(Routes, TheLibraryIsLoadedOnlyWhenWantedAndMayBeAbsent) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto without_the_library = [&] {
    forward(small_conv(1));
    std::fprintf(stderr, "loaded: %d\n", dlopen("libcudnn.so.9", RTLD_LAZY | RTLD_NOLOAD) != nullptr);
    set("KINEMA_CUDNN_LIBRARY", cache / "absent.so");
    choose("fast");
    std::fputs(forward(small_conv(1)).notes.c_str(), stderr);
    choose("always");
    try {
      conv(noise("x", {1, 8, 4, 4}, DType::f32), noise("w", {8, 8, 3, 3}, DType::f32), {});
    } catch (const InputError& error) {
      std::fputs(error.what(), stderr);
    }
    std::_Exit(0);
  };
  EXPECT_EXIT(without_the_library(), ::testing::ExitedWithCode(0),
              "loaded: 0\nnote: cuDNN did not load, so our kernels take every shape: .*absent.so.*\n"
              "KINEMA_CUDA_CUDNN is always, but cuDNN did not load");
}

TEST_F(Routes, AnUnknownSettingIsRefused) {
  choose("yes");
  EXPECT_THAT(
      [] {
        conv(noise("x", {1, 8, 4, 4}, DType::f32), noise("w", {8, 8, 3, 3}, DType::f32), {});
      },
      ::testing::ThrowsMessage<InputError>(HasSubstr("must be auto, fast, always or off, got 'yes'")));
}

TEST_F(Routes, TheRuleSendsLargeDenseShapesToCudnn) {
  set("KINEMA_SIM_ENDS_ONLY", "1");
  set("KINEMA_CUDNN_CHECK", "off");
  set("KINEMA_CUDA_AUTOTUNE", "off");
  const std::string large = "conv/32x240x8x32x32 to 128 k3x3x3 s1x1x1";
  EXPECT_EQ(plans_at_full_size(large), 2);  // the 16-bit filter's gradient is ours
  EXPECT_EQ(plans_at_full_size(large, Precision::tf32), 3);
  EXPECT_EQ(plans_at_full_size("conv/transposed 32x240x16x16 to 240 k4x4 s2x2 relu"), 2);
  EXPECT_EQ(plans_at_full_size("conv/128x256x32x32 to 256 k3x3 s1x1"), 2);
  EXPECT_EQ(plans_at_full_size("attention/64x1x5 L1024x1024 D64"), 1);
  for (const char* own : {"conv/1x64x16x16 to 64 k3x3 s1x1", "conv/32x3x16x64x64 to 240 k4x4x4 s2x2x2",
                          "conv/8x576x1x16x16 to 576 k3x3x3 s1x1x1", "attention/64x1x4 L129x129 D128",
                          "attention/2x1x4 L1024x1024 D64 causal", "attention/2x1x4 L1024x1024 D64 dropout"}) {
    EXPECT_EQ(plans_at_full_size(own), 0) << own;
  }
  const uint64_t exact = plans_at_full_size(large, Precision::fp32);

  const uint64_t forward_too = device_name(kGpu).find("H100") == std::string::npos ? 2 : 1;
  for (const char* name : {"conv/64x512x16x16 to 512 k3x3 s1x1 relu", "conv/8x1280x16x8x8 to 1280 k3x1x1 s1x1x1",
                           "conv/64x512x16x16 to 128 k3x3 s1x1"}) {
    EXPECT_EQ(plans_at_full_size(name), forward_too) << name;
  }
  EXPECT_FALSE(fs::exists(cache / "kinema/routes"));
  choose("always");
  EXPECT_EQ(plans_at_full_size(large, Precision::fp32), exact + 1) << "the exact forward pass is ours";
  choose("off");
  EXPECT_EQ(plans_at_full_size(large), 0);
}

/// The times are an H100's, for the kernel alone, at DC-AE's shapes and the depths that it then had.
TEST(FilterGradients, AreSplitByTheirWholeCost) {
  struct Timed {
    int64_t tiles, slices, depth;
    double microseconds;
  };
  for (const auto& [tiles, slices, depth, microseconds] :
       {Timed{72, 256, 37, 118 + 48}, {18, 1024, 36, 119 + 28}, {144, 256, 86, 234 + 40}, {288, 64, 64, 136}}) {
    const kernels::cuda::SplitSum sum{tiles, 256, slices, 132};
    EXPECT_NEAR(sum.microseconds(depth) / microseconds, 1, 0.08) << tiles;
    double least = INFINITY;
    for (int64_t any = 1; any <= slices; ++any) least = std::min(least, sum.microseconds(any));
    EXPECT_LE(sum.microseconds(sum.cheapest_depth()), 1.05 * least) << tiles;
  }
}

TEST_F(Routes, OnlyTheFirstUseIsCheckedAndItHasTheSameBits) {
  choose("always");
  const std::pair<std::string, Precision> cases[] = {{small_conv(2), Precision::bf16},
                                                     {small_conv(2), Precision::fp16},
                                                     {small_conv(2), Precision::tf32},
                                                     {small_conv(2), Precision::fp32},
                                                     {"attention/2x3x2 L24x40 D16", Precision::bf16}};
  for (const auto& [name, precision] : cases) {
    SCOPED_TRACE(concat(name, ' ', precision));
    const Outcome first = forward(name, precision), second = forward(name, precision);
    EXPECT_EQ(first.plans_run, 2);
    EXPECT_EQ(second.plans_run, 1);
    EXPECT_EQ(first.notes, "");
    EXPECT_TRUE(same_bits(first.result, second.result));
  }
}

TEST_F(Routes, OursTakeOverOnOneWrongElement) {
  EXPECT_THAT(notes_on_falling_back(small_conv(3), "wrong"),
              HasSubstr("differs from ours, so our kernels take conv_forward bf16"));
  EXPECT_THAT(notes_on_falling_back("attention/1x1x2 L24x24 D8", "wrong"),
              HasSubstr("our kernels take attention_forward"));
}

TEST_F(Routes, OursTakeOverWithoutAPlan) { EXPECT_EQ(notes_on_falling_back(small_conv(4), "no_plan"), ""); }

TEST_F(Routes, OursTakeOverFromAPlanThatFails) {
  EXPECT_THAT(notes_on_falling_back(small_conv(5), "fails"),
              HasSubstr("failed to run a plan: CUDNN_STATUS_EXECUTION_FAILED"));
}

/// The ops reach few of these. Operands one element into their memory are too little aligned for cuDNN.
TEST_F(Routes, EveryEpilogueAtAnyAddress) {
  const auto operand = [](const std::string& name, const Dims& shape, DType dtype, int64_t offset) {
    const Tensor values = noise(name, {shape.product()}, dtype);
    const Tensor placed = empty({shape.product() + offset}, dtype, kGpu).narrow(0, offset, shape.product());
    placed.copy_(values);
    return placed.reshape(shape);
  };
  const Dims volume{1, 2, 3, 4, 8};
  const kernels::ConvGeometry same{.padding = {1, 1, 1}};
  for (const DType dtype : {DType::f32, DType::bf16}) {
    for (int variant = 0; variant < 24; ++variant) {
      const bool is_forward = variant & 1, has_bias = variant & 2, rectifies = variant & 4;
      const int addend = variant / 8;  // none, another tensor, or the output
      SCOPED_TRACE(concat(dtype, " variant ", variant));
      const auto convolve = [&](int64_t offset) {
        const Tensor y = operand("y", volume, dtype, offset), x = operand("x", volume, dtype, offset);
        const Tensor w = operand("w", {8, 3, 3, 3, 8}, dtype, offset), z = operand("z", volume, dtype, offset);
        const Tensor bias = operand("bias", {8}, DType::f32, offset);
        const kernels::Epilogue epilogue{has_bias ? bias : Tensor(),
                                         addend == 0   ? Tensor()
                                         : addend == 1 ? z
                                                       : y,
                                         rectifies ? Activation::relu : Activation::none};
        is_forward ? launch(kGpu, kernels::ConvForward{y, x, w, same, epilogue})
                   : launch(kGpu, kernels::ConvDataGradient{y, x, w, same, epilogue});
        return y;
      };
      choose("off");
      const Tensor own = convolve(0);
      choose("always");
      const Tensor aligned = convolve(0);
      const Outcome shifted = observe([&] { return convolve(1); });
      const bool would_round_twice = dtype == DType::bf16 && !is_forward && has_bias && addend > 0;
      EXPECT_EQ(shifted.plans_run, would_round_twice ? 0 : 1);
      EXPECT_TRUE(same_bits(shifted.result, aligned));
      EXPECT_LE(relative_error(aligned, own), dtype == DType::f32 ? 1e-5 : 0x1p-8);
    }
  }
}

TEST_F(Routes, AFilterGradientFrom16BitsIsNotRounded) {
  const Tensor x = noise("x", {2, 1, 6, 6, 16}, DType::bf16), dy = noise("dy", {2, 1, 4, 4, 8}, DType::bf16);
  const auto gradient = [&] {
    const Tensor dw = noise("dw", {8, 1, 3, 3, 16}, DType::f32);
    launch(kGpu, kernels::ConvFilterGradient{dw, x, dy, {}, true});
    return dw;
  };
  const Tensor own = gradient();
  choose("always");
  const Outcome routed = observe(gradient);
  EXPECT_EQ(routed.plans_run, 2);
  EXPECT_LE(relative_error(routed.result, own), 1e-5);
}

TEST_F(Routes, AttentionTakesAnyStrides) {
  const PrecisionScope precision(Precision::bf16);
  const Tensor q = noise("q", {3, 2, 2, 9, 16}, DType::bf16).permute({2, 1, 0, 3, 4});  // no two batch axes merge
  const Tensor k = noise("k", {1, 1, 1, 20, 16}, DType::bf16).expand({2, 2, 3, 20, 16});
  const Tensor v = noise("v", {2, 2, 3, 20, 11}, DType::bf16).narrow(4, 1, 8);
  const Tensor own = attention(q, k, v);
  choose("always");
  const Outcome routed = observe([&] { return attention(q, k, v); });
  EXPECT_EQ(routed.plans_run, 2);
  EXPECT_LE(relative_error(routed.result, own), 0x1p-7);
}

TEST_F(Routes, AttentionsBackwardPassIsCheckedAndAgreesWithOurs) {
  const PrecisionScope precision(Precision::bf16);
  const Tensor packed = noise("qkv", {2, 128, 3, 2, 64}, DType::bf16),
               dout = noise("dout", {2, 2, 128, 64}, DType::bf16);
  const auto gradient = [&](bool causal, const std::string& mode) {
    const Tensor qkv = leaf(packed);
    const auto part = [&](int i) { return qkv.select(2, i).transpose(1, 2); };
    choose("off");
    const Tensor out = attention(part(0), part(1), part(2), {.causal = causal});
    choose(mode);
    return observe([&] {
      backward(out, {dout});
      return gradient_of(qkv);
    });
  };
  const Outcome own = gradient(false, "off"), routed = gradient(false, "always");
  EXPECT_EQ(routed.plans_run, 2);
  EXPECT_EQ(routed.notes, "");
  EXPECT_LE(relative_error(routed.result, own.result), 0x1p-7);

  const Outcome own_causal = gradient(true, "off"), causal = gradient(true, "always");
  EXPECT_EQ(causal.plans_run, 2);
  EXPECT_EQ(causal.notes, "");
  EXPECT_LE(relative_error(causal.result, own_causal.result), 0x1p-7);

  plant("wrong");
  const Outcome wrong = observe([&] {
    const Tensor q = leaf(noise("q", {1, 1, 128, 64}, DType::bf16));
    backward(attention(q, q, q, {.causal = true}), {q.detach()});
    return q;
  });
  EXPECT_THAT(wrong.notes, HasSubstr("differs from ours, so our kernels take attention_backward"));
}

TEST_F(Routes, ThreadsShareARoute) {
  choose("always");
  const Tensor x = noise("x", {1, 8, 5, 7}, DType::f32), w = noise("w", {8, 8, 3, 3}, DType::f32);
  const uint64_t before = executions();
  Tensor results[3];
  {
    std::vector<std::jthread> threads;
    for (Tensor& result : results) threads.emplace_back([&] { result = conv(x, w, {}); });
  }
  EXPECT_EQ(executions() - before, 4);
  EXPECT_TRUE(same_bits(results[0], results[1]) && same_bits(results[0], results[2]));
}

/// The graph's copies of these inputs have other strides and another alignment.
TEST_F(Routes, AGraphReplaysThem) {
  choose("always");
  const PrecisionScope precision(Precision::bf16);
  const Tensor w = noise("w", {8, 8, 3, 3}, DType::bf16);
  const Graphed::Function function = [&](const StateDict& in) {
    StateDict out;
    out.set("conv", conv(in.at("x").reshape({1, 6, 5, 8}).movedim(-1, 1), w, {}));
    out.set("attention", attention(in.at("q"), in.at("q"), in.at("q")));
    return out;
  };
  Graphed graphed(kGpu);
  for (int step = 0; step < 4; ++step) {
    StateDict inputs, got;
    inputs.set("x", noise(concat("x", step), {241}, DType::bf16).narrow(0, 1, 240));
    inputs.set("q", noise(concat("q", step), {1, 2, 12, 24}, DType::bf16).narrow(3, 8, 8));
    const Outcome outcome = observe([&] { return (got = graphed(function, inputs)).at("conv"); });
    EXPECT_EQ(graphed.has_replayed(), step >= 2);
    EXPECT_EQ(outcome.plans_run, step == 0 ? 4 : 2);
    EXPECT_EQ(outcome.notes, "");
    for (const auto& [name, want] : function(inputs)) EXPECT_TRUE(same_bits(got.at(name), want)) << name;
  }
}

/// Waiting for the GPU would be a fault in the simulator.
TEST_F(Routes, AShapeFirstMetInACaptureIsOurs) {
  const Tensor x = noise("x", {1, 8, 7, 5}, DType::f32), w = noise("w", {8, 8, 3, 3}, DType::f32);
  const Tensor own = conv(x, w, {});
  choose("always");
  const Outcome recorded = observe([&] {
    Tensor y;
    Graph graph(kGpu, [&] { y = conv(x, w, {}); });
    graph.launch();
    return y.clone();
  });
  EXPECT_EQ(recorded.plans_run, 0);
  EXPECT_THAT(recorded.notes, HasSubstr("while a graph is being recorded"));
  EXPECT_TRUE(same_bits(recorded.result, own));
  EXPECT_EQ(observe([&] { return conv(x, w, {}); }).plans_run, 0);
}

/// The simulator's clock counts launches and barriers, so cuDNN wins unless it is slowed.
class Autotuner : public Routes {
 protected:
  void SetUp() override {
    Routes::SetUp();
    if (!IsSkipped()) launch(kGpu, kernels::Autotune{kernels::Autotune::all});
  }
  void TearDown() override {
    launch(kGpu, kernels::Autotune{kernels::Autotune::unsettled});
    Routes::TearDown();
  }

  fs::path file() const {
    for (const auto& entry : fs::directory_iterator(cache / "kinema/routes")) {
      if (entry.path().extension() == ".txt") return entry.path();
    }
    return {};
  }
  std::string text() const { return (std::ostringstream() << std::ifstream(file()).rdbuf()).str(); }

  static kernels::ChosenKernels::Choices choices(kernels::ChosenKernels::Choices given = {}) {
    launch(kGpu, kernels::ChosenKernels{&given});
    return given;
  }
  static std::string fact(const std::string& name) {
    std::map<std::string, std::string> facts;
    launch(kGpu, kernels::DescribeKernels{&facts});
    return facts.at(name);
  }
  static std::string entry(const std::string& choice, int batch) {
    return concat(choice, " conv_forward bf16 x [", batch, ", 1, 6, 6, 16] filter [24, 1, 3, 3, 16] y [", batch,
                  ", 1, 6, 6, 24] stride [1, 1, 1] padding [0, 1, 1] bias relu with cuDNN ", fact("cuDNN"), "\n");
  }
};

TEST_F(Autotuner, TakesTheFasterRouteAndWritesItDown) {
  forward(small_conv(21));
  plant("slow");
  forward(small_conv(22));
  EXPECT_EQ(forward(small_conv(21)).plans_run, 1);
  EXPECT_EQ(forward(small_conv(22)).plans_run, 0);
  EXPECT_THAT(file().filename().string(), ::testing::MatchesRegex("NVIDIA-.*simulated--fast.txt"));
  EXPECT_EQ(text(), "kinema routes 1\n" + entry("1", 21) + entry("0", 22) + "end\n");

  const std::string written =
      "kinema routes 1\n" + entry("2", 23) + entry("0", 24) + entry("1", 25) + entry("999", 26) + "end\n";
  std::ofstream(file()) << written;
  EXPECT_EQ(forward(small_conv(23)).plans_run, 2) << "checked and run, but not timed";
  plant("");
  EXPECT_EQ(forward(small_conv(24)).plans_run, 0);
  EXPECT_EQ(forward(small_conv(26)).plans_run, 0) << "there is no such engine";
  EXPECT_EQ(text(), written);
  plant("wrong");
  EXPECT_THAT(forward(small_conv(25)).notes, HasSubstr("differs from ours"));
  EXPECT_EQ(forward(small_conv(25)).plans_run, 0);
}

TEST_F(Autotuner, IgnoresADamagedFileAndReplacesIt) {
  int batch = 7;
  forward(small_conv(batch));
  std::string notes;
  for (const auto& [before, after] : {std::pair("kinema routes 2\n", "end\n"),
                                      {"kinema routes 1\n", ""},
                                      {"kinema routes 1\n-1 x\n", "end\n"},
                                      {"kinema routes 1\n99999999999 x\n", "end\n"},
                                      {"\xff\xfe", ""}}) {
    std::ofstream(file()) << before << entry("0", ++batch) << after;
    notes += forward(small_conv(batch)).notes;
    EXPECT_EQ(text(), "kinema routes 1\n" + entry("1", batch) + "end\n") << before;
  }
  EXPECT_EQ(notes, concat("note: ", file(), " is damaged or of another version, so its shapes are timed again\n"));
}

TEST_F(Autotuner, GoesOnWithoutAPlaceToWrite) {
  std::ofstream(cache) << "a file, where a folder should be";
  EXPECT_THAT(forward(small_conv(13)).notes, HasSubstr("cannot write"));
  EXPECT_EQ(forward(small_conv(13)).plans_run, 1);
}

/// The simulator's algorithms add in different orders.
TEST_F(Autotuner, TimesCublasAndYieldsToACheckpoint) {
  const Tensor a = noise("a", {1, 8, 300}, DType::f32), b = noise("b", {1, 300, 8}, DType::f32);
  const Tensor start = noise("c", {1, 8, 8}, DType::f32);
  const auto accumulate = [&] {
    const Tensor c = start.clone();
    launch(kGpu, kernels::Gemm{c, a, b, {.addend = c}});
    return c;
  };
  launch(kGpu, kernels::Autotune{kernels::Autotune::none});
  const Tensor by_the_rule = accumulate();
  launch(kGpu, kernels::Autotune{kernels::Autotune::all});
  set("KINEMA_SIM_FASTEST_ALGORITHM", "2");
  const Tensor timed = accumulate();
  EXPECT_THAT(text(), HasSubstr("\n2 gemm f32 a [1, 8, 300]"));
  EXPECT_FALSE(same_bits(timed, by_the_rule));
  EXPECT_LE(relative_error(timed, by_the_rule), 1e-6) << "the timed runs must leave the output as it was";
  EXPECT_TRUE(same_bits(accumulate(), timed));

  auto stored = choices();
  for (auto& [name, choice] : stored) choice = name.starts_with("gemm") ? 0 : choice;
  choices(stored);
  EXPECT_TRUE(same_bits(accumulate(), by_the_rule));
}

TEST_F(Autotuner, TimesOnlyLargeShapesByDefaultAndKeepsTheKnownKernelInATie) {
  launch(kGpu, kernels::Autotune{kernels::Autotune::unsettled});
  set("KINEMA_SIM_ENDS_ONLY", "1");
  set("KINEMA_SIM_SKIP", "all");
  set("KINEMA_CUDNN_CHECK", "off");
  plans_at_full_size("gemm/linear 64x64x64");
  plans_at_full_size("conv/1x64x16x16 to 72 k3x3 s1x1");
  EXPECT_FALSE(fs::exists(cache / "kinema/routes"));

  plans_at_full_size("gemm/linear 4096x512x512");
  EXPECT_THAT(text(), HasSubstr("\n0 gemm bf16 a [1, 4096, 512]"));
  plans_at_full_size("attention/1024x8x2 L32x32 D120");
  EXPECT_THAT(text(), ::testing::ContainsRegex("attention_backward bf16 .* short"));
  plans_at_full_size("conv/8x3x16x64x64 to 240 k4x4x4 s2x2x2");
  EXPECT_THAT(text(), ::testing::ContainsRegex("conv_filter_gradient bf16 .* unfolded"));
  plans_at_full_size("attention/3x1x4 L1024x1024 D64 causal");
  EXPECT_THAT(text(), ::testing::ContainsRegex("attention_backward bf16 .* causal with cuDNN"));
  plant("slow");
  plans_at_full_size("conv/16x256x32x32 to 256 k3x3 s1x1");
  EXPECT_EQ(plans_at_full_size("conv/16x256x32x32 to 256 k3x3 s1x1"), 0) << "the rule would give these to cuDNN";
}

TEST_F(Autotuner, YieldsToAForcedRoute) {
  choose("off");
  EXPECT_EQ(forward(small_conv(14)).plans_run, 0);
  choose("always");
  plant("slow");
  EXPECT_EQ(forward(small_conv(14)).plans_run, 2);
  EXPECT_FALSE(fs::exists(cache));
}

}  // namespace
}  // namespace kinema::testing
