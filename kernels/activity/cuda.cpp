// CUPTI is optional: the build needs only its header, and the library is opened by the first profile.
#include "kernels/backend/cuda.h"

#include <cxxabi.h>
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <regex>

#include "kernels/activity/activity.h"

#if __has_include(<cupti_activity.h>) && CUDART_VERSION >= 13000
#include <cupti_activity.h>
#define KINEMA_HAS_CUPTI
#endif

namespace kinema::kernels::cuda {
namespace {

#ifdef KINEMA_HAS_CUPTI

struct Cupti {
  static const Cupti& get() {
    static const auto* const library = new Cupti;
    return *library;
  }

  void* open() {
    const char* chosen = std::getenv("KINEMA_CUPTI_LIBRARY");
    const std::string name = chosen != nullptr ? chosen : concat("libcupti.so.", CUDART_VERSION / 1000);
    void* const opened = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (opened == nullptr) why_unusable = dlerror();
    return opened;
  }

  /// In the order that the loader would search, had we linked to it.
  void* find(const char* name) {
    if (file == nullptr) return nullptr;
    void *const own = dlsym(file, name), *const earlier = dlsym(RTLD_DEFAULT, name);
    if (own == nullptr) why_unusable = concat("the library lacks ", name);
    return earlier != nullptr ? earlier : own;
  }

  std::string why_unusable;
  void* file = open();
#define KINEMA_IMPORT(name) decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find(#name))
  KINEMA_IMPORT(cuptiActivityRegisterCallbacks);
  KINEMA_IMPORT(cuptiActivityEnable);
  KINEMA_IMPORT(cuptiActivityDisable);
  KINEMA_IMPORT(cuptiActivityFlushAll);
  KINEMA_IMPORT(cuptiActivityGetNextRecord);
  KINEMA_IMPORT(cuptiActivityPushExternalCorrelationId);
  KINEMA_IMPORT(cuptiActivityPopExternalCorrelationId);
#undef KINEMA_IMPORT
};

/// Without its namespaces and parameters.
std::string short_name(const std::string& symbol) {
  static const std::regex noise(R"(^void |kinema::(kernels::)?(cuda::)?(jit::)?|\(anonymous namespace\)::)");
  const std::unique_ptr<char, void (*)(void*)> plain(abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr),
                                                     std::free);
  const std::string name = std::regex_replace(plain ? plain.get() : symbol, noise, "");
  return name.substr(0, name.find('('));
}

/// What CUPTI has delivered, from a thread of its own. It numbers each call of the runtime or the driver.
class Records {
 public:
  static Records& get() {
    static auto* const records = new Records;
    return *records;
  }

  static void CUPTIAPI lend(uint8_t** buffer, size_t* size, size_t* most_records) {
    *size = size_t{4} << 20, *most_records = 0;
    *buffer = static_cast<uint8_t*>(std::malloc(*size));
  }

  static void CUPTIAPI take_back(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t used) {
    CUpti_Activity* record = nullptr;
    while (Cupti::get().cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) get().add(record);
    std::free(buffer);
  }

  std::map<uint64_t, std::vector<GpuKernel>> by_call() {
    const std::lock_guard lock(mutex_);
    std::ranges::stable_sort(runs_, {}, &Run::start);
    std::map<uint64_t, std::vector<GpuKernel>> kernels;
    std::map<std::string, std::string> names;
    for (const Run& run : runs_) {
      const auto owner = owners_.find(run.launch);
      if (owner == owners_.end() || run.end <= run.start) continue;
      std::string& name = names[run.symbol];
      if (name.empty()) name = short_name(run.symbol);
      kernels[owner->second].push_back({name, static_cast<double>(run.end - run.start) / 1e9});
    }
    return kernels;
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    runs_.clear();
    owners_.clear();
  }

 private:
  struct Run {
    std::string symbol;
    uint32_t launch;
    uint64_t start, end;  ///< in nanoseconds
  };

  void add(const CUpti_Activity* record) {
    const std::lock_guard lock(mutex_);
    const auto ran = [&](const char* symbol, const auto* run) {
      runs_.push_back({symbol, run->correlationId, run->start, run->end});
    };
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      const auto* kernel = reinterpret_cast<const CUpti_ActivityKernel10*>(record);
      ran(kernel->name != nullptr ? kernel->name : "kernel", kernel);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
      ran("memcpy", reinterpret_cast<const CUpti_ActivityMemcpy6*>(record));
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
      ran("memset", reinterpret_cast<const CUpti_ActivityMemset4*>(record));
    } else if (record->kind == CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION) {
      const auto* link = reinterpret_cast<const CUpti_ActivityExternalCorrelation*>(record);
      owners_[link->correlationId] = link->externalId;
    }
  }

  std::mutex mutex_;
  std::vector<Run> runs_;
  std::map<uint32_t, uint64_t> owners_;
};

class CuptiLog final : public ActivityLog {
 public:
  static inline std::atomic_flag is_open;

  ~CuptiLog() override {
    for (const CUpti_ActivityKind kind : kKinds) cupti_.cuptiActivityDisable(kind);
    cupti_.cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    Records::get().clear();
    is_open.clear();
  }

  /// It fails under another profiler, for one.
  CUptiResult start() {
    CUptiResult status = cupti_.cuptiActivityRegisterCallbacks(Records::lend, Records::take_back);
    for (const CUpti_ActivityKind kind : kKinds) {
      if (status == CUPTI_SUCCESS) status = cupti_.cuptiActivityEnable(kind);
    }
    return status;
  }

  void enter(uint64_t call) noexcept override { cupti_.cuptiActivityPushExternalCorrelationId(kOurs, call); }
  void leave() noexcept override {
    uint64_t call = 0;
    cupti_.cuptiActivityPopExternalCorrelationId(kOurs, &call);
  }

  std::map<uint64_t, std::vector<GpuKernel>> kernels() override {
    cupti_.cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    return Records::get().by_call();
  }

 private:
  static constexpr auto kOurs = CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0;
  /// Launches are linked to our calls only while those of the runtime and the driver are recorded too.
  static constexpr CUpti_ActivityKind kKinds[] = {
      CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET,
      CUPTI_ACTIVITY_KIND_RUNTIME,           CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION};

  const Cupti& cupti_ = Cupti::get();
};

/// Gives the reason if CUPTI is not usable.
std::string try_to_open(std::unique_ptr<ActivityLog>& opened) {
  if (!Cupti::get().why_unusable.empty() || CuptiLog::is_open.test_and_set()) return Cupti::get().why_unusable;
  auto log = std::make_unique<CuptiLog>();
  if (const CUptiResult status = log->start()) return concat("it gave status ", static_cast<int>(status));
  opened = std::move(log);
  return "";
}

#else

std::string try_to_open(std::unique_ptr<ActivityLog>&) { return "this build lacked the header of version 13"; }

#endif

void open_activity_log(const Context&, const OpenActivityLog& call) {
  static std::atomic_flag is_noted;
  const std::string why_not = try_to_open(*call.log);
  if (why_not.empty() || is_noted.test_and_set()) return;
  std::fprintf(stderr, "note: CUPTI is not usable (%s), so the times of calls include their launches\n",
               why_not.c_str());
}

}  // namespace

void add_activity(KernelTable& table) { table.add(open_activity_log); }

}  // namespace kinema::kernels::cuda
