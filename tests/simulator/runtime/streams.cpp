// Streams and events.
#include <utility>

#include "tests/simulator/runtime/graphs.h"

namespace kinema::sim {

KINEMA_EXPORT cudaError_t cudaDeviceSynchronize() {
  const auto device = Device::get();
  forbid_if_any_is_captured(__func__);
  device->synchronise_all();
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  use_current_gpu(__func__);
  const auto device = Device::get();
  const bool is_blocking = !(flags & cudaStreamNonBlocking);
  *stream = new CUstream_st{device->timeline.add_stream(is_blocking), is_blocking};
  device->streams.insert(*stream);
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}
KINEMA_EXPORT cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }

KINEMA_EXPORT cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  if (!Device::get()->streams.erase(stream)) return fail(cudaErrorInvalidResourceHandle);
  delete stream;
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto device = Device::get();
  forbid_if_captured(__func__, stream);
  ++device->calls.synchronisations;
  device->synchronise(device->timeline.position(device->stream_index(stream, __func__)));
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }

KINEMA_EXPORT cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  const auto device = Device::get();
  const auto& clock = device->event(event, __func__).clock;
  if (!capture_wait(stream, *event) && clock)
    device->timeline.stream_waits(device->stream_index(stream, __func__), *clock);
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  use_current_gpu(__func__);
  *event = new CUevent_st{.is_timed = !(flags & cudaEventDisableTiming)};
  Device::get()->events.insert(*event);
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

KINEMA_EXPORT cudaError_t cudaEventDestroy(cudaEvent_t event) {
  if (!Device::get()->events.erase(event)) return fail(cudaErrorInvalidResourceHandle);
  delete event;
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream) {
  const auto device = Device::get();
  CUevent_st& event = device->event(handle, __func__);
  if (capture_record(event, stream)) return cudaSuccess;
  event.clock = device->timeline.position(device->stream_index(stream, __func__));
  event.recorded_at = device->timeline.tick();
  event.was_polled = false;
  return cudaSuccess;
}

KINEMA_EXPORT cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const auto device = Device::get();
  forbid_if_captured(__func__, device->event(event, __func__));
  if (event->clock) device->synchronise(*event->clock);
  return cudaSuccess;
}

/// Unfinished work is not ready the first time that the host asks, so both answers get tested.
KINEMA_EXPORT cudaError_t cudaEventQuery(cudaEvent_t handle) {
  const auto device = Device::get();
  CUevent_st& event = device->event(handle, __func__);
  forbid_if_captured(__func__, event);
  if (event.clock && !device->timeline.host().covers(*event.clock) && !std::exchange(event.was_polled, true))
    return cudaErrorNotReady;
  return cudaEventSynchronize(handle);
}

/// A microsecond for each tick of the simulator's clock: positive and repeatable, but not a measurement.
KINEMA_EXPORT cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t from, cudaEvent_t to) {
  const auto device = Device::get();
  const CUevent_st &start = device->event(from, __func__), &end = device->event(to, __func__);
  for (const CUevent_st* event : {&start, &end}) {
    if (!event->is_timed || !event->clock) return fail(cudaErrorInvalidResourceHandle);
    if (!device->timeline.host().covers(*event->clock)) return cudaErrorNotReady;
  }
  *milliseconds = static_cast<float>(static_cast<int64_t>(end.recorded_at - start.recorded_at)) / kTick * 1e-3f;
  return cudaSuccess;
}

}  // namespace kinema::sim
