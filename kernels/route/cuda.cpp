#include "kernels/route/cuda.h"

#include <map>
#include <mutex>
#include <utility>

namespace kinema::kernels::cuda {
namespace {

enum class Mode { off, automatic, always };

/// The choice of our kernels. Any other, less one, is a position in cudnn::Engines.
constexpr int kOwnKernels = 0;

Mode current_mode() {
  const std::string_view choice = setting("KINEMA_CUDA_CUDNN", "auto");
  if (choice == "auto" || choice == "fast") return Mode::automatic;
  if (choice == "always") return Mode::always;
  require(choice == "off", "KINEMA_CUDA_CUDNN must be auto, fast, always or off, got '", choice, "'");
  return Mode::off;
}

bool wants_check() {
  const std::string_view choice = setting("KINEMA_CUDNN_CHECK", "on");
  require(choice == "on" || choice == "off", "KINEMA_CUDNN_CHECK must be on or off, got '", choice, "'");
  return choice == "on";
}

bool is_tuned(const Rule& rule) { return times_everything() || (!rule.is_settled && is_large(rule.flops)); }

/// Building a plan may load a kernel, which a capture would otherwise forbid.
class RelaxedCapture {
 public:
  RelaxedCapture() { check(cudaThreadExchangeStreamCaptureMode(&mode_), "relax the rules of capture"); }
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// Finds the route of a task that is met for the first time. It asks nothing of cuDNN until it is used.
class Search {
 public:
  using Plan = std::optional<cudnn::Plan>;  ///< none for our kernels

  Search(const Context& context, const Task& task, const Task::Views& views, const std::string& name)
      : context_(context), task_(task), views_(views), name_(name) {}

  /// The first engine that has a plan.
  int first() {
    for (int choice = 1; choice <= count_engines(); ++choice) {
      if (plan(choice)) return choice;
    }
    return kOwnKernels;
  }

  int timed(const Rule& rule) {
    const int most = times_everything() ? 8 : 3;
    std::vector<int> choices{kOwnKernels};
    for (int choice = 1; choice <= count_engines() && std::ssize(choices) <= most; ++choice) {
      if (!plan(choice)) continue;
      choices.push_back(choice);
      if (engines_->is_compiled(choice - 1)) break;  // each takes longer to build than all the rest to time
    }
    const auto run = [&](const Context& context, int way) {
      try {
        choices[way] == kOwnKernels ? task_.run_own(context, views_)
                                    : task_.run_plan(context, views_, *plan(choices[way]));
        return true;
      } catch (const cudnn::Failure& failure) {
        pass_over(failure);
        return false;
      }
    };
    const int ways = static_cast<int>(choices.size()), known = rule.prefers_cudnn && ways > 1 ? 1 : 0;
    return choices[fastest(context_, {ways, known, rule.flops, task_.accumulates ? views_[0] : View(), run})];
  }

  Plan plan(int choice) {
    if (choice == kOwnKernels || choice > count_engines()) return {};
    const auto [place, is_new] = plans_.try_emplace(choice);
    try {
      if (is_new) place->second = engines_->plan(choice - 1);
    } catch (const cudnn::Failure& failure) {
      pass_over(failure);
    }
    return place->second;
  }

  Plan checked_plan(int choice) {
    try {
      Plan found = plan(choice);
      const auto rival = [&](const Context& context, const Task::Views& views) {
        task_.run_plan(context, views, *found);
      };
      if (!found || !wants_check() || Trial(context_, task_, views_).agrees(rival)) return found;
      note(concat("cuDNN's result differs from ours, so our kernels take ", name_));
    } catch (const cudnn::Failure& failure) {
      give_up(failure);
    } catch (const OutOfMemory&) {
      note(concat("there is no memory in which to check cuDNN, so our kernels take ", name_));
    }
    return {};
  }

 private:
  static void pass_over(const cudnn::Failure& failure) {
    note(concat(failure.what(), ", so that engine is passed over"));
  }

  void give_up(const cudnn::Failure& failure) const {
    if (!failure.is_refusal) note(concat(failure.what(), ", so our kernels take ", name_));
  }

