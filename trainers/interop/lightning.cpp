#include "trainers/interop/lightning.h"

namespace kinema::trainers {

using io::Object;

void read_lightning_state(Checkpoint& checkpoint, const Object& file, const std::vector<std::string>& names) {
  checkpoint.step = file.find("global_step").value_or(0).as_int();
  checkpoint.parts["optimizer"] = {};
  if (const auto optimizers = file.find("optimizer_states"); optimizers && optimizers->size() > 0)
    read_adam(checkpoint, "optimizer", (*optimizers)[0], names);
}

Object lightning_checkpoint(const char* version, int64_t step, const StateDict& weights,
                            const std::optional<Object>& optimizer) {
  Object file = Object::dict(
      {{"epoch", 0}, {"global_step", step}, {"pytorch-lightning_version", version}, {"state_dict", weights}});
  return optimizer ? file.set("optimizer_states", Object::list({*optimizer})) : file;
}

}  // namespace kinema::trainers
