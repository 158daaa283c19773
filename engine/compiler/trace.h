// Putting calls off, so that they can be compiled together.
#pragma once

#include <cstring>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include <memory_resource>
#include "engine/compiler/address.h"
#include "engine/compiler/call.h"
#include "engine/core/scoped.h"
#include "engine/core/storage.h"

namespace kinema::compiler {

class PlanCache;
class Plan;
struct Buffer;

/// While a trace is current, what the thread launches on its device is only written down, and new tensors get no
/// memory. `flush` compiles those calls, or finds their plan in the cache, and runs it. Whatever needs real memory
/// flushes first, so the code that is traced cannot tell.
class Trace {
 public:
  Trace(Device device, PlanCache& plans);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  /// The one that takes this thread's work on `device`, if any.
  static Trace* on(Device device);

  std::shared_ptr<Storage> make_storage(int64_t bytes);
  /// For a contract's view.
  void* address_of(const std::shared_ptr<Storage>& storage, int64_t offset);

  template <class Contract>
  void add(Contract call);

  /// Runs `action`, which changes `tensor`, in its place among the calls.
  void add_action(const Tensor& tensor, std::function<void()> action);

  /// Calls belong to the innermost range, in which they are then run.
  void open_range(const std::string& name);
  void close_range();

  void flush();
  /// Brings one storage's memory up to date.
  void settle(const std::shared_ptr<Storage>& storage);
  /// The same, for code that only reads it.
  void finish_writes(const std::shared_ptr<Storage>& storage);
  /// For code that may keep the address: calls that use it are no longer put off.
  void expose(const std::shared_ptr<Storage>& storage);

 private:
  using Decoder = Call (*)(const char*& tape, Origin origin);

  struct Known {
    std::weak_ptr<Storage> storage;
    bool is_exposed;
    int buffer = -1;  ///< among the pending calls'
  };
  struct Pending {
    int known;
    int64_t bytes;
    std::shared_ptr<Storage> memory;  ///< if it has any
    bool is_written = false;
  };

  template <class Contract>
  static Call decode(const char*& tape, Origin origin) {
    return {take<Contract>(tape), origin};
  }
  template <class T>
  static T take(const char*& tape) {
    T value;
    std::memcpy(&value, std::exchange(tape, tape + sizeof value), sizeof value);
    return value;
  }

  void for_each_unsettled(void (*action)(Storage&));
  int find(const std::shared_ptr<Storage>& storage);
  /// Renumbers a view for the pending calls, and says whether its storage is exposed.
  bool enlist(kernels::View& view, kernels::Access access);
  void append(Decoder decoder, const void* call, size_t bytes);
  std::shared_ptr<Plan> plan_for(const std::vector<Buffer>& buffers);

  Device device_;
  void* stream_;
  PlanCache& plans_;
  std::vector<Known> known_;
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unordered_map<const Storage*, int> numbers_{&arena_};
  size_t first_unsettled_ = 0;  ///< those before it have memory, or are gone
  std::vector<Pending> pending_;
  std::string tape_;  ///< the pending calls' bytes, which are also their plan's key
  std::vector<std::function<void()>> actions_;
  std::vector<std::string> ranges_;
  std::vector<int> open_ranges_;
  Scoped<Trace*> current_;
};

/// The calls of this scope have that role.
Scoped<Role> in_role(Role role);

/// Work in this scope runs at once.
class [[nodiscard]] Untraced {
 public:
  /// After all that was put off.
  Untraced();
  /// For work on these storages alone.
  Untraced(std::initializer_list<std::shared_ptr<Storage>> storages);
  /// For remaking a weight's rounded copy. That seldom has to wait, so a step's plan is the same whether it is stale.
  struct Rounding {};
  Untraced(Rounding, const std::shared_ptr<Storage>& weight);

 private:
  Scoped<Trace*> paused_;
};

/// Equal calls must have equal bytes. Where padding cannot be cleared, a plan may be made again needlessly.
template <class Contract>
void Trace::add(Contract call) {
  static_assert(std::is_trivially_copyable_v<Contract>);
  bool is_exposed = false;
  kernels::for_each_operand(call,
                            [&](kernels::View& view, kernels::Access access) { is_exposed |= enlist(view, access); });
#if __has_builtin(__builtin_clear_padding)
  __builtin_clear_padding(&call);
#endif
  append(&decode<Contract>, &call, sizeof call);
  if (is_exposed) flush();
}

}  // namespace kinema::compiler
