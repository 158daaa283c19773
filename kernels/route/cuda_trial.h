// Checking cuDNN against our kernels. A trial makes up its own values, the same each time, so its verdict does not
// depend on the step that first met the shape. It waits for the GPU.
#pragma once

#include "kernels/route/cuda.h"

namespace kinema::kernels::cuda {

class Trial {
 public:
  /// Takes scratch memory for a stand-in of each view, and touches none of them.
  Trial(const Context& context, const Task& task, const Task::Views& views);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  /// Whether the plan's results are ours, to rounding.
  bool agrees(const cudnn::Plan& plan);

 private:
  View stand_in(const View& view) const;
  void fill(const Task::Views& views, size_t count);
  float largest_magnitude(const View& values);

  const Context& context_;
  ReusedScratch scratch_;
  const Task& task_;
  Task::Views views_;
};

}  // namespace kinema::kernels::cuda
