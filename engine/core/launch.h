// The one way from an op to a kernel.
#pragma once

#include "engine/compiler/trace.h"
#include "engine/core/dispatch.h"

namespace kinema {

namespace detail {

/// This thread's count behind flops_launched().
double& flop_counter();
void count_launch();

}  // namespace detail

/// Runs a kernel contract on the device's current stream, or adds it to the trace. The meta device only counts its
/// FLOPs.
template <class Call>
void launch(Device device, const Call& call) {
  if constexpr (requires { call.flops(); }) detail::flop_counter() += call.flops();
  if constexpr (kernels::HasOperands<Call> && std::is_trivially_copyable_v<Call>) {
    if (compiler::Trace* trace = compiler::Trace::on(device)) return trace->add(call);
  }
  detail::run_now(device, call);
}

/// By all threads of this process: its sign of life.
uint64_t kernels_launched();

/// The device that all of an op's defined arguments are on; an error if they disagree.
Device common_device(std::string_view op, std::initializer_list<Tensor> tensors);

}  // namespace kinema
