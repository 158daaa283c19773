// Checking a rival against our plain kernels. A trial makes up its own values, the same each time, so its verdict does
// not depend on the step that first met the shape. It waits for the GPU.
#pragma once

#include "kernels/pointwise/pointwise.h"
#include "kernels/route/cuda_tuner.h"

namespace kinema::kernels::cuda {

/// The back end as it was before the routes were added.
const Backend& own_backend();
void keep_own_backend(const Backend& backend);

/// out = F(a, b), of floats.
template <class F>
void map(const Context& context, const View& out, const Operand& a, const Operand& b = {}) {
  own_backend().kernels.run(context, Pointwise{fn::Functions::index_of<F>(), DType::f32, out, {a, b}});
}

/// A call, apart from the memory that it works on, so that it can be tried on other memory.
class Work {
 public:
  /// In an order of its own.
  using Views = std::vector<View>;

  virtual ~Work() = default;

  virtual void run_own(const Context& context, const Views& views) const = 0;
  /// How large the values of a view should be in a trial, so that every operand shows in the results.
  virtual float amplitude(size_t /*view*/) const { return 1; }
  /// Overwrites those of a trial's inputs that must follow from the others.
  virtual void prepare_trial(const Context& /*context*/, const Views& /*views*/) const {}

  DType dtype{};       ///< of the factors
  size_t outputs = 1;  ///< they come first among the views
};

class Trial {
 public:
  /// Takes scratch memory for a stand-in of each view, and touches none of them.
  Trial(const Context& context, const Work& work, const Work::Views& views);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  using Rival = std::function<void(const Context&, const Work::Views&)>;

  const Work::Views& views() const { return views_; }
  /// Whether the rival's results are ours, to rounding.
  bool agrees(const Rival& rival);

 private:
  View stand_in(const View& view) const;
  void fill(const Work::Views& views, size_t count);
  float largest_magnitude(const View& values);

  const Context& context_;
  ReusedScratch scratch_;
  const Work& work_;
  Work::Views views_;
};

}  // namespace kinema::kernels::cuda
