// Collectives between GPUs. They are libkinema_nccl.so, a library of its own so that one GPU needs no NCCL.
#pragma once

#include <memory>
#include <string>

#include "kernels/backend/backend.h"

namespace kinema::kernels {

/// One rank's end of a group of GPUs. Its collectives work in place on dense f32 or f64 views, in order, on a stream of
/// their own. Each begins after the work that `after` has been given so far. The host waits for none of them.
/// Destroying it before `close` abandons those under way.
class GpuGroup {
 public:
  virtual ~GpuGroup() = default;

  virtual void all_reduce(const View& data, StreamHandle after) = 0;
  virtual void reduce_scatter(const View& data, StreamHandle after) = 0;
  virtual void all_gather(const View& data, StreamHandle after) = 0;
  /// Later work on `stream` waits for every collective so far.
  virtual void hold_back(StreamHandle stream) = 0;

  /// Collectives that are captured into a graph are not counted below. This counts the work on `stream` so far as one.
  virtual void count_as_collective(StreamHandle stream) = 0;

  /// These two are for any thread. The second throws an Error if a collective has failed, and so will never complete.
  virtual uint64_t count_completed() = 0;
  virtual void check_health() = 0;

  /// Waits for them all, and leaves. Every rank calls it.
  virtual void close() = 0;
};

struct GpuCollectives {
  /// The same for two processes if, and only if, they would use the same GPU.
  std::string (*identify)(int device);
  /// One rank makes it, and every rank joins with it.
  std::string (*make_invitation)(int device);
  std::unique_ptr<GpuGroup> (*join)(const std::string& invitation, int device, int rank, int size);
};

/// The one symbol that libkinema_nccl.so exports, a GpuCollectives.
inline constexpr const char* kNcclEntryPoint = "kinema_nccl";

}  // namespace kinema::kernels
