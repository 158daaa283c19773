// Routes: a call that both our kernels and cuDNN can do goes to one of them, and always to the same one.
//
// A family replaces its kernel with one that asks `wants_cudnn`, and then gives `route` a Task.
#pragma once

#include "kernels/route/cuda_cudnn.h"
#include "kernels/route/cuda_trial.h"

namespace kinema::kernels::cuda {

void add_attention_routes(KernelTable& table);
void add_conv_routes(KernelTable& table);

/// A dense view as one row.
inline View flat(const View& view) { return dense_view(view.data, view.dtype, {view.numel()}); }

/// What is known of a shape without timing it.
struct Rule {
  double flops;
  bool prefers_cudnn;
  bool is_settled;  ///< so that it is timed only if everything is
};

/// Work that cuDNN can do. Its views that are present are aligned as cuDNN wants.
class Task : public Work {
 public:
  virtual std::vector<cudnn::Descriptor> operations(const Views& views) const = 0;
  virtual void run_plan(const Context& context, const Views& views, const cudnn::Plan& plan) const = 0;

  std::string name;          ///< all that the route depends on, but the views' strides and TF32
  bool accumulates = false;  ///< the first view is dense, and is added to
};

/// Whether to try cuDNN. It loads the library if so.
bool wants_cudnn(const Rule& rule);

void route(const Context& context, const Rule& rule, const Task& task, const Task::Views& views);

/// Dense copies of the operands that cuDNN cannot take as they lie. With them no route depends on an address.
class Copies {
 public:
  explicit Copies(const Context& context) : context_(context) {}

  View input(const View& view, bool suits) const {
    if (suits) return view;
    const View dense = context_.scratch(view.dtype, view.sizes);
    copy(context_, dense, view);
    return dense;
  }

  View output(const View& view, bool suits, bool is_read = false) {
    if (suits) return view;
    const View dense = is_read ? input(view, false) : context_.scratch(view.dtype, view.sizes);
    outputs_.emplace_back(view, dense);
    return dense;
  }

  void write_back() const {
    for (const auto& [view, dense] : outputs_) copy(context_, view, dense);
  }

 private:
  const Context& context_;
  std::vector<std::pair<View, View>> outputs_;
};

}  // namespace kinema::kernels::cuda
