#pragma once

#include "engine/dist/communicator.h"
#include "trainers/core/recipe.h"

namespace kinema::trainers {

/// Sets the thread count and resolves the device, saying so if a GPU was hoped for and there is none. The ranks on one
/// machine share its cores, and take a GPU each.
Device open_device(const LoopConfig& config);

/// This process's part in a job of one or more. While it lives, dist::current_group() is all the ranks.
class Job {
 public:
  explicit Job(const LoopConfig& config);

  const Device device;

 private:
  std::unique_ptr<dist::Communicator> joined_;  ///< null inside another Job
  dist::GroupScope scope_;
};

/// The rank that writes files and talks to the user.
bool is_first_rank();

/// Runs `work` on the first rank while the others wait, and gives every rank its result.
std::string on_first_rank(std::string_view what, const std::function<std::string()>& work);

/// Thrown, on every rank, by a run that has saved and stopped because of a signal.
struct Interrupted {
  int signal;
};

/// While it lives, SIGTERM, SIGINT and SIGUSR1 are only noted. A third SIGINT ends the process at once.
/// SIGPIPE is ignored, since Ctrl-C also ends the `tee` that a run prints to.
/// A rank that leaves by an exception goes on ignoring SIGTERM, which launchers send once the first rank has ended: it
/// would replace the status that tells the job's script what happened.
class SignalWatch {
 public:
  SignalWatch();
  ~SignalWatch();
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;

  /// The latest that this process got, or 0.
  static int received();

 private:
  bool has_fellows_;
};

}  // namespace kinema::trainers
