#pragma once

#include <functional>

#include "engine/core/state_dict.h"

namespace kinema::trainers {

/// Something that a trained model does, from tensors to tensors and with no files. Model calls it.
struct Function {
  struct Input {
    /// `floats` become f32 and `indices` i64, on the model's device. `host` is any tensor, on the CPU.
    enum Kind { floats, indices, host };

    std::string name;
    Kind kind = floats;
    bool optional = false;
  };

  std::vector<Input> inputs;
  std::function<StateDict(const StateDict& inputs)> run;
  bool takes_others = false;  ///< inputs that are not listed are passed on, as `host`
};

}  // namespace kinema::trainers
