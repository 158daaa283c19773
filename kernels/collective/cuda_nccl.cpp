#include <nccl.h>

#include <deque>
#include <mutex>
#include <utility>

#include "kernels/backend/cuda.h"
#include "kernels/collective/collective.h"

namespace kinema::kernels::cuda {
namespace {

void check_nccl(ncclResult_t status, const char* action) {
  if (status == ncclSuccess) return;
  fail<Error>("NCCL failed to ", action, ": ", ncclGetErrorString(status), ". NCCL_DEBUG=WARN says more");
}

/// A thread that has selected no GPU would make a context on the first.
void select(int device) { check(cudaSetDevice(device), "select the GPU"); }

template <class T>
std::string to_bytes(const T& plain) {
  return {reinterpret_cast<const char*>(&plain), sizeof plain};
}

ncclDataType_t type_of(const View& data) { return data.dtype == DType::f32 ? ncclFloat32 : ncclFloat64; }

/// The work that a stream has been given so far.
class Mark {
 public:
  explicit Mark(cudaStream_t stream) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    event_.reset(event);
    check(cudaEventRecord(event, stream), "record an event");
  }

  void hold_back(cudaStream_t stream) const { check(cudaStreamWaitEvent(stream, event_.get()), "wait for an event"); }

  bool is_reached() const {
    const cudaError_t status = cudaEventQuery(event_.get());
    if (status != cudaErrorNotReady) check(status, "finish a collective");
    return status == cudaSuccess;
  }

 private:
  std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)> event_{nullptr, cudaEventDestroy};
};

class NcclGroup final : public GpuGroup {
 public:
  NcclGroup(const ncclUniqueId& id, int device, int rank, int size) : device_(device), rank_(rank), size_(size) {
    select(device);
    // All ranks wait for the one whose collective is scheduled last, so it goes ahead of backward's queued blocks.
    int lowest = 0, highest = 0;
    check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "describe the GPU");
    check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, highest), "create a stream");
    check_nccl(ncclCommInitRank(&communicator_, size, id, rank), "connect the GPUs");
  }

  ~NcclGroup() override {
    if (communicator_ != nullptr) ncclCommAbort(communicator_);
    cudaStreamDestroy(stream_);
  }

  void all_reduce(const View& data, StreamHandle after) override {
    enqueue(after, [&] {
      return ncclAllReduce(data.data, data.data, data.numel(), type_of(data), ncclSum, communicator_, stream_);
    });
  }

  void reduce_scatter(const View& data, StreamHandle after) override {
    enqueue(after, [&] {
      return ncclReduceScatter(data.data, own_part(data), data.numel() / size_, type_of(data), ncclSum, communicator_,
                               stream_);
    });
  }

  void all_gather(const View& data, StreamHandle after) override {
    enqueue(after, [&] {
      return ncclAllGather(own_part(data), data.data, data.numel() / size_, type_of(data), communicator_, stream_);
    });
  }

  void hold_back(StreamHandle stream) override {
    select(device_);
    Mark(stream_).hold_back(static_cast<cudaStream_t>(stream));
  }

  void count_as_collective(StreamHandle stream) override {
    select(device_);
    Mark end(static_cast<cudaStream_t>(stream));
    const std::lock_guard lock(mutex_);
    ends_.push_back(std::move(end));
  }

  uint64_t count_completed() override {
    select(device_);
    const std::lock_guard lock(mutex_);
    for (; !ends_.empty() && ends_.front().is_reached(); ends_.pop_front()) ++completed_;
    return completed_;
  }

  void check_health() override {
    const std::lock_guard lock(mutex_);
    ncclResult_t status = ncclSuccess;
    if (communicator_ != nullptr) check_nccl(ncclCommGetAsyncError(communicator_, &status), "report its state");
    if (status != ncclInProgress) check_nccl(status, "finish a collective");
  }

  void close() override {
    select(device_);
    check(cudaStreamSynchronize(stream_), "finish a collective");
    std::unique_lock lock(mutex_);
    ncclComm_t communicator = std::exchange(communicator_, nullptr);
    lock.unlock();
    check_nccl(ncclCommDestroy(communicator), "disconnect the GPUs");
  }

 private:
  void* own_part(const View& data) const {
    return data.as<char>() + data.numel() / size_ * rank_ * size_of(data.dtype);
  }

  /// NCCL may block while it connects or while the GPU's queue is full, so the watchdog's lock is not held meanwhile.
  template <class Call>
  void enqueue(StreamHandle after, Call call) {
    select(device_);
    Mark(static_cast<cudaStream_t>(after)).hold_back(stream_);
    check_nccl(call(), "start a collective");
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    check(cudaStreamIsCapturing(stream_, &capture), "describe a stream");
    if (capture == cudaStreamCaptureStatusNone) count_as_collective(stream_);
  }

  int device_, rank_, size_;
  cudaStream_t stream_ = nullptr;
  ncclComm_t communicator_ = nullptr;
  std::mutex mutex_;
  std::deque<Mark> ends_;  ///< of the collectives not yet counted
  uint64_t completed_ = 0;
};

std::string identify(int device) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "describe the GPU");
  return to_bytes(properties.uuid);
}

std::string make_invitation(int device) {
  select(device);
  ncclUniqueId id{};
  check_nccl(ncclGetUniqueId(&id), "start");
  return to_bytes(id);
}

std::unique_ptr<GpuGroup> join(const std::string& invitation, int device, int rank, int size) {
  ncclUniqueId id{};
  invitation.copy(id.internal, sizeof id.internal);
  return std::make_unique<NcclGroup>(id, device, rank, size);
}

}  // namespace
}  // namespace kinema::kernels::cuda

extern "C" const kinema::kernels::GpuCollectives kinema_nccl{
    kinema::kernels::cuda::identify, kinema::kernels::cuda::make_invitation, kinema::kernels::cuda::join};
