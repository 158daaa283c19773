// The kernels and variables that binaries register as they load, and those loaded later. Nothing is parsed until it is
// used.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <unordered_map>

#include "tests/simulator/machine/memory.h"
#include "tests/simulator/ptx/assembler.h"
#include "tests/simulator/ptx/fatbin.h"

namespace kinema::sim {

/// One translation unit, or one cubin that was loaded at run time.
struct Module {
  const void* fatbin;  // null once its binary is unloaded
  std::string binary;
  DeviceCode code;
  std::optional<PtxModule> ptx;
  Globals globals;
  std::string loaded_cubin, loaded_ptx;  // what `code` views, for the second kind
};

struct Kernel {
  Module* module;
  std::string name;
  std::optional<Program> program;
  int registers = 0;
  std::optional<int> max_dynamic_shared_bytes;  // as set by cudaFuncSetAttribute
  uint64_t launches = 0;
};

class Registry {
 public:
  Registry(int architecture, Memory& memory) : architecture_(architecture), memory_(memory) {}

  Module& add_module(const void* fatbin);
  /// Code that this GPU could not run, or that lacks its PTX, is a fault.
  Module& add_cubin(const void* cubin);
  /// Null if that module has no such kernel.
  Kernel* find_kernel(Module& module, const char* name);
  void add_kernel(Module& module, const void* host_function, const char* name);
  void add_variable(Module& module, const void* host_variable, const char* name);

  /// A decoded kernel, by its host function or by its own address. PTX that does not decode is a fault.
  Kernel& kernel(const void* handle);
  /// The device address of a `__device__` or `__constant__` variable, or 0.
  uint64_t variable(const void* host_variable);
  /// Whether the kernel was compiled only for newer GPUs than this one.
  bool is_too_new(const Kernel& kernel) const;
  /// Throws DecodeError.
  void decode(Kernel& kernel);

  std::deque<Kernel>& kernels() { return kernels_; }
  const std::deque<Kernel>& kernels() const { return kernels_; }

 private:
  void load(Module& module);

  int architecture_;
  Memory& memory_;
  std::deque<Module> modules_;
  std::deque<Kernel> kernels_;
  std::unordered_map<const void*, Kernel*> by_handle_;
  std::unordered_map<const void*, std::pair<Module*, std::string>> variables_;
};

}  // namespace kinema::sim
