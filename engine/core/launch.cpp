#include "engine/core/launch.h"

#include <atomic>

#include "engine/core/device_state.h"
#include "engine/core/precision.h"
#include "engine/core/storage.h"
#include "engine/core/stream.h"

namespace kinema {
namespace {

std::atomic<uint64_t> launches;

}  // namespace

uint64_t kernels_launched() { return launches.load(std::memory_order_relaxed); }

void detail::count_launch() { launches.fetch_add(1, std::memory_order_relaxed); }

double& detail::flop_counter() {
  thread_local double flops = 0;
  return flops;
}

double flops_launched() { return detail::flop_counter(); }

detail::Launch::Launch(Device device)
    : device_(device),
      table_(&activate(device).backend->kernels),
      context_{device.index, Stream::current(device).handle(), current_precision() == Precision::tf32, this} {
  count_launch();
}

void* detail::Launch::take(int64_t bytes) {
  return scratch_.emplace_back(std::make_shared<Storage>(device_, bytes))->data();
}

Device common_device(std::string_view op, std::initializer_list<Tensor> tensors) {
  const Tensor* first = nullptr;
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined()) continue;
    if (first == nullptr) first = &tensor;
    require(tensor.device() == first->device(), op, ": arguments must be on one device, got ", *first, " and ", tensor,
            ". Move one with to(device)");
  }
  require(first != nullptr, op, ": got no defined tensor");
  return first->device();
}

}  // namespace kinema
