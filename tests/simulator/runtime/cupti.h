#pragma once

namespace kinema::sim {

/// Tells a profiler, if there is one, of an operation on a stream. The caller holds the device's lock.
void record_activity(const char* name);

}  // namespace kinema::sim
