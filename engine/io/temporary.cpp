#include "engine/io/temporary.h"

#include <semaphore.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <mutex>
#include <random>
#include <set>

#include "kernels/common/error.h"
#include "kernels/common/philox.h"

namespace kinema::io {
namespace {

namespace fs = std::filesystem;

struct Registry {
  std::mutex mutex;
  std::set<fs::path> paths;
};

/// Never destroyed, since a static object may hold a Temporary.
Registry& registry() {
  static auto* const only = new Registry;
  return *only;
}

/// The start of the names made by all processes that number each other alike. The process's number follows it.
const std::string& prefix() {
  static const std::string kPrefix = [] {
    std::array<char, 256> host{};
    gethostname(host.data(), host.size() - 1);
    std::error_code without_namespaces;
    const fs::path numbering = fs::read_symlink("/proc/self/ns/pid", without_namespaces);
    return concat(".partial-", static_cast<uint32_t>(kernels::hash_name(concat(host.data(), numbering))), '-');
  }();
  return kPrefix;
}

void remove_quietly(const fs::path& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

constexpr std::array kEndingSignals{SIGINT, SIGTERM, SIGHUP};
sem_t woken;
std::atomic<int> caught;

void wake_tidier(int signal) {
  caught = signal;
  sem_post(&woken);
}

/// A signal that is ignored, as under nohup, or has another handler stays as it is.
void exchange_handlers(sighandler_t from, sighandler_t to) {
  for (const int signal : kEndingSignals) {
    struct sigaction action {};
    if (sigaction(signal, nullptr, &action) == 0 && action.sa_handler == from) std::signal(signal, to);
  }
}

}  // namespace

Temporary::Temporary(const fs::path& folder) : path_(folder / concat(prefix(), getpid(), '-', std::random_device()())) {
  const std::scoped_lock lock(registry().mutex);
  registry().paths.insert(path_);
}

Temporary::~Temporary() {
  const std::scoped_lock lock(registry().mutex);
  remove_quietly(path_);
  registry().paths.erase(path_);
}

ScratchFolder::ScratchFolder() : Temporary(fs::temp_directory_path()) {
  remove_abandoned_temporaries(path().parent_path());
  require(mkdir(path().c_str(), S_IRWXU) == 0, "cannot make a folder in ", path().parent_path(), ". Set TMPDIR");
}

bool is_temporary(const fs::path& path) {
  const std::scoped_lock lock(registry().mutex);
  return std::ranges::any_of(registry().paths, [&](const fs::path& own) {
    return std::mismatch(own.begin(), own.end(), path.begin(), path.end()).first == own.end();
  });
}

void remove_abandoned_temporaries(const fs::path& folder) {
  std::error_code absent;
  for (const fs::path& path : fs::directory_iterator(folder, absent)) {
    const std::string name = path.filename();
    if (name.starts_with(prefix()) && kill(std::atoi(name.c_str() + prefix().size()), 0) != 0 && errno == ESRCH)
      remove_quietly(path);
  }
}

// A handler can do next to nothing safely, so it leaves the work to a thread.
TidyExit::TidyExit() {
  sem_init(&woken, 0, 0);
  tidier_ = std::thread([] {
    while (sem_wait(&woken) != 0) continue;
    if (caught == 0) return;
    registry().mutex.lock();  // for good, so that no more are made
    for (const fs::path& path : registry().paths) remove_quietly(path);
    std::signal(caught, SIG_DFL);
    std::raise(caught);
  });
  exchange_handlers(SIG_DFL, wake_tidier);
}

TidyExit::~TidyExit() {
  exchange_handlers(wake_tidier, SIG_DFL);
  sem_post(&woken);
  tidier_.join();
}

}  // namespace kinema::io
