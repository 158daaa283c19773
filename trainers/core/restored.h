#pragma once

#include "engine/io/temporary.h"
#include "trainers/core/commands.h"

namespace kinema::trainers {

/// Builds a recipe from the checkpoint that an invocation names. Unless the user asks otherwise it runs in fp32, or
/// samples on a GPU in the precision that it was trained in.
class Restored {
 public:
  /// The weights are the moving average where there is one and ema.use is set, but always the live ones for kLive.
  enum Choice { kPreferred, kLive, kSampling };

  Restored(Recipe& recipe, const Invocation& invocation, Choice choice = kPreferred);

  const Checkpoint& checkpoint() const { return checkpoint_; }
  Precision precision() const { return precision_; }

 private:
  io::ScratchFolder scratch_;
  Checkpoint checkpoint_;
  Precision precision_;
};

}  // namespace kinema::trainers
