#include "kernels/route/cuda_tuner.h"

#include <cublasLt.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <set>

#include "kernels/jit/cuda_compiler.h"
#include "kernels/route/cuda_choices.h"
#include "kernels/route/route.h"

namespace kinema::kernels::cuda {
namespace {

thread_local int64_t shortages = 0;

/// The share of the known way's time that another must save. Timings of one kernel differ by a few percent.
constexpr double kMargin = 0.05;
/// A program that keeps meeting new shapes would gain less than it spends on timing them.
constexpr size_t kMostTimed = 4096;

std::atomic<Autotune::Shapes> asked_for = Autotune::unsettled;
std::mutex choices_mutex;
ChosenKernels::Choices choices;

Autotune::Shapes timed_shapes() {
  const std::string_view choice = setting("KINEMA_CUDA_AUTOTUNE", "on");
  require(choice == "on" || choice == "off", "KINEMA_CUDA_AUTOTUNE must be on or off, got '", choice, "'");
  if (choice == "off") return Autotune::none;
  return setting("KINEMA_CUDA_CUDNN", "auto") == "fast" ? Autotune::all : asked_for.load();
}

const cudaDeviceProp& properties_of(const Context& context) {
  static std::mutex mutex;
  static auto* const all = new std::map<int, cudaDeviceProp>;
  const std::lock_guard lock(mutex);
  const auto [place, is_new] = all->try_emplace(context.device);
  if (is_new) check(cudaGetDeviceProperties(&place->second, context.device), "describe the GPU");
  return place->second;
}

/// The time that the stream spends between construction and `stop`.
class Stopwatch {
 public:
  explicit Stopwatch(const Context& context) : stream_(stream_of(context)), start_(now()) {}

  void stop() { stop_ = now(); }
  float milliseconds() const {
    float elapsed = 0;
    check(cudaEventSynchronize(stop_.get()), "wait for a timed kernel");
    check(cudaEventElapsedTime(&elapsed, start_.get(), stop_.get()), "time a kernel");
    return elapsed;
  }

 private:
  using Event = std::shared_ptr<CUevent_st>;

  Event now() const {
    cudaEvent_t made = nullptr;
    check(cudaEventCreate(&made), "make an event");
    Event event(made, cudaEventDestroy);
    check(cudaEventRecord(made, stream_), "record an event");
    return event;
  }

  cudaStream_t stream_;
  Event start_, stop_;
};

/// The least of a few runs of each way; infinite if it does not work. The ways take turns, so that a change of the
/// GPU's clock favours none.
std::vector<double> time_ways(const Context& context, const Contest& contest) {
  constexpr int kRounds = 3;
  // Clearing this empties the L2 cache, and keeps the GPU busy while the host launches, as a graph would.
  const auto ballast_bytes = static_cast<int64_t>(std::clamp(contest.flops / 8, 1.0, 0x1p27));
  char* const ballast = context.scratch<char>(ballast_bytes);
  ReusedScratch scratch(context);
  const auto works = [&](int way) {
    try {
      return contest.run(scratch.again(), way);
    } catch (const OutOfMemory&) {
      note_shortage();
      return false;
    }
  };

  std::vector<int> entrants;
  for (int way = 0; way < contest.ways; ++way) {
    if (works(way)) entrants.push_back(way);  // which also loads its kernels
  }
  std::vector<std::pair<int, Stopwatch>> laps;
  for (int round = 0; round < kRounds; ++round) {
    for (const int way : entrants) {
      clear(context, ballast, ballast_bytes);
      Stopwatch watch(context);
      if (!works(way)) continue;
      watch.stop();
      laps.emplace_back(way, watch);
    }
  }
  std::vector<double> least(contest.ways, INFINITY);
  for (const auto& [way, watch] : laps) least[way] = std::min<double>(least[way], watch.milliseconds());
  return least;
}

std::string describe_nvrtc(const cudaDeviceProp& gpu) {
  static const jit::Compiler kCompiler(10 * gpu.major + gpu.minor);
  const std::string& identity = kCompiler.identity();
  return kCompiler.why_unusable().empty() ? identity.substr(0, identity.find(" --")) : "absent";
}

void describe_kernels(const Context& context, const DescribeKernels& call) {
  const auto unless_off = [](const char* variable, const auto& describe) {
    return setting(variable, "") == "off" ? "off" : describe();
  };
  const cudaDeviceProp& gpu = properties_of(context);
  *call.facts = {{"the GPU", gpu.name},
                 {"cuBLASLt", concat(cublasLtGetVersion())},
                 {"cuDNN", unless_off("KINEMA_CUDA_CUDNN", describe_cudnn)},
                 {"NVRTC", unless_off("KINEMA_CUDA_JIT", [&] { return describe_nvrtc(gpu); })},
                 {"the timing of small shapes", times_everything() ? "on" : "off"}};
  for (const auto& [variable, otherwise] : {std::pair("KINEMA_CUDA_GEMM", "cublas"), {"KINEMA_CUDA_HOPPER", "on"}})
    call.facts->emplace(variable, setting(variable, otherwise));
  for (const auto& [variable, library] : {std::pair("KINEMA_CUDA_CUDNN", "cuDNN"), {"KINEMA_CUDA_JIT", "NVRTC"}}) {
    if (setting(variable, "") == "always") call.facts->at(library) += " (always)";
  }
}

}  // namespace

void note(const std::string& line) {
  static std::mutex mutex;
  static auto* const written = new std::set<std::string>;
  const std::lock_guard lock(mutex);
  if (written->insert(line).second) std::fprintf(stderr, "note: %s\n", line.c_str());
}

std::string_view setting(const char* variable, std::string_view otherwise) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : otherwise;
}

