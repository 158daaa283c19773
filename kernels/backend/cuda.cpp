#include "kernels/backend/cuda.h"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "kernels/body/items.h"
#include "kernels/line/line.h"
#include "kernels/special/special.h"

namespace kinema::kernels::cuda {

void add_activity(KernelTable& table);
void add_categorical(KernelTable& table);
void add_chained_gemm(KernelTable& table);
void add_compile_ahead(KernelTable& table);
void add_decode(KernelTable& table);
void add_depthwise(KernelTable& table);
void add_group_norm(KernelTable& table);
void add_linear_attention(KernelTable& table);
void add_polar(KernelTable& table);
void add_frontal(KernelTable& table);
void add_quantise(KernelTable& table);
void add_qk_norm(KernelTable& table);
void add_shuffle(KernelTable& table);
/// Puts a choice of cuDNN in front of some of those.
void add_routes(Backend& backend);

namespace {

int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "name the current device");
  return device;
}

int count_devices() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  require<Error>(status != cudaErrorInsufficientDriver && status != cudaErrorStubLibrary,
                 "there is no NVIDIA driver, or it is too old for CUDA ", CUDART_VERSION / 1000);
  if (status != cudaErrorNoDevice) check(status, "count the GPUs");
  require<Error>(count > 0, "the NVIDIA driver finds no GPU");
  return count;
}

/// A ring of pinned buffers. Copies from ordinary host memory would wait for the stream; through these, the host waits
/// only when it is a whole ring ahead of the device.
class Staging {
 public:
  void upload(char* to, const char* from, int64_t bytes, cudaStream_t stream) {
    for_each_piece(bytes, [&](Buffer& buffer, int64_t offset, int64_t size) {
      std::memcpy(buffer.data, from + offset, size);
      check(cudaMemcpyAsync(to + offset, buffer.data, size, cudaMemcpyHostToDevice, stream), "copy to the GPU");
      check(cudaEventRecord(buffer.idle, stream), "record an event");
    });
  }

  void download(char* to, const char* from, int64_t bytes, cudaStream_t stream) {
    for_each_piece(bytes, [&](Buffer& buffer, int64_t offset, int64_t size) {
      check(cudaMemcpyAsync(buffer.data, from + offset, size, cudaMemcpyDeviceToHost, stream), "copy from the GPU");
      check(cudaStreamSynchronize(stream), "finish its work");
      std::memcpy(to + offset, buffer.data, size);
    });
  }

 private:
  static constexpr int64_t kBufferBytes = int64_t{4} << 20;

  struct Buffer {
    std::mutex mutex;
    void* data = nullptr;
    cudaEvent_t idle = nullptr;
  };

  template <class Body>
  void for_each_piece(int64_t bytes, Body body) {
    std::call_once(made_, [this] {
      for (Buffer& buffer : buffers_) {
        check(cudaMallocHost(&buffer.data, kBufferBytes), "pin host memory");
        check(cudaEventCreateWithFlags(&buffer.idle, cudaEventDisableTiming), "create an event");
      }
    });
    for (int64_t offset = 0; offset < bytes; offset += kBufferBytes) {
      Buffer& buffer = buffers_[turn_++ % buffers_.size()];
      const std::lock_guard lock(buffer.mutex);
      check(cudaEventSynchronize(buffer.idle), "finish a copy");
      body(buffer, offset, std::min(kBufferBytes, bytes - offset));
    }
  }

  std::once_flag made_;
  std::array<Buffer, 16> buffers_;
  std::atomic<size_t> turn_ = 0;
};

