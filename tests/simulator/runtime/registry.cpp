#include "tests/simulator/runtime/registry.h"

#include <dlfcn.h>

#include <cstring>

#include "tests/simulator/fault.h"

namespace kinema::sim {

Module& Registry::add_module(const void* fatbin) {
  Dl_info info{};
  return modules_.emplace_back(Module{fatbin, dladdr(fatbin, &info) && info.dli_fname ? info.dli_fname : ""});
}

Module& Registry::add_cubin(const void* cubin) try {
  Module& module = modules_.emplace_back(Module{cubin});
  module.loaded_cubin = cubin_at(cubin);
  module.loaded_ptx = ptx_in(module.loaded_cubin);
  if (module.loaded_ptx.empty()) throw DecodeError("code loaded at run time must be a cubin compiled with -lineinfo");
  module.code = {module.loaded_ptx, module.loaded_cubin};
  load(module);
  const int target = module.ptx->architecture;
  if (target / 10 != architecture_ / 10 || target > architecture_) {
    fault(text("bad library: machine code for sm_", target, " does not run on sm_", architecture_));
  }
  return module;
} catch (const DecodeError& error) {
  fault(text("cannot decode: ", error.what()));
}

Kernel* Registry::find_kernel(Module& module, const char* name) {
  if (register_count(module.code.cubin, name) == 0) return nullptr;
  Kernel* kernel = &kernels_.emplace_back(Kernel{&module, name});
  return by_handle_[kernel] = kernel;
}

void Registry::add_kernel(Module& module, const void* host_function, const char* name) {
  Kernel* kernel = &kernels_.emplace_back(Kernel{&module, name});
  by_handle_[host_function] = by_handle_[kernel] = kernel;
}

void Registry::add_variable(Module& module, const void* host_variable, const char* name) {
  variables_[host_variable] = {&module, name};
}

void Registry::load(Module& module) {
  if (module.ptx) return;
  if (module.loaded_cubin.empty()) module.code = find_device_code(module.fatbin, architecture_);
  if (module.code.ptx.empty()) {
    throw DecodeError(text(module.binary, " has no uncompressed PTX for sm_", architecture_,
                           "; compile with --compress-mode=none and code=compute_80"));
  }
  module.ptx = parse_module(module.code.ptx);
  for (const Variable& variable : module.ptx->variables) {
    if (variable.space != ".shared") module.globals[variable.name] = memory_.allocate(variable.size).base;
  }
  for (const Variable& variable : module.ptx->variables) {
    if (variable.space == ".shared" || variable.size == 0) continue;
    Allocation& allocation = *memory_.find(module.globals[variable.name], variable.size);
    allocation.for_cells(allocation.base, allocation.size, [](Cell& cell, Stamp) { cell.write = stamp::kWritten; });
    uint8_t* to = allocation.data;
    for (const Operand& value : variable.initialiser) {  // the address of a function stays null
      const auto pointee = module.globals.find(value.text);
      const uint64_t bits = value.kind == Operand::kNumber    ? literal_bits(value.text, value.negated, variable.type)
                            : pointee != module.globals.end() ? pointee->second + value.offset
                                                              : 0;
      std::memcpy(to, &bits, variable.type.bytes);
      to += variable.type.bytes;
    }
  }
}

bool Registry::is_too_new(const Kernel& kernel) const {
  return kernel.module->loaded_cubin.empty() &&
         find_device_code(kernel.module->fatbin, architecture_).oldest_architecture > architecture_;
}

void Registry::decode(Kernel& kernel) {
  if (kernel.program) return;
  Module& module = *kernel.module;
  load(module);
  kernel.program = Assembler::assemble(*module.ptx, module.globals, kernel.name);
  kernel.registers = kernel.program->registers = register_count(module.code.cubin, kernel.name);
}

Kernel& Registry::kernel(const void* handle) try {
  const auto found = by_handle_.find(handle);
  if (found == by_handle_.end() || !found->second->module->fatbin)
    fault("bad kernel: the function is not a registered kernel");
  decode(*found->second);
  return *found->second;
} catch (const DecodeError& error) {
  fault(text("cannot decode: ", error.what()));
}

uint64_t Registry::variable(const void* host_variable) try {
  const auto found = variables_.find(host_variable);
  if (found == variables_.end()) return 0;
  const auto& [module, name] = found->second;
  load(*module);
  return module->globals.contains(name) ? module->globals.at(name) : 0;
} catch (const DecodeError& error) {
  fault(text("cannot decode: ", error.what()));
}

}  // namespace kinema::sim
