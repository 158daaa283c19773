// NCCL between processes. Each rank tells rank 0 what it calls and sends its data; rank 0 checks that they agree, and
// answers. Like all simulated work a collective runs when it is issued, so one that would never complete blocks its
// caller. It holds no lock meanwhile, and other threads can still ask for the error.
#include <nccl.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <map>

#include "tests/simulator/fault.h"
#include "tests/simulator/nccl/wire.h"
#include "tests/simulator/runtime/graphs.h"

struct ncclComm {
  int rank, size;
  std::map<int, kinema::sim::Wire> peers;  ///< by rank: all the others for rank 0, and rank 0 for them
  size_t calls = 0;
  std::atomic<ncclResult_t> error = ncclSuccess;
};

namespace kinema::sim {
namespace {

std::unordered_set<ncclComm_t> communicators;  // under the device's lock

[[noreturn]] void refuse(const std::string& cause, const char* caller) { fault(text(cause, "\n  in ", caller)); }

ncclComm& live(ncclComm_t communicator, const char* caller) {
  const auto device = Device::get();
  if (!communicators.contains(communicator)) refuse("bad communicator: it was destroyed or never created", caller);
  return *communicator;
}

[[noreturn]] void never_complete(ncclComm& communicator) {
  communicator.error = ncclRemoteError;
  while (true) pause();
}

/// The worst hang: it reports no error, and every thread's next call waits behind it.
[[noreturn]] void block_the_driver() {
  const auto device = Device::get();
  while (true) pause();
}

std::string hear(ncclComm& communicator, const Wire& wire) {
  std::optional<std::string> message = wire.receive();
  if (!message) never_complete(communicator);
  return std::move(*message);
}

/// Every rank's `own`, joined in order. `call` must be the same on all.
std::string gather(ncclComm& communicator, const std::string& call, std::string own) {
  if (++communicator.calls == number_in("KINEMA_SIM_NCCL_FAILS_AT")) never_complete(communicator);
  if (communicator.calls == number_in("KINEMA_SIM_NCCL_HANGS_AT")) block_the_driver();
  if (communicator.rank > 0) {
    const Wire& first = communicator.peers.at(0);
    first.send(call);
    first.send(own);
    return hear(communicator, first);
  }
  for (const auto& [rank, wire] : communicator.peers) {
    if (const std::string theirs = hear(communicator, wire); theirs != call) {
      fault(text("ranks disagree: call ", communicator.calls, " is ", call, " on rank 0, and ", theirs, " on rank ",
                 rank));
    }
    own += hear(communicator, wire);
  }
  for (const auto& [rank, wire] : communicator.peers) wire.send(own);
  return own;
}

template <class T>
void sum_into_first(std::string& parts, size_t bytes) {
  T* values = reinterpret_cast<T*>(parts.data());
  const size_t count = bytes / sizeof(T);
  for (size_t i = count; i < parts.size() / sizeof(T); ++i) values[i % count] += values[i];
}

struct Collective {
  const char* name;
  const void* from;
  void* to;
  size_t count;
  ncclDataType_t type;
  std::optional<ncclRedOp_t> reduction;
  /// Whether the input, and the output, hold `count` elements for each rank.
  bool wide_input, wide_output;

  ncclResult_t run(ncclComm_t handle, cudaStream_t stream) const {
    ncclComm& communicator = live(handle, name);
    if (type != ncclFloat32 && type != ncclFloat64) refuse(text("type ", type, " is not implemented"), name);
    if (reduction.value_or(ncclSum) != ncclSum) refuse(text("reduction ", *reduction, " is not implemented"), name);
    const size_t part = count * (type == ncclFloat32 ? 4 : 8), own_offset = part * communicator.rank;
    const size_t in = wide_input ? part * communicator.size : part, out = wide_output ? part * communicator.size : part;
    const uint64_t source = address_of(from), target = address_of(to);
    const bool in_place = source + (wide_input ? own_offset : 0) == target + (wide_output ? own_offset : 0);
    if (!in_place && source < target + out && target < source + in) {
      refuse("overlapping buffers: in place, the smaller must be this rank's part of the larger", name);
    }

    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    cudaStreamIsCapturing(stream, &capture);
    const std::string call = text(name, " of ", count, type == ncclFloat32 ? " f32" : " f64",
                                  capture == cudaStreamCaptureStatusNone ? "" : " in a graph");
    submit(name, stream, [self = *this, handle, call, in, out, own_offset](cudaStream_t on) {
      self.perform(live(handle, self.name), call, in, out, self.wide_input ? own_offset : 0, on);
    });
    return ncclSuccess;
  }