  int count_engines() {
    try {
      if (!std::exchange(has_asked_, true))
        engines_.emplace(context_, task_.operations(views_), task_.dtype == DType::f32 && !context_.tf32);
    } catch (const cudnn::Failure& failure) {
      give_up(failure);
    }
    return engines_ ? engines_->size() : 0;
  }

  const Context& context_;
  const Task& task_;
  const Task::Views& views_;
  const std::string& name_;
  bool has_asked_ = false;
  std::optional<cudnn::Engines> engines_;
  std::map<int, Plan> plans_;
};

/// Never destroyed, and it forgets no plan: a graph may still launch the plan's kernels.
class Router {
 public:
  void run(const Context& context, const Rule& rule, const Task& task, const Task::Views& views) {
    const std::string name = concat(task.name, task.dtype == DType::f32 && context.tf32 ? " tf32" : "");
    std::string strides;
    for (const View& view : views) strides += to_string(view.strides);

    std::unique_lock lock(mutex_);
    Search search(context, task, views, name);
    const int choice = choose(context, rule, search, name);
    Layouts& layouts = routes_[{context.device, name, choice}];
    if (!layouts.contains(strides)) {
      const Search::Plan plan = choice == kOwnKernels   ? std::nullopt
                                : is_capturing(context) ? plan_in_capture(search, choice, layouts, name)
                                                        : search.checked_plan(choice);
      layouts.emplace(strides, plan);
    }
    if (const Search::Plan& plan = layouts.at(strides)) return task.run_plan(context, views, *plan);
    lock.unlock();
    task.run_own(context, views);
  }

 private:
  using Layouts = std::map<std::string, Search::Plan>;  ///< by the views' strides

  int choose(const Context& context, const Rule& rule, Search& search, const std::string& name) {
    const bool is_forced = current_mode() == Mode::always;
    const auto decide = [&](bool may_time) {
      if (may_time) return search.timed(rule);
      if (!rule.prefers_cudnn && !is_forced) return kOwnKernels;
      return is_capturing(context) ? leave_unchecked(name) : search.first();
    };
    if (!is_forced && is_tuned(rule))
      return choice_for(context, concat(name, " with cuDNN ", cudnn::version()), decide);
    if (!untimed_.contains({context.device, name})) untimed_[{context.device, name}] = decide(false);
    return untimed_.at({context.device, name});
  }

  static int leave_unchecked(const std::string& name) {
    note(concat("cuDNN cannot be checked while a graph is being recorded, so our kernels take ", name));
    return kOwnKernels;
  }

  /// A capture cannot wait for a trial. Its work has just run outside it, though perhaps on inputs of other strides.
  static Search::Plan plan_in_capture(Search& search, int choice, const Layouts& checked, const std::string& name) {
    const RelaxedCapture relaxed;
    return search.plan(checked.empty() ? leave_unchecked(name) : checked.begin()->second ? choice : kOwnKernels);
  }

  std::mutex mutex_;
  std::map<std::pair<int, std::string>, int> untimed_;
  std::map<std::tuple<int, std::string, int>, Layouts> routes_;
};

}  // namespace

std::string describe_cudnn() { return cudnn::why_unusable().empty() ? concat(cudnn::version()) : "absent"; }

bool wants_cudnn(const Rule& rule) {
  const Mode mode = current_mode();
  if (mode == Mode::off || (mode == Mode::automatic && !rule.prefers_cudnn && !is_tuned(rule))) return false;
  const std::string& why_not = cudnn::why_unusable();
  if (why_not.empty()) return true;
  require(mode != Mode::always, "KINEMA_CUDA_CUDNN is always, but cuDNN did not load: ", why_not,
          ". Put its folder on LD_LIBRARY_PATH, or name the library in KINEMA_CUDNN_LIBRARY");
  note(concat("cuDNN did not load, so our kernels take every shape: ", why_not));
  return false;
}

void route(const Context& context, const Rule& rule, const Task& task, const Task::Views& views) {
  static auto* const router = new Router;
  router->run(context, rule, task, views);
}

void add_routes(Backend& backend) {
  keep_own_backend(backend);
  add_tuner(backend.kernels);
  add_attention_routes(backend.kernels);
  add_conv_routes(backend.kernels);
}

}  // namespace kinema::kernels::cuda
