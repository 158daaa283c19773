#include "engine/compiler/trace.h"

#include <algorithm>

#include "engine/compiler/plan.h"
#include "engine/core/stream.h"

namespace kinema::compiler {
namespace {

thread_local Trace* current = nullptr;
thread_local Role current_role = Role::none;

/// Bounds the memory of a trace. Nothing is fused across so many calls anyway.
constexpr size_t kLongestTape = size_t{32} << 20;

thread_local std::span<const std::function<void()>> running_actions;

/// A plan serves many traces, so it knows an action only by its number.
struct Action {
  static constexpr std::string_view kName = "collective";
  View changed;
  size_t number;

  void operands(auto& use) { use.updates(changed); }
  void run() const { running_actions[number](); }
};

template <class T>
void put(std::string& tape, const T& value) {
  tape.append(reinterpret_cast<const char*>(&value), sizeof value);
}

const std::shared_ptr<Storage>& whole_of(const std::shared_ptr<Storage>& storage) {
  return storage->whole() != nullptr ? whole_of(storage->whole()) : storage;
}

}  // namespace

Trace::Trace(Device device, PlanCache& plans)
    : device_(device), stream_(Stream::current(device).handle()), plans_(plans), current_(current, this) {
  tape_.reserve(plans.longest_key());
}

Trace* Trace::on(Device device) {
  if (current == nullptr || current->device_ != device) return nullptr;
  if (Stream::current(device).handle() == current->stream_) return current;
  current->flush();
  return nullptr;
}

std::shared_ptr<Storage> Trace::make_storage(int64_t bytes) {
  auto storage = std::make_shared<Storage>(device_, bytes, Storage::Deferred());
  find(storage);
  return storage;
}

int Trace::find(const std::shared_ptr<Storage>& storage) {
  const auto [entry, is_new] = numbers_.try_emplace(storage.get());
  if (is_new || known_[entry->second].storage.expired()) {
    require<OutOfMemory>(storage->bytes() >> Address::kOffsetBits == 0, "a tensor of ", storage->bytes(),
                         " bytes fits in no device's memory");
    require(known_.size() >> Address::kBufferBits == 0, "a compiled function made too many tensors: compile its parts");
    entry->second = static_cast<int>(known_.size());
    known_.push_back({storage, /*is_exposed=*/!storage->owns_memory()});
  }
  return entry->second;
}

void* Trace::address_of(const std::shared_ptr<Storage>& storage, int64_t offset) {
  if (storage->whole() != nullptr) return address_of(storage->whole(), storage->offset_in_whole() + offset);
  return Address(find(storage), offset).pointer();
}

bool Trace::enlist(kernels::View& view, kernels::Access access) {
  require<Error>(Address::is_traced(view.data), "a traced call has a view that was taken outside its trace");
  const Address address(view.data);
  Known& known = known_[address.buffer];
  if (known.buffer < 0) {
    const std::shared_ptr<Storage> storage = known.storage.lock();
    require<Error>(storage != nullptr, "a traced call has a view of a tensor that is gone");
    known.buffer = static_cast<int>(pending_.size());
    pending_.push_back({address.buffer, storage->bytes(), storage->has_memory() ? storage : nullptr});
  }
  pending_[known.buffer].is_written |= access != Access::read;
  view.data = Address(known.buffer, address.offset).pointer();
  return known.is_exposed;
}

void Trace::append(Decoder decoder, const void* call, size_t bytes) {
  put(tape_, decoder);
  put(tape_, Origin{current_precision(), open_ranges_.empty() ? -1 : open_ranges_.back(), current_role});
  tape_.append(static_cast<const char*>(call), bytes);
  if (tape_.size() > kLongestTape) flush();
}

void Trace::add_action(const Tensor& tensor, std::function<void()> action) {
  actions_.push_back(std::move(action));
  add(Action{tensor, actions_.size() - 1});
}

void Trace::open_range(const std::string& name) {
  open_ranges_.push_back(static_cast<int>(std::find(ranges_.begin(), ranges_.end(), name) - ranges_.begin()));
  if (open_ranges_.back() == std::ssize(ranges_)) ranges_.push_back(name);
}

void Trace::close_range() { open_ranges_.pop_back(); }

void Trace::flush() {
  const Scoped<Trace*> paused(current, nullptr);
  const StreamScope on_own_stream(Stream::from_handle(device_, stream_));
  const std::vector<std::function<void()>> actions = std::exchange(actions_, {});
  const Scoped running(running_actions, std::span(actions));
  std::vector<Buffer> buffers;
  std::vector<std::shared_ptr<Storage>> storages;
  for (Pending& pending : std::exchange(pending_, {})) {
    Known& known = known_[pending.known];
    known.buffer = -1;
    const bool is_given = pending.memory != nullptr;
    storages.push_back(is_given ? std::move(pending.memory) : known.storage.lock());
    buffers.push_back({pending.bytes, is_given, /*is_kept=*/known.is_exposed || storages.back().use_count() > 1});
  }
  if (!tape_.empty()) {
    try {
      plan_for(buffers)->run(device_, std::move(storages), ranges_);
    } catch (...) {
      for_each_unsettled([](Storage& storage) { storage.lose(); });
      throw;
    }
  }
  for_each_unsettled([](Storage& storage) { storage.allocate(); });
}

void Trace::for_each_unsettled(void (*action)(Storage&)) {
  for (; first_unsettled_ < known_.size(); ++first_unsettled_) {
    if (const auto storage = known_[first_unsettled_].storage.lock()) action(*storage);
  }
}

std::shared_ptr<Plan> Trace::plan_for(const std::vector<Buffer>& buffers) {
  const size_t end = tape_.size();
  for (const Buffer& buffer : buffers) put(tape_, 4 * buffer.bytes + 2 * int{buffer.is_given} + int{buffer.is_kept});
  put(tape_, end);
  std::string key = std::exchange(tape_, {});
  std::shared_ptr<Plan> plan = plans_.find(key, [&] {
    Program program(device_, buffers);
    for (const char* next = key.data(); next < key.data() + end;) {
      const auto decoder = take<Decoder>(next);
      const auto origin = take<Origin>(next);
      program.append(decoder(next, origin));
    }
    return program;
  });
  key.clear();
  tape_ = std::move(key);  // for its capacity
  return plan;
}

void Trace::settle(const std::shared_ptr<Storage>& storage) {
  if (storage->device() != device_) return;
  const auto is_pending = [&](const std::shared_ptr<Storage>& part) {
    return part != nullptr && known_[find(whole_of(part))].buffer >= 0;
  };
  const bool is_read_rounded = storage->rounded && is_pending(storage->rounded->storage);
  if (is_pending(storage) || is_read_rounded || Stream::current(device_).handle() != stream_) flush();
  storage->allocate();
}

void Trace::finish_writes(const std::shared_ptr<Storage>& storage) {
  if (storage->device() != device_) return;
  const int buffer = known_[find(whole_of(storage))].buffer;
  if ((buffer >= 0 && pending_[buffer].is_written) || Stream::current(device_).handle() != stream_) flush();
  storage->allocate();
}

void Trace::expose(const std::shared_ptr<Storage>& storage) {
  settle(storage);
  known_[find(whole_of(storage))].is_exposed = true;
}

Scoped<Role> in_role(Role role) { return {current_role, role}; }

Untraced::Untraced() : paused_(current, current) {
  if (current != nullptr) current->flush();
  current = nullptr;
}

Untraced::Untraced(std::initializer_list<std::shared_ptr<Storage>> storages) : paused_(current, current) {
  for (const auto& storage : storages) {
    if (current != nullptr) current->settle(storage);
  }
  current = nullptr;
}

Untraced::Untraced(Rounding, const std::shared_ptr<Storage>& weight) : paused_(current, current) {
  if (current != nullptr) current->finish_writes(weight);
  current = nullptr;
}

}  // namespace kinema::compiler