  /// The result is `out` bytes from `offset` in the sum, or the join, of each rank's `in` bytes.
  void perform(ncclComm& communicator, const std::string& call, size_t in, size_t out, size_t offset,
               cudaStream_t stream) const {
    std::string data(in, '\0');
    on_stream(stream, [&](Memory& memory) {
      if (!memory.read(data.data(), address_of(from), in))
        refuse("unwritten memory: part of the input was never written", name);
    });
    data = gather(communicator, call, std::move(data));
    if (reduction) (type == ncclFloat32 ? sum_into_first<float> : sum_into_first<double>)(data, in);
    on_stream(stream, [&](Memory& memory) { memory.write(address_of(to), &data[offset], out); });
  }

  template <class Work>
  void on_stream(cudaStream_t stream, Work work) const {
    const auto device = Device::get();
    device->operate(name, stream, [&] {
      if (count > 0) work(device->memory);
    });
  }
};

ncclResult_t forget(ncclComm& communicator) {
  const auto device = Device::get();
  communicators.erase(&communicator);
  if (communicator.error == ncclSuccess) delete &communicator;  // or a thread is still blocked on it
  return ncclSuccess;
}

}  // namespace

KINEMA_EXPORT ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  text("kinema-sim-", getpid(), "-", std::chrono::steady_clock::now().time_since_epoch().count())
      .copy(id->internal, sizeof id->internal - 1);
  return ncclSuccess;
}

KINEMA_EXPORT ncclResult_t ncclCommInitRank(ncclComm_t* made, int size, ncclUniqueId id, int rank) {
  const std::string name(id.internal, strnlen(id.internal, sizeof id.internal));
  if (!name.starts_with("kinema-sim-")) refuse("bad id: it did not come from ncclGetUniqueId", __func__);
  if (rank < 0 || rank >= size) return ncclInvalidArgument;
  auto* communicator = new ncclComm{rank, size};
  if (rank > 0) {
    communicator->peers.emplace(0, Wire::call(name)).first->second.send(text(rank));
  } else {
    for (Wire& wire : Wire::answer(name, size - 1)) {
      const int caller = std::stoi(hear(*communicator, wire));
      if (!communicator->peers.emplace(caller, std::move(wire)).second) {
        refuse(text("bad rank: two processes are rank ", caller), __func__);
      }
    }
  }
  const auto own = static_cast<char>(use_current_gpu(__func__));
  const std::string gpus = gather(*communicator, text(__func__, " of ", size, " ranks"), {own});
  for (const char gpu : gpus) {
    if (gpus.find(gpu) != gpus.rfind(gpu)) refuse(text("duplicate GPU: two ranks are on GPU ", int{gpu}), __func__);
  }
  const auto device = Device::get();
  communicators.insert(*made = communicator);
  return ncclSuccess;
}

KINEMA_EXPORT ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  gather(live(communicator, __func__), __func__, "");
  return forget(*communicator);
}

KINEMA_EXPORT ncclResult_t ncclCommAbort(ncclComm_t communicator) { return forget(live(communicator, __func__)); }

KINEMA_EXPORT ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* error) {
  *error = live(communicator, __func__).error;
  return ncclSuccess;
}

KINEMA_EXPORT ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                         ncclComm_t communicator, cudaStream_t stream) {
  return Collective{__func__, from, to, count, type, op, false, false}.run(communicator, stream);
}

KINEMA_EXPORT ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                                             ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
  return Collective{__func__, from, to, count, type, op, true, false}.run(communicator, stream);
}

KINEMA_EXPORT ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                                         ncclComm_t communicator, cudaStream_t stream) {
  return Collective{__func__, from, to, count, type, std::nullopt, false, true}.run(communicator, stream);
}

}  // namespace kinema::sim
