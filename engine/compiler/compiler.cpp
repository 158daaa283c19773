#include "engine/compiler/compiler.h"

#include <map>
#include "engine/compiler/plan.h"
#include "engine/compiler/trace.h"

namespace kinema {
namespace {

thread_local bool is_inside_one_that_is_off = false;

}  // namespace

Compiler& compiler_for(Device device) {
  thread_local std::map<std::pair<Device::Kind, int>, Compiler> compilers;
  return compilers.try_emplace({device.kind, device.index}, device).first->second;
}

Compiler::Compiler(Device device, Options options) : device_(device) {
  if (options.is_on) plans_ = std::make_unique<compiler::PlanCache>(std::move(options));
}

Compiler::~Compiler() = default;

void Compiler::run(const std::function<void()>& work) {
  const Scoped off(is_inside_one_that_is_off, is_inside_one_that_is_off || plans_ == nullptr);
  if (is_inside_one_that_is_off || compiler::Trace::on(device_) != nullptr) return work();
  const compiler::Untraced after_any_other;
  compiler::Trace trace(device_, *plans_);
  try {
    work();
  } catch (...) {
    trace.flush();  // what came before the error has happened, as far as the caller knows
    throw;
  }
  trace.flush();
}

}  // namespace kinema