bool is_capturing(const Context& context) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream_of(context), &status), "ask whether a graph is being recorded");
  return status != cudaStreamCaptureStatusNone;
}

void note_shortage() { ++shortages; }

bool times_everything() { return timed_shapes() == Autotune::all; }

// No lock is held while kernels are timed, since one of them may have a choice of its own.
int choice_for(const Context& context, const std::string& name, const std::function<int(bool)>& decide) {
  const std::string_view gpu = properties_of(context).name;
  const std::string key = concat(name, " on ", gpu);
  std::unique_lock lock(choices_mutex);
  if (const auto made = choices.find(key); made != choices.end()) return made->second;
  const bool may_time = choices.size() < kMostTimed && timed_shapes() != Autotune::none && !is_capturing(context);
  lock.unlock();

  int choice = 0;
  if (may_time) {
    const ChoiceFile file(concat(gpu, times_everything() ? " fast" : ""));
    const std::optional<int> kept = file.find(name);
    const int64_t earlier_shortages = shortages;
    choice = kept ? *kept : decide(true);
    if (!kept && shortages == earlier_shortages) choice = file.add(name, choice);
  } else {
    choice = decide(false);
  }
  lock.lock();
  return choices.try_emplace(key, choice).first->second;
}

int fastest(const Context& context, const Contest& contest) try {
  if (contest.ways == 1) return 0;
  const View& updated = contest.updated;
  const auto copy_updated = [&](void* to, const void* from) {
    if (!updated) return;
    check(cudaMemcpyAsync(to, from, updated.bytes(), cudaMemcpyDeviceToDevice, stream_of(context)), "copy memory");
  };
  void* const before = updated ? context.scratch<char>(updated.bytes()) : nullptr;
  copy_updated(before, updated.data);
  const std::vector<double> times = time_ways(context, contest);
  copy_updated(updated.data, before);
  const auto best = std::min_element(times.begin(), times.end());
  return *best < (1 - kMargin) * times[contest.known] ? static_cast<int>(best - times.begin()) : contest.known;
} catch (const OutOfMemory&) {
  note_shortage();
  return contest.known;  // nothing has run
}

void run_faster(const Context& context, const Rivals& rivals) {
  enum Way { general, special, ways };
  const auto run = [&](const Context& in, int way) {
    (way == general ? rivals.general : rivals.special)(in);
    return true;
  };
  const auto decide = [&](bool may_time) {
    return may_time ? fastest(context, {ways, general, rivals.flops, rivals.updated, run}) : special;
  };
  run(context, is_contested(rivals.flops) ? choice_for(context, rivals.name(), decide) : special);
}

void* ReusedScratch::take(int64_t bytes) {
  if (in_use_ == blocks_.size()) blocks_.emplace_back(nullptr, -1);
  auto& block = blocks_[in_use_++];
  if (block.second < bytes) block = {outer_.scratch<char>(bytes), bytes};
  return block.first;
}

void add_tuner(KernelTable& table) {
  table.add<Autotune>([](const Context&, const Autotune& call) { asked_for = call.shapes; });
  table.add<ChosenKernels>([](const Context&, const ChosenKernels& call) {
    const std::lock_guard lock(choices_mutex);
    call.choices->merge(choices);
    choices = *call.choices;
  });
  table.add(describe_kernels);
}

}  // namespace kinema::kernels::cuda
