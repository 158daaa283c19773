#include "engine/dist/environment.h"

#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <numeric>
#include <thread>

namespace kinema::dist {
namespace {

constexpr int kMostRanks = 1 << 20;
constexpr int kLastPort = 65535;

enum class Launcher { none, torchrun, mpirun, srun, pmi };  // mpirun is OpenMPI's; MPICH's and Intel's speak PMI

std::string text_of(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

bool is_set(const char* variable) { return !text_of(variable).empty(); }

int number_in(const char* variable, int least, int most) {
  const std::string text = text_of(variable);
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error == std::errc{} && *end == '\0' && value >= least && value <= most, "the environment variable ",
          variable, " is ", text.empty() ? "not set" : concat("'", text, "'"), ": expected a whole number from ", least,
          " to ", most);
  return value;
}

/// Whether this is a command given to the shell of `srun --pty`. It inherits the variables of the step's task 0, whose
/// fellows run no such command. The tasks of a step that is started from that shell inherit SLURM_PTY_PORT in their
/// turn, but have no terminal.
bool is_command_in_srun_shell() {
  if (!is_set("SLURM_PTY_PORT") || text_of("SLURM_PROCID") != "0") return false;
  if (!is_set("SLURM_TASK_PID")) return true;
  const pid_t task = number_in("SLURM_TASK_PID", 1, std::numeric_limits<pid_t>::max());
  if (std::ifstream("/dev/tty")) return getpgrp() != task;  // a shell gives each command a process group
  return getsid(0) != std::max(getsid(task), 0);            // which is 0 inside a container
}

/// The innermost one: torchrun and mpirun may themselves run under SLURM. An sbatch script has no step variables, and
/// srun may speak PMI too.
Launcher find_launcher() {
  if (is_set("RANK")) return Launcher::torchrun;
  if (is_set("OMPI_COMM_WORLD_SIZE")) return Launcher::mpirun;
  if (is_set("PMI_RANK") && is_set("MPI_LOCALNRANKS")) return Launcher::pmi;
  if (is_set("SLURM_STEP_NUM_TASKS")) return is_command_in_srun_shell() ? Launcher::none : Launcher::srun;
  if (is_set("PMI_RANK")) return Launcher::pmi;
  return is_set("WORLD_SIZE") ? Launcher::torchrun : Launcher::none;
}

/// This node's entry in a list such as "8(x3),4".
int slurm_tasks_here() {
  const std::string list = text_of("SLURM_STEP_TASKS_PER_NODE");
  int node = number_in("SLURM_NODEID", 0, kMostRanks);
  for (char* at = const_cast<char*>(list.c_str());; ++at) {
    const int64_t tasks = std::strtol(at, &at, 10);
    int64_t nodes = 1;
    if (std::string_view(at).starts_with("(x")) {
      nodes = std::strtol(at + 2, &at, 10);
      if (*at++ != ')') break;
    }
    if (tasks < 1 || tasks > kMostRanks || nodes < 1 || (*at != ',' && *at != '\0')) break;
    if (node < nodes) return static_cast<int>(tasks);
    node -= static_cast<int>(nodes);
    if (*at == '\0') break;
  }
  fail("the environment variable SLURM_STEP_TASKS_PER_NODE is '", list,
       "': expected a list such as 8(x3),4 with an entry for node ", text_of("SLURM_NODEID"));
}

/// "gpu07" from "gpu[07-09,12],cpu3".
std::string first_host(std::string_view list) {
  std::string host;
  bool in_range = false, skipping = false;
  for (const char c : list) {
    if (c == '[' || c == ']') {
      in_range = c == '[';
      skipping = false;
    } else if (in_range && (c == '-' || c == ',')) {
      skipping = true;
    } else if (c == ',') {
      break;
    } else if (!skipping) {
      host += c;
    }
  }
  return host;
}

/// The process at the other end of PMI's socket, which started this machine's ranks; empty if there is none.
std::string pmi_server() {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (!is_set("PMI_FD")) return "";
  const int socket = number_in("PMI_FD", 0, std::numeric_limits<int>::max());
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? concat(peer.pid) : "";
}

std::string job_name(Launcher launcher, const Placement& placement) {
  if (is_set("KINEMA_JOB")) return text_of("KINEMA_JOB");
  if (launcher == Launcher::pmi) return placement.local_size == placement.size ? pmi_server() : "";
  if (launcher == Launcher::srun) return concat(text_of("SLURM_JOB_ID"), '.', text_of("SLURM_STEP_ID"));
  return text_of(launcher == Launcher::mpirun ? "PMIX_NAMESPACE" : "TORCHELASTIC_RUN_ID");
}

std::optional<int> given_port(Launcher launcher) {
  if (is_set("KINEMA_PORT")) return number_in("KINEMA_PORT", 1, kLastPort);
  if (is_set("TORCHELASTIC_RUN_ID")) return number_in("MASTER_PORT", 1, kLastPort - 1) + 1;  // its store has that one
  if (is_set("MASTER_PORT") || launcher == Launcher::torchrun) return number_in("MASTER_PORT", 1, kLastPort);
  return std::nullopt;
}

/// Below the ports that the system hands out.
int guess_port(const std::string& job) {
  return 20000 + std::accumulate(job.begin(), job.end(), 0, [](int sum, uint8_t c) { return (sum * 131 + c) % 9973; });
}

}  // namespace

Placement Placement::from_environment() {
  Placement place;
  const auto read_global = [&](const char* rank, const char* size) {
    place.size = number_in(size, 1, kMostRanks);
    place.rank = number_in(rank, 0, place.size - 1);
  };
  const auto read_local = [&](const char* rank, const char* size) {
    place.local_size = number_in(size, 1, place.size);
    place.local_rank = number_in(rank, 0, place.local_size - 1);
  };
  switch (find_launcher()) {
    case Launcher::none: break;
    case Launcher::torchrun:
      read_global("RANK", "WORLD_SIZE");
      if (is_set("LOCAL_WORLD_SIZE")) {
        read_local("LOCAL_RANK", "LOCAL_WORLD_SIZE");
      } else if (is_set("LOCAL_RANK")) {
        place.local_rank = number_in("LOCAL_RANK", 0, place.size - 1);
        place.local_size = place.local_rank + 1;
      }
      break;
    case Launcher::mpirun:
      read_global("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
      read_local("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE");
      break;
    case Launcher::pmi:
      read_global("PMI_RANK", "PMI_SIZE");
      if (is_set("MPI_LOCALNRANKS")) read_local("MPI_LOCALRANKID", "MPI_LOCALNRANKS");
      break;
    case Launcher::srun:
      read_global("SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
      place.local_size = slurm_tasks_here();
      place.local_rank = number_in("SLURM_LOCALID", 0, place.local_size - 1);
      break;
  }
  return place;
}

MeetingPoint MeetingPoint::from_environment(const Placement& placement) {
  const Launcher launcher = find_launcher();
  const std::string job = job_name(launcher, placement);
  std::string host = text_of("MASTER_ADDR");
  if (host.empty() && launcher != Launcher::torchrun && placement.local_size == placement.size) host = kLoopback;
  if (host.empty() && launcher == Launcher::srun) host = first_host(text_of("SLURM_STEP_NODELIST"));
  const std::optional<int> port = given_port(launcher);
  return {{host, port.value_or(guess_port(job))}, job, !port};
}

Cores Cores::here() {
  const auto machine = static_cast<int>(std::thread::hardware_concurrency());
  cpu_set_t usable;
  return {machine, sched_getaffinity(0, sizeof usable, &usable) == 0 ? CPU_COUNT(&usable) : machine};
}

std::optional<int> share_of(const Cores& cores, const Placement& placement) {
  const bool is_torchruns = is_set("TORCHELASTIC_RUN_ID") && text_of("OMP_NUM_THREADS") == "1";
  if (placement.local_size == 1 || (is_set("OMP_NUM_THREADS") && !is_torchruns)) return std::nullopt;
  // The others may have bound each rank to its share already.
  const int shared = find_launcher() == Launcher::torchrun ? cores.usable : cores.machine;
  return std::clamp(shared / placement.local_size, 1, cores.usable);
}

bool launcher_offers_mpi() {
  const Launcher launcher = find_launcher();
  return (launcher == Launcher::mpirun || launcher == Launcher::srun) && is_set("PMIX_RANK");
}

}  // namespace kinema::dist
