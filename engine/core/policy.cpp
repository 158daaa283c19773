#include "engine/core/policy.h"

namespace kinema {
namespace {

thread_local bool counting_for_cpu = false;

}  // namespace

bool has_cpu_policy(Device device) { return device == Device::meta() ? counting_for_cpu : device == Device::cpu(); }

CountingForCpu::CountingForCpu(bool for_cpu) : for_cpu_(counting_for_cpu, for_cpu) {}

}  // namespace kinema
