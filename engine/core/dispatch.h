// Handing a call to a back end. Internal: ops use `launch`.
#pragma once

#include <optional>

#include "engine/core/precision.h"
#include "engine/core/profile.h"
#include "engine/core/tensor.h"
#include "kernels/backend/backend.h"

namespace kinema::detail {

/// One kernel call's context and temporary memory.
class Launch final : kernels::Scratch {
 public:
  explicit Launch(Device device);

  template <class Call>
  void run(const Call& call) {
    table_->run(context_, call);
  }

 private:
  void* take(int64_t bytes) override;

  Device device_;
  const kernels::KernelTable* table_;
  kernels::Context context_;
  std::vector<std::shared_ptr<Storage>> scratch_;
};

template <class Call>
std::string name_of(const Call& call) {
  if constexpr (requires { call.label(); }) return std::string(call.label());
  return std::string(Call::kName);
}

template <class Call>
Span span_of(const Call& call) {
  Span span{name_of(call), /*is_kernel=*/true};
  if constexpr (requires { call.flops(); }) span.flops = call.flops();
  if constexpr (requires { call.bytes(); }) span.bytes = static_cast<double>(call.bytes());
  span.on_h100 = kernels::estimate(call, {.tf32 = current_precision() == Precision::tf32});
  return span;
}

template <class Call>
void run_now(Device device, const Call& call) {
  std::optional<TraceRange> profiled;
  if (is_profiling()) profiled.emplace(device, span_of(call));
  if (device.kind != Device::Kind::meta) Launch(device).run(call);
}

}  // namespace kinema::detail
