// The step compiler. See docs/compiler.md.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "engine/core/device.h"

namespace kinema {

namespace compiler {
class PlanCache;
}

/// Runs work with its kernel calls fused, and with no memory for the tensors that fusion leaves out.
///
/// The work itself runs every time, and may do anything. Its calls are held back until it ends or looks at a tensor's
/// elements, and then run by a plan, which is made when those calls are first seen.
class Compiler {
 public:
  struct Options {
    bool is_on = true;
    /// If positive, tensors are dropped and computed again until those that the work makes fit so many bytes, or
    /// until no more can be.
    int64_t memory_budget = 0;
    /// Is given each new plan, as text.
    std::function<void(const std::string&)> show_plan;
  };

  explicit Compiler(Device device) : Compiler(device, Options()) {}
  Compiler(Device device, Options options);
  ~Compiler();

  /// Returns what `work` returns. Only the tensors that outlast it are sure to be computed.
  template <class Work>
  auto operator()(const Work& work) {
    if constexpr (std::is_void_v<decltype(work())>) {
      run(work);
    } else {
      decltype(work()) result;
      run([&] { result = work(); });
      return result;
    }
  }

 private:
  void run(const std::function<void()>& work);

  Device device_;
  std::unique_ptr<compiler::PlanCache> plans_;  ///< null if it is off
};

/// This thread's own, for work that has no other place to keep its plans. Inside another Compiler's work it leaves all
/// to that one, even if that is off.
Compiler& compiler_for(Device device);

}  // namespace kinema
