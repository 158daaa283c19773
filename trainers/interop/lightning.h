// The checkpoints of PyTorch Lightning's trainer.
#pragma once

#include "trainers/interop/torch_optim.h"

namespace kinema::trainers {

/// Gives the checkpoint the file's step and, if it has one, its first optimiser.
void read_lightning_state(Checkpoint& checkpoint, const io::Object& file, const std::vector<std::string>& names);

/// What that `version` of Lightning needs of a file. Without an `optimizer` it holds only weights.
io::Object lightning_checkpoint(const char* version, int64_t step, const StateDict& weights,
                                const std::optional<io::Object>& optimizer);

}  // namespace kinema::trainers
