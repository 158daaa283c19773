// Graphs by stream capture. A graph is the list of the calls that were captured, and a launch makes them again on
// streams of its own, so every access is checked each time, and so is the order between its branches.
#include "tests/simulator/runtime/graphs.h"

#include <list>
#include <thread>
#include <utility>

#include "tests/simulator/fault.h"

namespace kinema::sim {

/// A branch is one of the captured streams; the first is where the capture began.
struct GraphStep {
  enum Kind { kWork, kRecord, kWait } kind;
  size_t branch, mark = 0;
  Work work;
};

}  // namespace kinema::sim

struct CUgraph_st {
  std::vector<kinema::sim::GraphStep> steps;
  size_t branches = 0, marks = 0;
};

struct CUgraphExec_st {
  std::vector<kinema::sim::GraphStep> steps;
  std::vector<cudaStream_t> branches;  // the first is the stream of the launch
  std::vector<cudaEvent_t> marks;
  cudaEvent_t end = nullptr;  // of the latest launch
};

namespace kinema::sim {
namespace {

struct Capture {
  struct Branch {
    cudaStream_t stream;
    VectorClock known;  // of each branch, the steps that come before this one's next
  };

  uint64_t id;
  cudaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  std::vector<Branch> branches;
  std::vector<VectorClock> marks;
  std::vector<GraphStep> steps;
};

struct Place {
  Capture* capture = nullptr;
  size_t branch = 0;
};

// Under the device's lock.
std::list<Capture> captures;
std::unordered_set<cudaGraph_t> graphs;
std::unordered_set<cudaGraphExec_t> executables;

thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

[[noreturn]] void refuse(const std::string& cause, const char* caller) {
  fault(text("bad capture: ", cause, "\n  in ", demangle(caller)));
}

bool is_legacy(cudaStream_t stream) { return stream == nullptr || stream == cudaStreamLegacy; }

Place place_of(cudaStream_t stream) {
  for (Capture& capture : captures) {
    for (size_t branch = 0; branch < capture.branches.size(); ++branch) {
      if (capture.branches[branch].stream == stream) return {&capture, branch};
    }
  }
  return {};
}

/// It would have to wait for any blocking stream that is being captured.
void check_legacy_stream(const char* caller) {
  for (const Capture& capture : captures) {
    for (const Capture::Branch& branch : capture.branches) {
      if (branch.stream == cudaStreamPerThread || branch.stream->is_blocking)
        refuse("the default stream is used while a blocking stream is being captured", caller);
    }
  }
}

}  // namespace

void submit(const char* caller, cudaStream_t stream, Work work) {
  {
    const auto device = Device::get();
    device->stream_index(stream, caller);
    if (is_legacy(stream)) check_legacy_stream(caller);
    if (const auto [capture, branch] = place_of(stream); capture != nullptr) {
      capture->steps.push_back({.kind = GraphStep::kWork, .branch = branch, .work = std::move(work)});
      return capture->branches[branch].known.advance(branch, capture->steps.size());
    }
  }
  work(stream);
}

bool capture_record(CUevent_st& event, cudaStream_t stream) {
  const auto [capture, branch] = place_of(stream);
  event.captured.reset();
  if (capture == nullptr) return false;
  event.captured = {capture->id, capture->marks.size()};
  capture->steps.push_back({GraphStep::kRecord, branch, capture->marks.size()});
  capture->marks.push_back(capture->branches[branch].known);
  return true;
}

bool capture_wait(cudaStream_t stream, const CUevent_st& event) {
  constexpr const char* kCaller = "cudaStreamWaitEvent";
  auto [capture, branch] = place_of(stream);
  if (!event.captured) {
    if (capture != nullptr && event.clock) refuse("a captured stream waits for work outside its graph", kCaller);
    return false;
  }
  const auto source =
      std::find_if(captures.begin(), captures.end(), [&](const Capture& c) { return c.id == event.captured->capture; });
  if (source == captures.end()) refuse("the event was recorded in a capture that has ended", kCaller);
  if (capture == nullptr) {
    if (is_legacy(stream)) refuse("the default stream cannot join a capture", kCaller);
    capture = &*source;
    branch = capture->branches.size();
    capture->branches.push_back({stream});
  }
  if (capture != &*source) refuse("two captures would be merged", kCaller);
  capture->steps.push_back({GraphStep::kWait, branch, event.captured->mark});
  capture->branches[branch].known.join(capture->marks[event.captured->mark]);
  return true;
}

void forbid_if_captured(const char* caller, cudaStream_t stream) {
  if (place_of(stream).capture != nullptr) refuse("the host waits for a stream that is being captured", caller);
  if (is_legacy(stream)) check_legacy_stream(caller);
  forbid_unless_relaxed(caller);
}

void forbid_if_captured(const char* caller, const CUevent_st& event) {
  if (event.captured) refuse("the host waits for an event that was recorded in a capture", caller);
  forbid_unless_relaxed(caller);
}

void forbid_if_any_is_captured(const char* caller) {
  if (!captures.empty()) refuse("the host waits for the whole device while a stream is being captured", caller);
}

void forbid_unless_relaxed(const char* caller) {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return;
  for (const Capture& capture : captures) {
    const bool forbids = capture.thread == std::this_thread::get_id() ? capture.mode != cudaStreamCaptureModeRelaxed
                                                                      : capture.mode == cudaStreamCaptureModeGlobal &&
                                                                            thread_mode == cudaStreamCaptureModeGlobal;
    if (forbids) refuse("only the relaxed mode allows this call while a stream is being captured", caller);
  }
}

KINEMA_EXPORT cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const auto device = Device::get();
  *status = place_of(stream).capture != nullptr ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  static uint64_t count = 0;
  const auto device = Device::get();
  device->stream_index(stream, __func__);
  if (is_legacy(stream)) refuse("the default stream cannot be captured", __func__);
  if (place_of(stream).capture != nullptr) refuse("the stream is being captured already", __func__);
  captures.push_back({.id = ++count, .mode = mode, .branches = {{stream}}});
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto device = Device::get();
  const Place place = place_of(stream);
  if (place.capture == nullptr || place.branch != 0) refuse("no capture began on this stream", __func__);
  Capture& capture = *place.capture;
  if (capture.mode != cudaStreamCaptureModeRelaxed && capture.thread != std::this_thread::get_id())
    refuse("another thread began this capture", __func__);
  for (const Capture::Branch& branch : capture.branches) {
    if (!capture.branches[0].known.covers(branch.known))
      refuse("a stream that joined the capture has work that the first stream does not wait for", __func__);
  }
  graphs.insert(*graph = new CUgraph_st{std::move(capture.steps), capture.branches.size(), capture.marks.size()});
  captures.remove_if([&](const Capture& other) { return &other == &capture; });
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  const auto device = Device::get();
  if (!graphs.erase(graph)) return fail(cudaErrorInvalidValue);
  delete graph;
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  const auto device = Device::get();
  if (!graphs.contains(graph)) return fail(cudaErrorInvalidValue);
  auto* made = new CUgraphExec_st{graph->steps, std::vector<cudaStream_t>(graph->branches),
                                  std::vector<cudaEvent_t>(graph->marks)};
  for (size_t i = 1; i < made->branches.size(); ++i)
    cudaStreamCreateWithFlags(&made->branches[i], cudaStreamNonBlocking);
  for (cudaEvent_t& mark : made->marks) cudaEventCreate(&mark);
  cudaEventCreate(&made->end);
  executables.insert(*executable = made);
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  const auto device = Device::get();
  if (!executables.erase(executable)) return fail(cudaErrorInvalidValue);
  for (size_t i = 1; i < executable->branches.size(); ++i) cudaStreamDestroy(executable->branches[i]);
  for (cudaEvent_t mark : executable->marks) cudaEventDestroy(mark);
  cudaEventDestroy(executable->end);
  delete executable;
  return cudaSuccess;
}

/// It holds no lock while the steps run, since a collective among them may block.
KINEMA_EXPORT cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  {
    const auto device = Device::get();
    if (!executables.contains(executable)) fault(text("bad graph: it was destroyed or never made\n  in ", __func__));
    if (place_of(stream).capture != nullptr) refuse("a graph is launched into a captured stream", __func__);
    ++device->calls.graph_launches;
    device->calls.graph_work = std::ranges::count(executable->steps, GraphStep::kWork, &GraphStep::kind);
  }
  executable->branches[0] = stream;
  cudaStreamWaitEvent(stream, executable->end);
  for (const auto& [kind, branch, mark, work] : executable->steps) {
    cudaStream_t on = executable->branches[branch];
    switch (kind) {
      case GraphStep::kWork: work(on); break;
      case GraphStep::kRecord: cudaEventRecord(executable->marks[mark], on); break;
      case GraphStep::kWait: cudaStreamWaitEvent(on, executable->marks[mark]); break;
    }
  }
  return cudaEventRecord(executable->end, stream);
}

}  // namespace kinema::sim
