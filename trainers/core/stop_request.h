#pragma once

#include <exception>
#include <functional>

#include "engine/dist/communicator.h"

namespace kinema::trainers {

/// Why a run ends before its last step. The ranks agree on it, so that all stop at the same one.
class StopRequest {
 public:
  explicit StopRequest(dist::Communicator& group) : group_(group) {}

  /// This rank could not load its next batch. That stops the run as a signal would.
  void lost_batch(std::exception_ptr why) { load_error_ = std::move(why); }
  /// Tells every rank what any has met, and returns `interrupted`. They all call it together.
  bool agree(bool out_of_time = false);

  /// The run should save at once, and do nothing else.
  bool interrupted() const { return signal_ != 0 || lacks_batch_; }
  /// The run should end as at its last step.
  bool out_of_time() const { return out_of_time_; }
  int signal() const { return signal_; }
  /// Throws if any rank has lost the batch of that step.
  void require_batch(int64_t step) const;

 private:
  dist::Communicator& group_;
  std::exception_ptr load_error_;
  int signal_ = 0;
  bool lacks_batch_ = false, out_of_time_ = false;
};

/// For what training can do without: a signal ends it between two ops, and a value that is not finite is a warning.
void unless_signalled(const std::function<void()>& work);

}  // namespace kinema::trainers
