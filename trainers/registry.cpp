#include "trainers/registry.h"

namespace kinema::trainers {

// The build lists a model for each trainers/*/MODEL_main.cpp.
#define KINEMA_MODEL(name) Program name##_program();
#include "models.inc"
#undef KINEMA_MODEL

const std::map<std::string, Program (*)()>& shipped_models() {
  static const std::map<std::string, Program (*)()> kModels{
#define KINEMA_MODEL(name) {#name, name##_program},
#include "models.inc"
#undef KINEMA_MODEL
  };
  return kModels;
}

Program program_named(const std::string& name) {
  std::string names;
  for (const auto& [known, make] : shipped_models()) {
    if (known == name) return make();
    names += concat(names.empty() ? "" : ", ", known);
  }
  fail("there is no model named '", name, "': expected one of ", names);
}

Model load(const std::string& name, const std::filesystem::path& source, const Overrides& overrides) {
  return {program_named(name).make_recipe(), source, overrides};
}

}  // namespace kinema::trainers
