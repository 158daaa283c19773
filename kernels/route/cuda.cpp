#include "kernels/route/cuda.h"

#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>

#include "kernels/route/cuda_choices.h"
#include "kernels/route/cuda_trial.h"
#include "kernels/route/route.h"

namespace kinema::kernels::cuda {
namespace {

enum class Mode { off, rule, fast, always };

const Backend* unrouted = nullptr;
std::atomic<bool> is_autotuning = false;
std::mutex timed_mutex;
TimedRoutes::Choices timed_choices;

std::string_view setting(const char* variable, std::string_view otherwise) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : otherwise;
}

Mode current_mode() {
  const std::string_view choice = setting("KINEMA_CUDA_CUDNN", "auto");
  if (choice == "auto") return is_autotuning ? Mode::fast : Mode::rule;
  if (choice == "fast") return Mode::fast;
  if (choice == "always") return Mode::always;
  require(choice == "off", "KINEMA_CUDA_CUDNN must be auto, fast, always or off, got '", choice, "'");
  return Mode::off;
}

bool wants_check() {
  const std::string_view choice = setting("KINEMA_CUDNN_CHECK", "on");
  require(choice == "on" || choice == "off", "KINEMA_CUDNN_CHECK must be on or off, got '", choice, "'");
  return choice == "on";
}

bool is_capturing(const Context& context) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream_of(context), &status), "ask whether a graph is being recorded");
  return status != cudaStreamCaptureStatusNone;
}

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

struct Route {
  int choice = kOwnKernels;
  std::optional<cudnn::Plan> plan;  ///< none for our kernels
};

/// Finds the route of a task that is met for the first time.
class Search {
 public:
  Search(const Context& context, const Task& task, const Task::Views& views, const std::string& name)
      : context_(context), task_(task), views_(views), name_(name) {}

  Route take(int choice) {
    const std::optional<cudnn::Plan> plan = choice != kOwnKernels ? plan_at(choice) : std::nullopt;
    return {plan ? choice : kOwnKernels, plan};
  }

  Route first() {
    for (int position = 0; position < engines().size(); ++position) {
      if (Route route = take(position); route.plan) return route;
    }
    return {};
  }

  /// What this process has chosen or been told, or else what the file of choices says, after timing the routes if it
  /// says nothing.
  Route tuned() {
    const std::string gpu = own_backend().runtime->info(context_.device).name;
    const std::string key = concat(name_, " on ", gpu, " with cuDNN ", cudnn::version());
    const std::lock_guard lock(timed_mutex);
    if (timed_choices.contains(key)) return take(timed_choices.at(key));
    const ChoiceFile file(gpu, cudnn::version());
    if (const std::optional<int> known = file.find(name_)) return take(timed_choices[key] = *known);
    const Route own_finding = fastest();
    const int agreed = timed_choices[key] = file.add(name_, own_finding.choice);
    return agreed == own_finding.choice ? own_finding : take(agreed);
  }

  Route checked(const Route& route) {
    if (!route.plan || !wants_check() || trial().agrees(*route.plan)) return route;
    note(concat("cuDNN's result differs from ours, so our kernels take ", name_));
    return {};
  }

 private:
  Route fastest() {
    constexpr int kMostTimed = 8;
    Route best;
    double least = 0;
    for (int position = 0, timed = 0; position < engines().size() && timed < kMostTimed; ++position) {
      const Route route = take(position);
      if (!route.plan) continue;
      if (timed++ == 0) least = trial().seconds(nullptr);
      if (const double seconds = seconds_of(*route.plan); seconds < least) {
        best = route;
        least = seconds;
      }
      if (engines().is_compiled(position)) break;  // each takes longer to build than all the rest to time
    }
    return best;
  }

  static void pass_over(const cudnn::Failure& failure) {
    note(concat(failure.what(), ", so that engine is passed over"));
  }

  std::optional<cudnn::Plan> plan_at(int position) {
    const cudnn::Engines& all = engines();
    try {
      return all.plan(position);
    } catch (const cudnn::Failure& failure) {
      pass_over(failure);
      return std::nullopt;
    }
  }

