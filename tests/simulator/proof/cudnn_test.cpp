// The simulator's cuDNN: a convolution worked by hand, and a planted bug for each check.
#include <dlfcn.h>

#include <algorithm>

#include "kernels/route/cuda_cudnn.h"
#include "tests/simulator/proof/support.h"

namespace kinema::sim {
namespace {

namespace cudnn = kernels::cuda::cudnn;
using cudnn::Descriptor;

struct Workspace final : kernels::Scratch {
  void* take(int64_t bytes) override {
    char* memory = nullptr;
    EXPECT_CUDA(cudaMalloc(&memory, bytes - shortfall + offset));
    return memory + offset;
  }

  int64_t shortfall = 0, offset = 0;
};

/// An image of one row and one channel.
Descriptor row(int64_t id, int64_t width) {
  return cudnn::tensor(id, {nullptr, DType::f32, {1, 1, 1, width}, {width, 1, width, 1}});
}

/// Two taps at stride 2, with a zero at each end.
Descriptor geometry() {
  return {CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
          {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT},
           {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION},
           {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{2}},
           {CUDNN_ATTR_CONVOLUTION_DILATIONS, Dims{1, 1}},
           {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, Dims{1, 2}},
           {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, Dims{0, 1}},
           {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, Dims{0, 1}}}};
}

class Cudnn : public testing::Test {
 protected:
  Cudnn() {
    EXPECT_EQ(cudnn::why_unusable(), "");
    EXPECT_CUDA(cudaStreamCreate(&stream));
    context.stream = stream;
  }

  cudnn::Engines engines(bool needs_f32 = true) const {
    const Descriptor forward(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                             {{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, row(0, 3)},
                              {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, row(1, 4)},
                              {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, row(2, 2)},
                              {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, geometry()},
                              {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1.0F},
                              {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0.0F}});
    return {context, {forward}, needs_f32};
  }

  /// Runs each plan that cuDNN offers, and returns the last element of each result.
  std::vector<float> run_all(bool needs_f32) {
    const cudnn::Engines all = engines(needs_f32);
    std::vector<float> lasts;
    for (int position = 0; position < all.size(); ++position) {
      if (const auto plan = all.plan(position)) {
        plan->run(context, {y.get(), x.get(), w.get()});
        lasts.push_back(y.read().back());
      }
    }
    return lasts;
  }

  void run(void* out, void* in) { engines().plan(0)->run(context, {out, in, w.get()}); }

  static constexpr float kFine = 1 + 0x1p-15F;  // more bits than TF32 has

  cudaStream_t stream = nullptr;
  Workspace workspace;
  kernels::Context context{.scratch_source = &workspace};
  Buffer<float> x{std::vector<float>{1, 2, 3, kFine}}, w{std::vector<float>{8, 1}}, y{3};
};

TEST_F(Cudnn, ConvolvesAndRoundsOnlyOnTensorCores) {
  run(y.get(), x.get());
  EXPECT_EQ(y.read(), (std::vector<float>{1, 19, 8 * kFine}));
  const std::vector<float> exact = run_all(true), any = run_all(false);
  EXPECT_EQ(std::count(exact.begin(), exact.end(), 8 * kFine), std::ssize(exact));
  EXPECT_GT(std::count(any.begin(), any.end(), 8.0F), 0);
}

TEST_F(Cudnn, ChecksOperands) {
  const Buffer<float> unwritten(4), small(2), large(std::vector<float>(8));
  EXPECT_FAULT(run(y.get(), nullptr), "no address for tensor 1");
  EXPECT_FAULT(run(y.get(), large.get() + 1), "not aligned to the 16 bytes");
  EXPECT_FAULT(run(y.get(), unwritten.get()), "unwritten memory: read of tensor 1");
  EXPECT_FAULT(run(small.get(), x.get()), "out of bounds");
  const Setting ends_only("KINEMA_SIM_ENDS_ONLY", "1");
  run(y.get(), unwritten.get());
  EXPECT_FAULT(run(small.get(), x.get()), "out of bounds");
}

TEST_F(Cudnn, ChecksTheWorkspace) {
  workspace.shortfall = 1;
  EXPECT_FAULT(run_all(false), "out of bounds");
  workspace.offset = 8;
  EXPECT_FAULT(run_all(false), "workspace must be aligned");
}

TEST_F(Cudnn, ChecksTheOrderOfStreams) {
  cudaStream_t other = nullptr;
  EXPECT_CUDA(cudaStreamCreate(&other));
  EXPECT_CUDA(cudaMemsetAsync(x.get(), 0, 4, other));
  EXPECT_FAULT(run(y.get(), x.get()), "race");
}

TEST_F(Cudnn, ChecksCaptures) {
  const cudnn::Engines all = engines();
  const auto begin = [&] { cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal); };
  EXPECT_FAULT((begin(), all.plan(0)), "bad capture.*building of a cuDNN plan");
  context.device = 1;  // which has no handle yet
  EXPECT_FAULT((begin(), engines()), "bad capture.*cudnnCreate");
}

/// The wrapper would filter it out, so this goes round the wrapper.
TEST_F(Cudnn, RefusesAnEngineThatIsNotDeterministic) {
  const Descriptor gradient(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                            {{CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, row(0, 3)},
                             {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, row(1, 4)},
                             {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, row(2, 2)},
                             {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, geometry()},
                             {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, 1.0F},
                             {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, 0.0F}});
  run(y.get(), x.get());
  const Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, {{CUDNN_ATTR_OPERATIONGRAPH_OPS, gradient}});
  const Descriptor heuristic(
      CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
      {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph}, {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_HEUR_MODE_FALLBACK}});
  const Descriptor configurations[] = {Descriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR),
                                       Descriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)};
  void* handles[] = {configurations[0].get(), configurations[1].get()};
  int64_t count = 0;
  reinterpret_cast<decltype(&cudnnBackendGetAttribute)>(dlsym(RTLD_DEFAULT, "cudnnBackendGetAttribute"))(
      heuristic.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 2, &count, handles);
  const auto run_both = [&] {
    for (const Descriptor& configuration : configurations) {
      const cudnn::Plan plan({CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                              {{CUDNN_ATTR_EXECUTION_PLAN_HANDLE, cudnnHandle_t{}},
                               {CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration}}});
      plan.run(context, {y.get(), x.get(), w.get()});
    }
  };
  EXPECT_FAULT(run_both(), "numerical note");
}

}  // namespace
}  // namespace kinema::sim
