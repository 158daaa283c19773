#include "trainers/core/job.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <exception>

#include "engine/core/graphed.h"
#include "engine/core/launch.h"
#include "engine/dist/environment.h"
#include "kernels/backend/backend.h"
#include "kernels/route/route.h"
#include "trainers/core/log.h"

namespace kinema::trainers {
namespace {

constexpr std::array kStopSignals{SIGTERM, SIGINT, SIGUSR1};
std::array<struct sigaction, kStopSignals.size()> earlier_actions;
struct sigaction earlier_on_broken_pipe;
std::atomic<int> latest_signal, interrupts;
int watches = 0;

/// One Ctrl-C can arrive twice, from the terminal and from a launcher, so it takes three to give up on saving.
void note_signal(int signal) {
  if (signal == SIGINT && ++interrupts >= 3) _exit(128 + SIGINT);
  latest_signal = signal;
}

std::unique_ptr<dist::Communicator> join(const LoopConfig& config, Device device) {
  const auto placement = dist::Placement::from_environment();
  if (placement.size == 1 || dist::current_group().size() > 1) return nullptr;
  return dist::join_job(placement, device, config.timeout);
}

}  // namespace

Device open_device(const LoopConfig& config) {
  use_graphs(config.graphs);
  const auto placement = dist::Placement::from_environment();
  if (config.threads > 0) {
    kernels::set_cpu_threads(static_cast<int>(config.threads));
  } else if (const std::optional<int> share = dist::share_of(dist::Cores::here(), placement)) {
    kernels::set_cpu_threads(*share);
  }

  // Chosen before any GPU is touched, or every rank would keep a context on the first. A scheduler may show each rank
  // only its own.
  const bool chooses = (config.device == "auto" || config.device == "cuda") && cuda_device_count() > 1;
  const Device device = Device::parse(chooses ? concat("cuda:", placement.local_rank) : config.device);
  if (config.device == "auto" && device == Device::cpu()) note("running on the CPU: " + why_no_cuda());
  using kernels::Autotune;
  if (device.kind == Device::Kind::cuda)
    launch(device, Autotune{config.fast ? Autotune::all : config.autotune ? Autotune::unsettled : Autotune::none});
  return device;
}

Job::Job(const LoopConfig& config)
    : device(open_device(config)), joined_(join(config, device)), scope_(joined_ ? *joined_ : dist::current_group()) {}

bool is_first_rank() {
  static const bool first = dist::Placement::from_environment().rank == 0;
  return first;
}

std::string on_first_rank(std::string_view what, const std::function<std::string()>& work) {
  dist::Communicator& group = dist::current_group();
  return group.exchange(group.rank() == 0 ? work() : "", what)[0];
}

SignalWatch::SignalWatch() : has_fellows_(dist::Placement::from_environment().size > 1) {
  if (watches++ > 0) return;
  latest_signal = interrupts = 0;
  struct sigaction action {};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  for (size_t i = 0; i < kStopSignals.size(); ++i) sigaction(kStopSignals[i], &action, &earlier_actions[i]);
  action.sa_handler = SIG_IGN;
  sigaction(SIGPIPE, &action, &earlier_on_broken_pipe);
}

SignalWatch::~SignalWatch() {
  if (--watches > 0) return;
  static_assert(kStopSignals[0] == SIGTERM);
  if (has_fellows_ && std::uncaught_exceptions() > 0) earlier_actions[0].sa_handler = SIG_IGN;
  for (size_t i = 0; i < kStopSignals.size(); ++i) sigaction(kStopSignals[i], &earlier_actions[i], nullptr);
  sigaction(SIGPIPE, &earlier_on_broken_pipe, nullptr);
}

int SignalWatch::received() { return latest_signal; }

}  // namespace kinema::trainers