  double seconds_of(const cudnn::Plan& plan) {
    try {
      return trial().seconds(&plan);
    } catch (const cudnn::Failure& failure) {
      pass_over(failure);
      return INFINITY;
    }
  }

  const cudnn::Engines& engines() {
    if (!engines_) engines_.emplace(context_, task_.operations(views_), task_.dtype == DType::f32 && !context_.tf32);
    return *engines_;
  }

  Trial& trial() { return trial_ ? *trial_ : trial_.emplace(context_, task_, views_); }

  const Context& context_;
  const Task& task_;
  const Task::Views& views_;
  const std::string& name_;
  std::optional<cudnn::Engines> engines_;
  std::optional<Trial> trial_;
};

/// Never destroyed, and it forgets no plan: a graph may still launch the plan's kernels.
class Router {
 public:
  void run(const Context& context, const Task& task, const Task::Views& views) {
    const Mode mode = current_mode();
    const std::string name = concat(task.name, task.dtype == DType::f32 && context.tf32 ? " tf32" : "");
    std::string strides;
    for (const View& view : views) strides += to_string(view.strides);

    std::unique_lock lock(mutex_);
    Layouts& layouts = routes_[{context.device, mode, name}];
    if (!layouts.contains(strides)) {
      const Route found = find(Search(context, task, views, name), mode, is_capturing(context), layouts, name);
      layouts.emplace(strides, found);
    }
    if (const Route& route = layouts.at(strides); route.plan) return task.run_plan(context, views, *route.plan);
    lock.unlock();
    task.run_own(context, views);
  }

 private:
  using Layouts = std::map<std::string, Route>;  ///< by the views' strides

  static Route find(Search search, Mode mode, bool in_capture, const Layouts& known, const std::string& name) {
    try {
      if (!in_capture) return search.checked(mode == Mode::fast ? search.tuned() : search.first());
      // A capture cannot wait for a trial. Its work has just run outside it, though perhaps on inputs of other strides.
      const RelaxedCapture relaxed;
      if (!known.empty()) return search.take(known.begin()->second.choice);
      note(concat("cuDNN cannot be checked while a graph is being recorded, so our kernels take ", name));
    } catch (const cudnn::Failure& failure) {
      if (!failure.is_refusal) note(concat(failure.what(), ", so our kernels take ", name));
    }
    return {};
  }

  std::mutex mutex_;
  std::map<std::tuple<int, Mode, std::string>, Layouts> routes_;
};

}  // namespace

const Backend& own_backend() { return *unrouted; }

void note(const std::string& line) {
  static std::mutex mutex;
  static auto* const written = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  if (written->insert(line).second) std::fprintf(stderr, "note: %s\n", line.c_str());
}

bool wants_cudnn(bool by_the_rule) {
  const Mode mode = current_mode();
  if (mode == Mode::off || (mode == Mode::rule && !by_the_rule)) return false;
  const std::string& why_not = cudnn::why_unusable();
  if (why_not.empty()) return true;
  require(mode != Mode::always, "KINEMA_CUDA_CUDNN is always, but cuDNN did not load: ", why_not,
          ". Put its folder on LD_LIBRARY_PATH, or name the library in KINEMA_CUDNN_LIBRARY");
  note(concat("cuDNN did not load, so our kernels take every shape: ", why_not));
  return false;
}

void route(const Context& context, const Task& task, const Task::Views& views) {
  static auto* const router = new Router;
  router->run(context, task, views);
}

void add_routes(Backend& backend) {
  unrouted = new Backend(backend);
  backend.kernels.add<Autotune>([](const Context&, const Autotune& call) { is_autotuning = call.is_on; });
  backend.kernels.add<TimedRoutes>([](const Context&, const TimedRoutes& call) {
    const std::lock_guard lock(timed_mutex);
    call.choices->merge(timed_choices);
    timed_choices = *call.choices;
  });
  add_attention_routes(backend.kernels);
  add_conv_routes(backend.kernels);
}

}  // namespace kinema::kernels::cuda
