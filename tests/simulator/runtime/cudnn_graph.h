// What a program has told cuDNN, which will not tell all of it back, and the running of that on the host.
#pragma once

#include <cudnn_graph.h>

#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "tests/simulator/fault.h"
#include "tests/simulator/machine/memory.h"

namespace kinema::sim::cudnn {

inline void require(bool holds, const std::string& rule) {
  if (!holds) fault("bad cuDNN call: " + rule);
}

/// The attributes that were set on a descriptor.
struct Record {
  using Name = cudnnBackendAttributeName_t;
  using Parts = std::vector<std::shared_ptr<const Record>>;

  cudnnBackendDescriptorType_t type;
  std::map<Name, std::vector<char>> values;
  std::map<Name, Parts> parts;

  template <class T>
  std::vector<T> list(Name name) const {
    if (!values.contains(name)) return {};
    std::vector<T> elements(values.at(name).size() / sizeof(T));
    std::memcpy(elements.data(), values.at(name).data(), values.at(name).size());
    return elements;
  }
  /// Zero if it was not set.
  template <class T>
  T value(Name name) const {
    const std::vector<T> elements = list<T>(name);
    return elements.empty() ? T{} : elements[0];
  }
  const Record& part(Name name) const {
    require(parts.contains(name), text("attribute ", name, " was never set"));
    return *parts.at(name).at(0);
  }
};

/// A call of cudnnBackendExecute, frozen.
struct Execution {
  Record::Parts operations;
  bool on_tensor_cores = false;  // f32 factors are then rounded to TF32
  std::map<int64_t, uint64_t> addresses;
  std::map<int64_t, float> scalars;  // passed by value, and so read at the call

  /// Takes the addresses of a variant pack, and checks them against the tensors.
  void bind(const Record& pack);
  /// `spoils` makes the last element of each result wrong.
  void run(Memory& memory, bool spoils) const;
  /// Checks the bounds of each tensor, and computes nothing.
  void touch_ends(Memory& memory) const;
};

}  // namespace kinema::sim::cudnn
