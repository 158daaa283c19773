// CUPTI's activity records. Each operation on a stream appears as a kernel that took a microsecond.
#include "tests/simulator/runtime/cupti.h"

#include <cuda_runtime_api.h>

#if __has_include(<cupti_activity.h>) && CUDART_VERSION >= 13000
#include <cupti_activity.h>

#include <cstring>
#include <set>
#include <vector>

#include "tests/simulator/fault.h"
#include "tests/simulator/runtime/device.h"

namespace kinema::sim {
namespace {

union Record {
  CUpti_ActivityKernel10 kernel;
  CUpti_ActivityExternalCorrelation link;
};

struct {
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  std::set<CUpti_ActivityKind> kinds;
  std::vector<Record> records;
  uint32_t launches = 0;
} activity;

thread_local std::vector<uint64_t> external_ids;

}  // namespace

void record_activity(const char* name) {
  constexpr uint64_t kNanoseconds = 1000;
  const auto is_on = [](CUpti_ActivityKind kind) { return activity.kinds.contains(kind); };
  if (!is_on(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)) return;
  const uint32_t launch = ++activity.launches;
  CUpti_ActivityKernel10& kernel = activity.records.emplace_back().kernel;
  kernel.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  kernel.name = name;
  kernel.correlationId = launch;
  kernel.start = launch * kNanoseconds;
  kernel.end = kernel.start + kNanoseconds;
  if (external_ids.empty() || !is_on(CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION) || !is_on(CUPTI_ACTIVITY_KIND_RUNTIME))
    return;
  activity.records.push_back({.link = {.kind = CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION,
                                       .externalId = external_ids.back(),
                                       .correlationId = launch}});
}

KINEMA_EXPORT CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                                         CUpti_BuffersCallbackCompleteFunc complete) {
  const auto lock = Device::get();
  activity.request = request, activity.complete = complete;
  return CUPTI_SUCCESS;
}

KINEMA_EXPORT CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  const auto lock = Device::get();
  activity.kinds.insert(kind);
  return CUPTI_SUCCESS;
}

KINEMA_EXPORT CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  const auto lock = Device::get();
  activity.kinds.erase(kind);
  return CUPTI_SUCCESS;
}

KINEMA_EXPORT CUptiResult cuptiActivityFlushAll(uint32_t) {
  const auto lock = Device::get();
  if (activity.request == nullptr) return CUPTI_ERROR_INVALID_OPERATION;
  for (size_t done = 0, count = 0; done < activity.records.size(); done += count) {
    uint8_t* buffer = nullptr;
    size_t size = 0, most = 0;
    activity.request(&buffer, &size, &most);
    if (size < sizeof(Record) || address_of(buffer) % 8 != 0) fault("CUPTI's buffer is too small, or misaligned");
    count = std::min(size / sizeof(Record), activity.records.size() - done);
    std::memcpy(buffer, &activity.records[done], count * sizeof(Record));
    activity.complete(nullptr, 0, buffer, size, count * sizeof(Record));
  }
  activity.records.clear();
  return CUPTI_SUCCESS;
}

KINEMA_EXPORT CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t used, CUpti_Activity** record) {
  uint8_t* const next = *record == nullptr ? buffer : reinterpret_cast<uint8_t*>(*record) + sizeof(Record);
  if (next >= buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

KINEMA_EXPORT CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind, uint64_t id) {
  external_ids.push_back(id);
  return CUPTI_SUCCESS;
}

KINEMA_EXPORT CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind, uint64_t* last) {
  if (external_ids.empty()) fault("cuptiActivityPopExternalCorrelationId: nothing was pushed");
  *last = external_ids.back();
  external_ids.pop_back();
  return CUPTI_SUCCESS;
}

}  // namespace kinema::sim

#else

void kinema::sim::record_activity(const char*) {}

#endif
