#include "engine/dist/mpi.h"

#include <mpi.h>

#include <atomic>
#include <cstdlib>
#include <future>
#include <thread>

#include "engine/dist/socket.h"
#include "engine/dist/watchdog.h"

namespace kinema::dist {
namespace {

/// MPI moves data only while it is asked, and its own waits spin. After this long ours doze, so that a rank that is
/// ahead leaves the core to its kernels.
constexpr Seconds kSpin{50e-6}, kDoze{50e-6};

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Disconnected(text.data());
}

/// Messages under way. Those that are left are given up.
class Requests {
 public:
  explicit Requests(const std::atomic<bool>& interrupted) : interrupted_(interrupted) {}
  Requests(const Requests&) = delete;
  Requests& operator=(const Requests&) = delete;
  ~Requests() {
    for (MPI_Request& request : requests_) {
      if (request == MPI_REQUEST_NULL) continue;
      MPI_Cancel(&request);
      MPI_Request_free(&request);
    }
  }

  MPI_Request* add() { return &requests_.emplace_back(MPI_REQUEST_NULL); }

  void wait() {
    const Deadline patience = Clock::now() + kSpin;
    for (int done = 0;;) {
      check(MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done, MPI_STATUSES_IGNORE));
      if (done != 0) return;
      if (interrupted_) throw Disconnected("interrupted");
      if (Clock::now() > patience) std::this_thread::sleep_for(kDoze);
    }
  }

 private:
  const std::atomic<bool>& interrupted_;
  std::vector<MPI_Request> requests_;
};

class MpiLink final : public Link {
 public:
  MpiLink(MPI_Comm ranks, const Placement& placement)
      : ranks_(ranks),
        previous_((placement.rank + placement.size - 1) % placement.size),
        next_((placement.rank + 1) % placement.size) {}

  Call shift(const Call& call, std::span<const char> out, std::span<char> in) override {
    Call theirs;
    Requests sends(interrupted_);
    for (const std::span<const char> bytes : {bytes_of(call), out}) {
      check(MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, next_, 0, ranks_, sends.add()));
    }
    receive(bytes_of(theirs));
    if (theirs != call) return theirs;
    receive(in);
    sends.wait();
    return theirs;
  }

  void interrupt() override { interrupted_ = true; }

 private:
  void receive(std::span<char> bytes) {
    Requests request(interrupted_);
    check(MPI_Irecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, previous_, 0, ranks_, request.add()));
    request.wait();
  }

  MPI_Comm ranks_;
  int previous_, next_;
  std::atomic<bool> interrupted_ = false;
};

/// MPI_Finalize waits for the other ranks, so a process that fails skips it. The rest wait in a barrier instead, since
/// OpenMPI's launcher can deadlock if it ends a job while a rank is finalising.
void finalise(int exit_status, void* /*unused*/) {
  int finalised = 0;
  MPI_Finalized(&finalised);
  if (exit_status != 0 || finalised != 0) return;
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
}

/// Once a process, unless the program has.
void initialise() {
  int initialised = 0, threading = 0;
  MPI_Initialized(&initialised);
  if (initialised == 0) {
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading));
    on_exit(finalise, nullptr);
  }
  MPI_Query_thread(&threading);
  require(threading >= MPI_THREAD_SERIALIZED,
          "this MPI may be called from one thread only. Use another, or configure with -DKINEMA_MPI=OFF");
}

class World final : public Mpi {
 public:
  explicit World(const Placement& placement) : placement_(placement) {
    initialise();
    int rank = 0, size = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    require(rank == placement.rank && size == placement.size, "the launcher started rank ", placement.rank, " of ",
            placement.size, ", which MPI takes for rank ", rank, " of ", size,
            ". Use the launcher of the MPI that Kinema was built with, or configure with -DKINEMA_MPI=OFF");
    check(MPI_Comm_dup(MPI_COMM_WORLD, &ranks_));  // freed by MPI_Finalize
    MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_RETURN);
  }

  std::string broadcast(std::string text) override {
    int length = static_cast<int>(text.size());
    check(MPI_Bcast(&length, 1, MPI_INT, 0, ranks_));
    text.resize(length);
    check(MPI_Bcast(text.data(), length, MPI_BYTE, 0, ranks_));
    return text;
  }

  std::unique_ptr<Link> link() override { return std::make_unique<MpiLink>(ranks_, placement_); }

 private:
  Placement placement_;
  MPI_Comm ranks_ = MPI_COMM_NULL;
};

}  // namespace

std::unique_ptr<Mpi> start_mpi(const Placement& placement, double timeout_seconds) {
  // MPI would wait for ever for a rank that never comes, and there is no watchdog yet.
  std::jthread alarm;
  std::promise<void> over;
  alarm = std::jthread([&, ended = over.get_future()] {
    if (ended.wait_for(Seconds(std::min(timeout_seconds, 1e9))) == std::future_status::ready) return;
    exit_with(concat("some rank did not start MPI in ", timeout_seconds, " s; rank ", placement.rank, " stops"));
  });
  return std::make_unique<World>(placement);
}

}  // namespace kinema::dist
