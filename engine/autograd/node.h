// The tape's entries. Internal.
#pragma once

#include "engine/autograd/record.h"
#include "engine/core/precision.h"
#include "engine/core/random.h"
#include "engine/dist/communicator.h"

namespace kinema {

struct Remake;

/// A tensor kept for backward, with the version that it must still have then.
class SavedTensor {
 public:
  explicit SavedTensor(const Tensor& value);
  const Tensor& checked(const char* op) const;

 private:
  std::shared_ptr<Remake> remake_;  ///< with one, the tensor has no storage until it is asked for
  mutable Tensor tensor_;
  mutable uint64_t version_ = 0;
};

/// The nodes recorded inside one recompute() call get their saved tensors from here.
struct Recomputation {
  std::vector<SavedTensor> take(size_t position);

  std::function<Tensor(const Tensor&)> function;
  Tensor input;
  uint64_t input_version;
  Precision precision;
  RandomState random;
  dist::Communicator* group;
  std::vector<size_t> saved_counts;             ///< by node, from the first run
  std::vector<std::vector<SavedTensor>> saved;  ///< by node, from the second
};

struct Node {
  struct Edge {
    std::shared_ptr<Node> node;  ///< null for an input outside the graph
    int output = 0;
  };
  struct Output {
    Dims shape;
    Dims strides;  ///< dense
    DType dtype;
  };

  const char* op;
  uint64_t sequence;  ///< every node comes after its inputs
  Device device;
  Precision precision;
  std::vector<Output> outputs;

  std::vector<Edge> inputs;
  BackwardFunction backward;  ///< empty once it has run, unless the graph is retained
  std::vector<SavedTensor> saved;
  std::shared_ptr<Remake> remake;  ///< of its output, which is on offer as long as `saved` is held
  std::shared_ptr<Recomputation> recomputation;
  size_t position = 0;  ///< in the recomputation

  bool is_leaf = false;
  bool is_frozen = false;  ///< a leaf that backward() passes by, with all that leads only to it
  Tensor gradient;         ///< a leaf's buffer
  bool has_gradient = false;
  bool gradient_is_given = false;  ///< by set_gradient_buffer
};

/// Turns recording on or off for the calling thread.
bool& grad_switch();

}  // namespace kinema
