// A GPU's work, recorded once and launched whole. Internal: Graphed decides when to do that.
#pragma once

#include <functional>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "engine/core/device_state.h"
#include "engine/core/storage.h"

namespace kinema {

/// A launch repeats the kernels with the addresses that they had, so a graph sees to it that those stay good. What the
/// work allocates comes from a stream of the graph's own, whose memory nothing else takes, and what existed before is
/// kept alive. A launch also repeats the one effect on the host that matters: marking what it writes as changed.
class Graph {
 public:
  /// Does not run `work`, which must just have run, so that it has nothing left to set up.
  Graph(Device device, const std::function<void()>& work);
  ~Graph() { dismantle(); }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// False once memory that it uses has moved, or has been taken for something that would not have fitted otherwise.
  bool is_intact() const;
  /// In the order of the current stream.
  void launch();

  /// The one that this thread is recording, if any. The engine tells it of the following.
  static Graph* recording();
  void made(const Storage& storage) { own_.insert(&storage); }
  void uses(const std::shared_ptr<Storage>& storage);
  void wrote(const Storage& storage) { written_.insert(&storage); }
  /// Takes a freed block over, unless the allocator would keep it for this graph anyway.
  bool adopts(Device device, const CachingAllocator::Block& block);
  /// At most one action for each `subject`.
  void after_each_launch(const void* subject, std::function<void()> action) { actions_[subject] = std::move(action); }

 private:
  struct Held {
    std::shared_ptr<Storage> storage;
    void* data;
    bool needs_rounded;  ///< its rounded copy is read without being remade first
    bool is_written = false, leaves_rounded = false;
  };

  void record(const std::function<void()>& work);
  void dismantle() noexcept;

  Device device_;
  DeviceState& state_;
  kernels::StreamHandle stream_;
  kernels::GraphHandle handle_ = nullptr;
  double flops_ = 0;
  std::unordered_map<const Storage*, Held> held_;
  std::unordered_set<const Storage*> own_, written_;  ///< only while recording
  std::vector<CachingAllocator::Block> adopted_;
  std::map<const void*, std::function<void()>> actions_;
};

/// Notes that this thread copies between the host and a GPU, or waits for one, which no graph could repeat.
void note_host_contact();
uint64_t host_contacts();

}  // namespace kinema
