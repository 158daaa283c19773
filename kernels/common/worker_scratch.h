// Scratch memory for the CPU kernels, with a part for each worker.
#pragma once

#include "kernels/backend/backend.h"

namespace kinema::kernels::cpu {

/// The parts lie well apart. A core's prefetcher runs on past the end of a strided walk, and would keep taking lines
/// from the core that writes the next part: with no gap, attention loses up to a third of its speed on a Zen 3.
template <class T>
class WorkerScratch {
 public:
  WorkerScratch() = default;
  WorkerScratch(const Context& context, int64_t workers, int64_t count)
      : stride_(workers > 1 ? round_up(count, kLine) + kGap : count), data_(context.scratch<T>(workers * stride_)) {}

  T* operator[](int64_t worker) const { return data_ + worker * stride_; }

 private:
  static constexpr int64_t kLine = 64 / sizeof(T), kGap = 32768 / sizeof(T);

  int64_t stride_ = 0;
  T* data_ = nullptr;
};

}  // namespace kinema::kernels::cpu
