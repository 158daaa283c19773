#include "trainers/core/stop_request.h"

#include <sstream>

#include "engine/autograd/observer.h"
#include "engine/ops/finite.h"
#include "trainers/core/job.h"
#include "trainers/core/log.h"

namespace kinema::trainers {
namespace {

/// Lets a signal end a long stretch of ops.
struct StopOnSignal final : OpObserver {
  void forward(const char*, std::span<const Tensor>, const Tensor&) override {
    if (const int signal = SignalWatch::received()) throw Interrupted{signal};
  }
};

}  // namespace

bool StopRequest::agree(bool out_of_time) {
  const std::string own = concat(SignalWatch::received(), ' ', load_error_ ? 1 : 0, ' ', out_of_time ? 1 : 0);
  for (const std::string& report : group_.exchange(own, "the end of a step")) {
    int signal = 0;
    bool lacks_batch = false, is_late = false;
    std::istringstream(report) >> signal >> lacks_batch >> is_late;
    signal_ = std::max(signal_, signal);
    lacks_batch_ |= lacks_batch;
    out_of_time_ |= is_late;
  }
  return interrupted();
}

void StopRequest::require_batch(int64_t step) const {
  if (load_error_) std::rethrow_exception(load_error_);
  require(!lacks_batch_, "another rank could not load the batch of step ", step);
}

void unless_signalled(const std::function<void()>& work) {
  StopOnSignal stopper;
  const ObserverScope scope(&stopper);
  try {
    work();
  } catch (const Interrupted&) {  // the caller will learn of the signal with the other ranks
  } catch (const NotFinite& error) {
    note(concat("warning: ", error.what()));
  }
}

}  // namespace kinema::trainers
