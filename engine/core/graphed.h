#pragma once

#include <functional>

#include "engine/core/state_dict.h"

namespace kinema {

class Graph;
namespace dist {
class Communicator;
}

/// Calls a function of tensors again and again. On a GPU the calls become launches of one CUDA graph, as soon as two in
/// a row have had inputs of the same shapes and the second has neither copied to or from the host nor waited for the
/// GPU. Any other call runs as it is, so the results never depend on it.
///
/// The function must launch the same kernels with the same numbers each time, and must have no other effect on the
/// host: it is called once more for the recording, and then no longer. What changes between calls belongs in a tensor.
/// A call inside another such function is simply a part of that one.
class Graphed {
 public:
  using Function = std::function<StateDict(const StateDict& inputs)>;

  /// If the function has collectives, `group` is their ranks, which all make the same calls.
  explicit Graphed(Device device, dist::Communicator* group = nullptr);
  ~Graphed();

  /// `variant` tells apart functions that do different work on the same inputs. Only the latest graph is kept.
  StateDict operator()(const Function& function, const StateDict& inputs = {}, int64_t variant = 0);

  /// The same, with the function compiled too.
  StateDict compiled(const Function& function, const StateDict& inputs = {});

  /// Whether the latest call was the launch of a graph.
  bool has_replayed() const { return has_replayed_; }

 private:
  bool on_every_rank(bool own) const;
  void record(const Function& function, const StateDict& inputs);
  StateDict replay(const StateDict& inputs) const;

  Device device_;
  dist::Communicator* group_;
  bool has_replayed_ = false;
  std::string latest_, recorded_, too_large_;  ///< the signatures of calls
  StateDict inputs_, outputs_;                 ///< where the graph reads and writes
  std::unique_ptr<Graph> graph_;
};

/// For the whole process. They are on at first.
void use_graphs(bool on);

}  // namespace kinema
