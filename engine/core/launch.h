// The one way from an op to a kernel.
#pragma once

#include <optional>

#include "engine/core/precision.h"
#include "engine/core/profile.h"
#include "engine/core/tensor.h"
#include "kernels/backend/backend.h"

namespace kinema {

namespace detail {

/// This thread's count behind flops_launched().
double& flop_counter();
void count_launch();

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
Span span_of(const Call& call) {
  Span span{std::string(Call::kName), /*is_kernel=*/true};
  if constexpr (requires { call.label(); }) span.name = call.label();
  if constexpr (requires { call.flops(); }) span.flops = call.flops();
  if constexpr (requires { call.bytes(); }) span.bytes = static_cast<double>(call.bytes());
  span.on_h100 = kernels::estimate(call, {.tf32 = current_precision() == Precision::tf32});
  return span;
}

}  // namespace detail

/// Runs a kernel contract on the device's current stream. The meta device only counts its FLOPs.
template <class Call>
void launch(Device device, const Call& call) {
  if constexpr (requires { call.flops(); }) detail::flop_counter() += call.flops();
  std::optional<TraceRange> profiled;
  if (is_profiling()) profiled.emplace(device, detail::span_of(call));
  if (device.kind != Device::Kind::meta) detail::Launch(device).run(call);
}

/// By all threads of this process: its sign of life.
uint64_t kernels_launched();

/// The device that all of an op's defined arguments are on; an error if they disagree.
Device common_device(std::string_view op, std::initializer_list<Tensor> tensors);

}  // namespace kinema
