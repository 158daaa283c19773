#include "engine/core/storage.h"

#include <algorithm>

#include "engine/compiler/trace.h"
#include "engine/core/graph.h"
#include "engine/core/stream.h"

namespace kinema {

Storage::Storage(Device device, int64_t bytes) : Storage(device, bytes, Deferred()) { allocate(); }

Storage::Storage(Device device, int64_t bytes, Deferred) : device_(device), bytes_(bytes), has_memory_(bytes == 0) {
  if (Graph* graph = Graph::recording()) graph->made(*this);
}

Storage::Storage(const std::shared_ptr<Storage>& whole, int64_t byte_offset, int64_t bytes)
    : device_(whole->device()), bytes_(bytes) {
  move_into(whole, byte_offset);
}

void Storage::allocate() {
  if (has_memory_ || is_lost_) return;
  const auto block = device_state(device_).allocator.allocate(bytes_, Stream::current(device_).handle());
  data_ = block.data;
  block_bytes_ = block.bytes;
  stream_ = block.stream;
  has_memory_ = true;
}

Storage::Storage(Device device, void* data, int64_t bytes, std::shared_ptr<void> owner)
    : device_(device), data_(data), bytes_(bytes), owner_(owner ? std::move(owner) : std::make_shared<char>()) {}

Storage::~Storage() { release(); }

void Storage::release() noexcept {
  if (block_bytes_ == 0) return;
  DeviceState& state = device_state(device_);
  try {
    for (void* other : other_streams_) order_streams(activate(device_).runtime(), other, stream_);
  } catch (const Error&) {
    return;  // The device has failed, and the next launch will say so. A block that may be in use must not be reused.
  }
  const CachingAllocator::Block block{data_, std::exchange(block_bytes_, 0), stream_};
  if (Graph* graph = Graph::recording(); graph == nullptr || !graph->adopts(device_, block))
    state.allocator.release(block);
}

void Storage::mark_changed() {
  ++version_;
  if (Graph* graph = Graph::recording()) graph->wrote(*this);
}

void Storage::move_into(const std::shared_ptr<Storage>& flat, int64_t byte_offset) {
  const compiler::Untraced now;
  release();
  data_ = flat->data() != nullptr ? static_cast<char*>(flat->data()) + byte_offset : nullptr;
  owner_ = nullptr;
  whole_ = flat;
  offset_in_whole_ = byte_offset;
}

void Storage::used_on(void* stream) {
  const bool known = std::find(other_streams_.begin(), other_streams_.end(), stream) != other_streams_.end();
  if (stream != stream_ && !known) other_streams_.push_back(stream);
}

}  // namespace kinema
