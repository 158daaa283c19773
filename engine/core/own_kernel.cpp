#include "engine/core/own_kernel.h"

#include "engine/core/launch.h"
#include "engine/core/stream.h"

namespace kinema {

void run_kernel(std::string_view op, Device device, const OwnKernel& kernel) {
  if (device.kind == Device::Kind::meta) return;
  const bool on_cpu = device.kind == Device::Kind::cpu;
  require(on_cpu ? kernel.cpu != nullptr : kernel.cuda != nullptr, op, " has no kernel for ", device,
          ". Move its arguments with to(device)");
  const compiler::Untraced now;
  const detail::Launch selected_and_counted(device);
  on_cpu ? kernel.cpu() : kernel.cuda(Stream::current(device).handle());
}

}  // namespace kinema
