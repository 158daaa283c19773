#include "engine/compiler/compiler.h"

#include "engine/compiler/plan.h"
#include "engine/compiler/trace.h"

namespace kinema {

Compiler::Compiler(Device device, Options options) : device_(device) {
  if (options.is_on) plans_ = std::make_unique<compiler::PlanCache>(std::move(options));
}

Compiler::~Compiler() = default;

void Compiler::run(const std::function<void()>& work) {
  if (plans_ == nullptr || compiler::Trace::on(device_) != nullptr) return work();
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
