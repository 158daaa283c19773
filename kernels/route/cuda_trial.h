// Trying a task's routes out. A trial makes up its own values, the same each time, so its verdict does not depend on
// the step that first met the shape. It waits for the GPU.
#pragma once

#include "kernels/route/cuda.h"

namespace kinema::kernels::cuda {

class Trial final : Scratch {
 public:
  /// Takes scratch memory for a stand-in of each view, and touches none of them.
  Trial(const Context& context, const Task& task, const Task::Views& views);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  /// Whether the plan's results are ours, to rounding.
  bool agrees(const cudnn::Plan& plan);
  /// The least of a few runs. No plan means our kernels.
  double seconds(const cudnn::Plan* plan);

 private:
  void* take(int64_t bytes) override;
  void run(const Task::Views& views, const cudnn::Plan* plan);
  View stand_in(const View& view) const;
  void fill(const Task::Views& views, size_t count);
  float largest_magnitude(const View& values);

  const Context& outer_;
  Context context_;  ///< the same, with this for its scratch memory
  const Task& task_;
  Task::Views views_;
  std::vector<std::pair<void*, int64_t>> blocks_;  ///< of scratch memory, which each run uses again
  size_t blocks_in_use_ = 0;
};

}  // namespace kinema::kernels::cuda
