// Stream capture: what a graph repeats, and a planted mistake for each rule.
#include <functional>
#include <thread>

#include "tests/simulator/proof/support.h"

namespace kinema::sim {
namespace {

using Bytes = std::vector<uint8_t>;

class Graphs : public testing::Test {
 protected:
  Graphs() {
    for (cudaStream_t* stream : {&first, &second}) cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
    cudaEventCreate(&event);
    cudaDeviceSynchronize();
  }

  cudaGraphExec_t capture(const std::function<void()>& work,
                          cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal) const {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    EXPECT_CUDA(cudaStreamBeginCapture(first, mode));
    work();
    EXPECT_CUDA(cudaStreamEndCapture(first, &graph));
    EXPECT_CUDA(cudaGraphInstantiate(&executable, graph, 0));
    EXPECT_CUDA(cudaGraphDestroy(graph));
    return executable;
  }

  void run(cudaGraphExec_t graph) const {
    EXPECT_CUDA(cudaGraphLaunch(graph, first));
    EXPECT_CUDA(cudaStreamSynchronize(first));
  }

  void order(cudaStream_t earlier, cudaStream_t later) const {
    cudaEventRecord(event, earlier);
    cudaStreamWaitEvent(later, event);
  }

  void copy(cudaStream_t stream) const { cudaMemcpyAsync(to.get(), from.get(), 2, cudaMemcpyDeviceToDevice, stream); }

  static void allocate() {
    void* memory = nullptr;
    cudaMalloc(&memory, 1);
  }

  cudaStream_t first = nullptr, second = nullptr;
  cudaEvent_t event = nullptr;
  Buffer<uint8_t> from{Bytes{1, 2}}, to{Bytes{0, 0}};
};

TEST_F(Graphs, RunOnlyWhenLaunchedAndReadMemoryThen) {
  cudaGraphExec_t graph = capture([&] { copy(first); });
  EXPECT_EQ(to.read(), (Bytes{0, 0}));
  run(graph);
  EXPECT_EQ(to.read(), (Bytes{1, 2}));
  cudaMemsetAsync(from.get(), 7, 2, first);
  run(graph);
  EXPECT_EQ(to.read(), (Bytes{7, 7}));
}

TEST_F(Graphs, KeepTheOrderBetweenBranches) {
  const auto forked = [&](bool writes_too_early) {
    return capture([&] {
      order(first, second);
      copy(second);
      if (writes_too_early) cudaMemsetAsync(from.get(), 7, 2, first);
      order(second, first);
      cudaMemsetAsync(from.get(), 9, 2, first);
    });
  };
  run(forked(false));
  EXPECT_EQ(to.read(), (Bytes{1, 2}));
  EXPECT_FAULT(run(forked(true)), "race between streams");
}

TEST_F(Graphs, KeepTheirAddresses) {
  cudaGraphExec_t graph = nullptr;
  {
    const Buffer<uint8_t> passing(2);
    graph = capture([&] { cudaMemsetAsync(passing.get(), 0, 2, first); });
  }
  EXPECT_FAULT(run(graph), "use after free");
}

TEST_F(Graphs, TheHostCannotWaitForWhatIsCaptured) {
  EXPECT_FAULT(capture([&] { cudaStreamSynchronize(first); }), "waits for a stream that is being captured");
  EXPECT_FAULT(capture([&] { cudaDeviceSynchronize(); }), "waits for the whole device");
  EXPECT_FAULT(capture([&] { cudaFree(to.get()); }, cudaStreamCaptureModeRelaxed), "waits for the whole device");
  EXPECT_FAULT(capture([&] { cudaEventRecord(event, first), cudaEventQuery(event); }), "recorded in a capture");
}

TEST_F(Graphs, TheModeSaysWhoMayAllocate) {
  const auto on_another_thread = [] { std::thread(allocate).join(); };
  capture(allocate, cudaStreamCaptureModeRelaxed);
  capture(on_another_thread, cudaStreamCaptureModeThreadLocal);
  EXPECT_FAULT(capture(allocate, cudaStreamCaptureModeThreadLocal), "only the relaxed mode");
  EXPECT_FAULT(capture(on_another_thread), "only the relaxed mode");
}

TEST_F(Graphs, AreClosedOffFromOtherWork) {
  EXPECT_FAULT(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal), "default stream cannot be captured");
  EXPECT_FAULT(capture([&] { order(second, first); }), "waits for work outside its graph");
  EXPECT_FAULT(capture([&] { order(first, second), copy(second); }), "the first stream does not wait for");
  cudaStreamCreate(&first);
  EXPECT_FAULT(capture([&] { copy(nullptr); }), "default stream is used while a blocking stream");
}

}  // namespace
}  // namespace kinema::sim
