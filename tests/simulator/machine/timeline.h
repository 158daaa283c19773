// Streams and the order that they promise. Work runs when it is issued; vector clocks say what hardware might overlap.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace kinema::sim {

/// One process-wide clock, which ticks at every operation, block and synchronisation. Its low bits are always zero:
/// shadow memory keeps flags there, and still compares whole words.
using Time = uint64_t;
inline constexpr Time kTick = 1 << 24;

/// For each stream, the time before which all of its work is known to have finished.
class VectorClock {
 public:
  Time operator[](size_t stream) const { return stream < times_.size() ? times_[stream] : 0; }
  void advance(size_t stream, Time time);
  void join(const VectorClock& other);
  bool covers(const VectorClock& other) const;

 private:
  std::vector<Time> times_;
};

/// A launch, copy or library call.
struct Operation {
  const char* name;
  size_t stream;
  Time start;
};

class Timeline {
 public:
  static constexpr size_t kLegacyStream = 0;

  Time now() const { return now_; }
  Time tick() { return now_ += kTick; }

  /// A blocking stream waits for the legacy stream, and the legacy stream for it.
  size_t add_stream(bool blocking);
  /// What work issued to `stream` now would come after.
  const VectorClock& position(size_t stream);
  void stream_waits(size_t stream, const VectorClock& clock) { streams_[stream].clock.join(clock); }
  void host_waits(const VectorClock& clock) { host_.join(clock); }
  void host_waits_for_all();
  const VectorClock& host() const { return host_; }

  /// Brackets one operation. `name` must outlive the timeline.
  void begin(const char* name, size_t stream);
  void end();
  // Programmatic dependent launch.
  /// The current kernel may have started before those in front of it had ended.
  void start_early() { unfinished_ = std::min(unfinished_, streams_[current().stream].unfinished); }
  /// And the next may start before this one has waited for them.
  void release_before_waiting() { releases_early_ = true; }
  /// What its stream has done since this time is ordered before the current kernel only once that has waited.
  Time unfinished() const { return unfinished_; }
  const Operation& operation_at(Time time) const;

  const Operation& current() const { return log_.back(); }
  /// Everything before this time is ordered before the current operation.
  Time horizon() const { return horizon_; }
  /// The earlier operation that ran at `time`, if nothing orders it before the current one.
  const Operation* unordered(Time time) const;
  /// The cause of a fault: the current operation `verb`s memory that `other` has `other_verb`.
  std::string describe_race(const char* verb, const Operation& other, const char* other_verb) const;

 private:
  struct Stream {
    bool blocking;
    VectorClock clock;
    Time unfinished = ~Time{0};  // for a kernel that would start early now
  };

  Time now_ = kTick, horizon_ = 0, unfinished_ = 0;
  bool releases_early_ = false;
  std::vector<Stream> streams_{{true}};
  VectorClock host_;
  std::vector<Operation> log_;
};

}  // namespace kinema::sim