class CudaRuntime final : public GpuRuntime {
 public:
  CudaRuntime() : devices_(count_devices()) {
    for (int device = 0; device < std::ssize(devices_); ++device) {
      devices_[device].gpu = {attribute(cudaDevAttrMultiProcessorCount, device),
                              attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device)};
    }
  }

  const Gpu& gpu(int device) const { return devices_[device].gpu; }

  int device_count() override { return static_cast<int>(devices_.size()); }

  DeviceInfo info(int device) override {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device), "describe the GPU");
    const std::string name = properties.name;
    require(properties.major >= 8, "GPU ", device, " (", name, ") has compute capability ", properties.major, ".",
            properties.minor, ", and Kinema needs 8.0 (Ampere) or later. Use another GPU, or the device cpu");
    return {name, static_cast<int64_t>(properties.totalGlobalMem), true};
  }

  void select(int device) override {
    if (current_device() != device) check(cudaSetDevice(device), "select the GPU");
  }

  int selected() override { return current_device(); }

  void* allocate(int64_t bytes) override {
    void* memory = nullptr;
    // A capture forbids it, in case the graph was meant to allocate. Ours keep their memory.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    check(cudaThreadExchangeStreamCaptureMode(&mode), "relax the rules of capture");
    const cudaError_t status = cudaMalloc(&memory, std::max<int64_t>(bytes, 1));
    check(cudaThreadExchangeStreamCaptureMode(&mode), "restore the rules of capture");
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();  // or the next launch would report it
      return nullptr;
    }
    check(status, "allocate memory");
    return memory;
  }

  /// It fails only after a fault that other calls report, or at exit, once the driver has taken everything back.
  void release(void* memory, int64_t) noexcept override { cudaFree(memory); }

  void upload(void* to, const void* from, int64_t bytes, StreamHandle stream) override {
    staging().upload(static_cast<char*>(to), static_cast<const char*>(from), bytes, native(stream));
  }
  void download(void* to, const void* from, int64_t bytes, StreamHandle stream) override {
    staging().download(static_cast<char*>(to), static_cast<const char*>(from), bytes, native(stream));
  }

  StreamHandle create_stream() override {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
    return stream;
  }
  void synchronize(StreamHandle stream) override { check(cudaStreamSynchronize(native(stream)), "finish its work"); }

  EventHandle record_event(StreamHandle stream) override { return record(stream, cudaEventDisableTiming); }
  void wait_event(StreamHandle stream, EventHandle event) override {
    check(cudaStreamWaitEvent(native(stream), static_cast<cudaEvent_t>(event)), "wait for an event");
  }
  void destroy_event(EventHandle event) noexcept override { cudaEventDestroy(static_cast<cudaEvent_t>(event)); }

  /// Other threads, such as the one that watches collectives, may go on using CUDA.
  void begin_capture(StreamHandle stream) override {
    check(cudaStreamBeginCapture(native(stream), cudaStreamCaptureModeThreadLocal), "begin a graph");
  }
  GraphHandle end_capture(StreamHandle stream) override {
    cudaGraph_t graph = nullptr;
    check(cudaStreamEndCapture(native(stream), &graph), "record a graph");
    cudaGraphExec_t executable = nullptr;
    // With the priorities of the streams that were captured, which put collectives first.
    const cudaError_t status = cudaGraphInstantiate(&executable, graph, cudaGraphInstantiateFlagUseNodePriority);
    cudaGraphDestroy(graph);
    check(status, "prepare a graph");
    return executable;
  }
  void abandon_capture(StreamHandle stream) noexcept override {
    cudaGraph_t graph = nullptr;
    if (cudaStreamEndCapture(native(stream), &graph) == cudaSuccess) cudaGraphDestroy(graph);
    cudaGetLastError();
  }
  void launch_graph(GraphHandle graph, StreamHandle stream) override {
    check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), native(stream)), "launch a graph");
  }
  void destroy_graph(GraphHandle graph) noexcept override { cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(graph)); }

  EventHandle record_time(StreamHandle stream) override { return record(stream, cudaEventDefault); }
  double seconds_between(EventHandle earlier, EventHandle later) override {
    const auto from = static_cast<cudaEvent_t>(earlier), to = static_cast<cudaEvent_t>(later);
    for (cudaEvent_t event : {from, to}) check(cudaEventSynchronize(event), "finish its work");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, from, to), "read its clock");
    return milliseconds / 1e3;
  }

  void push_range(const char* name) noexcept override { nvtxRangePushA(name); }
  void pop_range() noexcept override { nvtxRangePop(); }

 private:
  struct Device {
    Gpu gpu{};
    Staging staging;
  };

  static cudaStream_t native(StreamHandle stream) { return static_cast<cudaStream_t>(stream); }

  static cudaEvent_t record(StreamHandle stream, unsigned flags) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, flags), "create an event");
    check(cudaEventRecord(event, native(stream)), "record an event");
    return event;
  }

  static int attribute(cudaDeviceAttr which, int device) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, device), "describe the GPU");
    return value;
  }

  Staging& staging() { return devices_[current_device()].staging; }

  std::vector<Device> devices_;
};

/// Never destroyed: tensors with static lifetime release their memory after main returns.
CudaRuntime& runtime() {
  static auto* const instance = new CudaRuntime;
  return *instance;
}

Backend* make_backend() {
  auto* backend = new Backend{&runtime(), {}};
  for (auto add : {
           add_activity,
           add_attention_backward,
           add_attention_decode,
           add_attention_forward,
           add_batch_norm,
           add_body,
           add_categorical,
           add_chained_gemm,
           add_compile_ahead,
           add_conv,
           add_decode,
           add_depthwise,
           add_gemm,
           add_group_norm,
           add_index,
           add_layer_norm,
           add_line,
           add_linear_attention,
           add_loss,
           add_optimizer,
           add_pointwise,
           add_qk_norm,
           add_polar,
           add_frontal,
           add_quantise,
           add_random,
           add_reduce,
           add_resample,
           add_shuffle,
           add_special,
           add_vq,
       }) {
    add(backend->kernels);
  }
  add_routes(*backend);
  return backend;
}

}  // namespace

const Gpu& gpu_of(const Context& context) { return runtime().gpu(context.device); }

void allow_shared_memory(const Context& context, const void* kernel, int bytes) {
  static std::mutex mutex;
  static auto* const limits = new std::map<std::pair<int, const void*>, int>;
  const std::lock_guard lock(mutex);
  int& limit = (*limits)[{context.device, kernel}];
  if (bytes <= limit) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes), "reserve shared memory");
  limit = bytes;
}

bool is_chunked(const View& view) {
  const int64_t chunk = 16 / size_of(view.dtype);
  bool whole = is_aligned(view.data, 16) && view.stride(-1) == 1 && view.size(-1) % chunk == 0;
  for (int axis = 0; axis + 1 < view.sizes.size(); ++axis) {
    whole = whole && (view.size(axis) == 1 || view.stride(axis) % chunk == 0);
  }
  return whole;
}

View chunked(const Context& context, const View& view) {
  if (is_chunked(view)) return view;
  const int64_t element = size_of(view.dtype);
  const View padded = context.scratch(view.dtype, view.sizes.with(-1, round_up(view.size(-1), 16 / element)));
  if (padded.size(-1) != view.size(-1)) clear(context, padded.data, padded.numel() * element);
  copy(context, {padded.data, view.dtype, view.sizes, padded.strides}, view);
  return padded;
}

}  // namespace kinema::kernels::cuda

extern "C" kinema::kernels::Backend* kinema_cuda_backend() {
  static auto* const backend = kinema::kernels::cuda::make_backend();
  return backend;
}
