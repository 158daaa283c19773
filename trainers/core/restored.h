#pragma once

#include "engine/io/temporary.h"
#include "trainers/core/commands.h"

namespace kinema::trainers {

/// Builds a recipe from the checkpoint that an invocation names. It runs in fp32 unless the user asks otherwise,
/// whatever it was trained in.
class Restored {
 public:
  /// The weights to load: the moving average where there is one and ema.use is set, or always the live ones.
  enum Choice { kPreferred, kLive };

  Restored(Recipe& recipe, const Invocation& invocation, Choice choice = kPreferred);

  const Checkpoint& checkpoint() const { return checkpoint_; }
  Precision precision() const { return precision_; }

 private:
  io::ScratchFolder scratch_;
  Checkpoint checkpoint_;
  Precision precision_;
};

}  // namespace kinema::trainers
