#include "trainers/registry.h"

#include "trainers/dcae/recipe.h"
#include "trainers/egoallo/recipe.h"
#include "trainers/far/recipe.h"
#include "trainers/genmo/recipe.h"
#include "trainers/videogpt/prior_recipe.h"
#include "trainers/videogpt/vqvae_recipe.h"
#include "trainers/vpp/recipe.h"

namespace kinema::trainers {

const std::map<std::string, Program (*)()>& shipped_models() {
  static const std::map<std::string, Program (*)()> kModels{
      {"vqvae", vqvae_program}, {"videogpt", videogpt_program}, {"dcae", dcae_program}, {"egoallo", egoallo_program},
      {"genmo", genmo_program}, {"vpp", vpp_program},           {"far", far_program},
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
