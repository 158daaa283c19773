#include "engine/core/profile.h"

#include <chrono>
#include <optional>

#include "engine/compiler/trace.h"
#include "engine/core/device_state.h"
#include "engine/core/stream.h"

namespace kinema {
namespace {

/// A point in a device's work. A GPU reaches it later, and says when.
class Moment {
 public:
  explicit Moment(Device device) : device_(device), on_host_(std::chrono::steady_clock::now()) {
    if (device.kind != Device::Kind::cuda) return;
    kernels::GpuRuntime& gpu = activate(device).gpu();
    event_.reset(gpu.record_time(Stream::current(device).handle()), [&gpu](void* event) { gpu.destroy_event(event); });
  }

  double seconds_since(const Moment& earlier) const {
    if (event_) return activate(device_).gpu().seconds_between(earlier.event_.get(), event_.get());
    return device_ == Device::meta() ? 0 : std::chrono::duration<double>(on_host_ - earlier.on_host_).count();
  }

 private:
  Device device_;
  std::chrono::steady_clock::time_point on_host_;
  std::shared_ptr<void> event_;
};

thread_local Profiler::State* current = nullptr;

}  // namespace

struct Profiler::State {
  struct Entry {
    Span span;
    Moment start;
    std::optional<Moment> end;
  };

  Device device;
  Moment origin{device};
  std::vector<Entry> entries;
  std::unique_ptr<kernels::ActivityLog> log;
};

Profiler::Profiler(Device device) {
  require(current == nullptr, "this thread has a Profiler already");
  state_ = std::make_unique<State>(State{device});
  if (device.kind == Device::Kind::cuda)
    activate(device).backend->kernels.run({device.index}, kernels::OpenActivityLog{&state_->log});
  current = state_.get();
}

Profiler::~Profiler() { current = nullptr; }

std::vector<Span> Profiler::spans() const {
  std::map<uint64_t, std::vector<kernels::GpuKernel>> launched;
  if (state_->log) {
    synchronize(state_->device);
    launched = state_->log->kernels();
  }
  std::vector<Span> spans;
  for (size_t i = 0; i < state_->entries.size(); ++i) {
    const auto& [given, start, end] = state_->entries[i];
    if (!end) continue;
    Span& span = spans.emplace_back(given);
    span.start = start.seconds_since(state_->origin);
    span.launched = std::move(launched[i]);
    span.seconds = span.launched.empty() ? end->seconds_since(start) : 0;
    for (const kernels::GpuKernel& kernel : span.launched) span.seconds += kernel.seconds;
  }
  return spans;
}

bool is_profiling() { return current != nullptr; }

TraceRange::TraceRange(Device device, Span span)
    : device_(device), trace_(span.is_kernel ? nullptr : compiler::Trace::on(device)) {
  if (trace_ != nullptr) {
    trace_->open_range(span.name);
    return;
  }
  if (current != nullptr && current->device == device) {
    position_ = std::ssize(current->entries);
    current->entries.push_back({span, Moment(device)});
    if (span.is_kernel && current->log) current->log->enter(position_);
  }
  if (device.kind == Device::Kind::cuda) device_state(device).gpu().push_range(span.name.c_str());
}

TraceRange::~TraceRange() {
  if (trace_ != nullptr) {
    trace_->close_range();
    return;
  }
  if (device_.kind == Device::Kind::cuda) device_state(device_).gpu().pop_range();
  if (position_ < 0 || current == nullptr || position_ >= std::ssize(current->entries)) return;
  if (current->entries[position_].span.is_kernel && current->log) current->log->leave();
  try {
    current->entries[position_].end.emplace(device_);
  } catch (const Error&) {  // the device has failed, and the next launch will say so
  }
}

}  // namespace kinema
