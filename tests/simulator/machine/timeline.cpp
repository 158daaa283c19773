#include "tests/simulator/machine/timeline.h"

#include <algorithm>

#include "tests/simulator/fault.h"

namespace kinema::sim {

void VectorClock::advance(size_t stream, Time time) {
  if (stream >= times_.size()) times_.resize(stream + 1);
  times_[stream] = std::max(times_[stream], time);
}

void VectorClock::join(const VectorClock& other) {
  for (size_t stream = 0; stream < other.times_.size(); ++stream) advance(stream, other[stream]);
}

bool VectorClock::covers(const VectorClock& other) const {
  for (size_t stream = 0; stream < other.times_.size(); ++stream) {
    if ((*this)[stream] < other[stream]) return false;
  }
  return true;
}

size_t Timeline::add_stream(bool blocking) {
  streams_.push_back({blocking});
  return streams_.size() - 1;
}

const VectorClock& Timeline::position(size_t stream) {
  VectorClock& clock = streams_[stream].clock;
  clock.join(host_);
  if (stream == kLegacyStream) {
    for (const Stream& other : streams_) {
      if (other.blocking) clock.join(other.clock);
    }
  } else if (streams_[stream].blocking) {
    clock.join(streams_[kLegacyStream].clock);
  }
  return clock;
}

void Timeline::host_waits_for_all() {
  for (const Stream& stream : streams_) host_.join(stream.clock);
}

void Timeline::begin(const char* name, size_t stream) {
  const VectorClock& known = position(stream);
  horizon_ = unfinished_ = tick();
  releases_early_ = false;
  log_.push_back({name, stream, now_});
  for (size_t other = 0; other < streams_.size(); ++other) {
    if (known[other] < streams_[other].clock[other]) horizon_ = std::min(horizon_, std::max(known[other], kTick));
  }
}

void Timeline::end() {
  Stream& stream = streams_[current().stream];
  stream.unfinished = releases_early_ ? unfinished_ : current().start;
  stream.clock.advance(current().stream, tick());
}

const Operation& Timeline::operation_at(Time time) const {
  return *--std::partition_point(log_.begin(), log_.end(), [&](auto& op) { return op.start <= time; });
}

const Operation* Timeline::unordered(Time time) const {
  if (time < horizon_ || time >= current().start) return nullptr;
  const Operation& then = operation_at(time);
  return time < streams_[current().stream].clock[then.stream] ? nullptr : &then;
}

std::string Timeline::describe_race(const char* verb, const Operation& other, const char* other_verb) const {
  return text("race between streams: stream ", current().stream, " ", verb, " memory that ", demangle(other.name), " ",
              other_verb, " on stream ", other.stream, ", and no event or synchronisation orders the two");
}

}  // namespace kinema::sim
