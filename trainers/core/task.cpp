#include "trainers/core/task.h"

#include "data/pixels.h"
#include "engine/autograd/autograd.h"
#include "engine/compiler/compiler.h"
#include "engine/core/random.h"
#include "engine/ops/index.h"

namespace kinema::trainers {

StateDict Task::to_device(const StateDict& batch) const {
  if (!uploader_ || uploader_->device() != model().device()) uploader_.emplace(model().device());
  return data::unpack_pixels((*uploader_)(batch));
}

const Phase& Task::phase_at(int64_t done) const {
  return *std::prev(std::ranges::upper_bound(phases.begin() + 1, phases.end(), done, {}, &Phase::first_step));
}

void without_training(const Task& task, Precision precision, const std::function<void()>& work) {
  constexpr int64_t kEvaluationStep = -2;
  const NoGrad no_grad;
  const PrecisionScope scope(precision);
  const RandomScope draws(task.loop.seed, kEvaluationStep, task.model().device());
  const auto evaluating = task.model().evaluating();
  task.loop.compile ? work() : Compiler(task.model().device(), {.is_on = false})(work);
}

Tensor in_groups(const Task& task, const StateDict& batch, int64_t size,
                 const std::function<Tensor(const StateDict&)>& f) {
  const int64_t count = batch.begin()->second.size(0);
  std::vector<Tensor> results;
  for (int64_t start = 0; start < count; start += size) {
    results.push_back(f(batch.rows(start, std::min(size, count - start)).to(task.model().device())).to(Device::cpu()));
  }
  return cat(results, 0);
}

}  // namespace kinema::trainers
