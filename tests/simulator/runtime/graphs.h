// Stream capture, as the rest of the runtime meets it.
#pragma once

#include <functional>

#include "tests/simulator/runtime/device.h"

namespace kinema::sim {

/// A launch, copy or library call with its arguments frozen, which can be done on any stream.
using Work = std::function<void(cudaStream_t)>;

/// Does the work now or, if the stream is being captured, at each launch of the graph.
void submit(const char* caller, cudaStream_t stream, Work work);

/// These return false, having done nothing, if no capture is involved.
bool capture_record(CUevent_st& event, cudaStream_t stream);
bool capture_wait(cudaStream_t stream, const CUevent_st& event);

/// A fault if the host waits for, or asks after, work that is only being recorded.
void forbid_if_captured(const char* caller, cudaStream_t stream);
void forbid_if_captured(const char* caller, const CUevent_st& event);
void forbid_if_any_is_captured(const char* caller);
/// For a call that CUDA deems unsafe during a capture: a fault unless the capture's mode, or this thread's, allows it.
void forbid_unless_relaxed(const char* caller);

}  // namespace kinema::sim
