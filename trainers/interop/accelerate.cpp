#include "trainers/interop/accelerate.h"

#include <charconv>

#include "engine/io/safetensors.h"
#include "engine/io/torch_file.h"

namespace kinema::trainers {

namespace fs = std::filesystem;

int64_t step_in_name(const fs::path& folder, std::string_view prefix) {
  const std::string name = folder.filename();
  const char* end = name.data() + name.size();
  int64_t step = -1;
  return name.starts_with(prefix) && std::from_chars(name.data() + prefix.size(), end, step).ptr == end ? step : -1;
}

fs::path newest_weights_in(const fs::path& run, std::string_view prefix) {
  fs::path newest;
  std::error_code absent;
  for (const fs::path& entry : fs::directory_iterator(run, absent)) {
    if (step_in_name(entry, prefix) > step_in_name(newest, prefix) && fs::exists(AccelerateFiles(entry).model))
      newest = entry;
  }
  return newest.empty() ? newest : AccelerateFiles(newest).model;
}

AccelerateFiles::AccelerateFiles(const fs::path& folder, int index) {
  const std::string suffix = index > 0 ? concat('_', index) : "";
  model = folder / concat("model", suffix, ".safetensors");
  optimizer = folder / concat("optimizer", suffix, ".bin");
  scheduler = folder / concat("scheduler", suffix, ".bin");
}

void AccelerateFiles::write(const StateDict& weights, const io::Object& adam, io::Object schedule) const {
  io::write_safetensors(model, weights, {{"format", "pt"}});
  io::write_torch(optimizer, adam);
  io::write_torch(scheduler, schedule.set("lr_lambdas", io::Object::list({io::Object()})));
}

}  // namespace kinema::trainers
