#include "engine/core/graph.h"

#include <algorithm>

#include "engine/core/launch.h"
#include "engine/core/precision.h"
#include "engine/core/stream.h"

namespace kinema {
namespace {

thread_local Graph* being_recorded = nullptr;
thread_local uint64_t contacts = 0;

bool has_current_rounded(const Storage& storage) {
  return storage.rounded && storage.rounded->storage && storage.rounded->version == storage.version();
}

}  // namespace

void note_host_contact() {
  require(being_recorded == nullptr,
          "work that had kept to the GPU used the host when it was repeated to record a graph. Make it do the same "
          "each time, or turn graphs off");
  ++contacts;
}

uint64_t host_contacts() { return contacts; }
Graph* Graph::recording() { return being_recorded; }

Graph::Graph(Device device, const std::function<void()>& work)
    : device_(device), state_(activate(device)), stream_(state_.borrow_stream()) {
  state_.allocator.release_cache();  // what the work took when it ran, and the graph is about to take again
  state_.allocator.set_aside(stream_);
  try {
    record(work);
  } catch (...) {
    dismantle();
    throw;
  }
  for (auto& [storage, held] : held_) {
    const bool uses_rounded = storage->rounded && held_.contains(storage->rounded->storage.get());
    held.needs_rounded = uses_rounded && held.needs_rounded;
    held.leaves_rounded = uses_rounded && has_current_rounded(*storage);
    held.is_written = written_.contains(storage);
  }
  own_.clear();
  written_.clear();
}

void Graph::record(const std::function<void()>& work) {
  kernels::GpuRuntime& gpu = state_.gpu();
  const StreamScope on_own_stream(Stream::from_handle(device_, stream_));
  const Scoped uncounted(detail::flop_counter(), 0.0);
  const Scoped<Graph*> told(being_recorded, this);
  gpu.begin_capture(stream_);
  try {
    work();
  } catch (...) {
    gpu.abandon_capture(stream_);
    throw;
  }
  handle_ = gpu.end_capture(stream_);
  flops_ = detail::flop_counter();
}

void Graph::dismantle() noexcept {
  if (handle_ != nullptr) state_.gpu().destroy_graph(handle_);
  for (const CachingAllocator::Block& block : adopted_) state_.allocator.release(block);
  state_.allocator.take_back(stream_);
  state_.return_stream(stream_);
}

void Graph::uses(const std::shared_ptr<Storage>& storage) {
  if (storage->device() != device_ || own_.contains(storage.get())) return;
  held_.try_emplace(storage.get(), Held{storage, storage->data(), has_current_rounded(*storage)});
}

bool Graph::adopts(Device device, const CachingAllocator::Block& block) {
  if (device != device_ || (state_.allocator.is_caching() && block.stream == stream_)) return false;
  adopted_.push_back(block);
  return true;
}

bool Graph::is_intact() const {
  return state_.allocator.is_set_aside(stream_) && std::all_of(held_.begin(), held_.end(), [](const auto& entry) {
           return entry.first->data() == entry.second.data;
         });
}

void Graph::launch() {
  for (const auto& [storage, held] : held_) {
    if (held.needs_rounded && !has_current_rounded(*storage))
      rounded(Tensor(held.storage, DType::f32, {}, {}, 0), storage->rounded->dtype);
  }
  const Stream current = Stream::current(device_), own = Stream::from_handle(device_, stream_);
  own.wait_for(current);
  state_.gpu().launch_graph(handle_, stream_);
  current.wait_for(own);

  detail::count_launch();
  detail::flop_counter() += flops_;
  for (auto& [storage, held] : held_) {
    if (held.is_written) held.storage->mark_changed();
    if (held.leaves_rounded) held.storage->rounded->version = storage->version();
  }
  for (const auto& [subject, action] : actions_) action();
}

}  // namespace kinema
