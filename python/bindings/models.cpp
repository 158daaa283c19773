// Trained models, loaded and run as the trainers' own commands do it. python/kinema/models.py lets one call in at a
// time.
#include <nanobind/stl/filesystem.h>

#include "python/bindings/bindings.h"
#include "trainers/core/restored.h"
#include "trainers/dcae/recipe.h"
#include "trainers/egoallo/recipe.h"
#include "trainers/genmo/recipe.h"
#include "trainers/videogpt/prior_recipe.h"
#include "trainers/videogpt/vqvae_recipe.h"
#include "trainers/vpp/policy.h"

namespace kinema::python {
namespace {

namespace fs = std::filesystem;
using namespace trainers;

/// Each is "table.key=value".
using Overrides = std::vector<std::string>;

Assignments assignments_of(const Overrides& overrides) {
  Assignments assignments;
  for (const std::string& text : overrides) assignments.push_back(parse_override(text, "given in Python"));
  return assignments;
}

std::unique_ptr<Recipe> make_recipe(const std::string& name) {
  if (name == "vqvae") return std::make_unique<VqvaeRecipe>();
  if (name == "videogpt") return std::make_unique<PriorRecipe>();
  if (name == "dcae") return std::make_unique<DcaeRecipe>();
  if (name == "egoallo") return std::make_unique<EgoAlloRecipe>();
  if (name == "genmo") return std::make_unique<GenmoRecipe>();
  fail("there is no recipe named ", name);
}

class Trained {
 public:
  Trained(const std::string& recipe, const fs::path& checkpoint, const Overrides& overrides)
      : recipe_(make_recipe(recipe)), restored_(*recipe_, {checkpoint, {}, assignments_of(overrides)}) {}

  std::string device() const { return to_string(recipe_->model().device()); }
  /// Only for settings that `build` has not read.
  void set(const Overrides& overrides) { recipe_->settings.apply(assignments_of(overrides)); }

  Tensor encode_clips(const Tensor& video) const {
    return infer([&] { return as<VqvaeRecipe>().encode(video); });
  }
  Tensor decode_codes(const Tensor& codes) const {
    return infer([&] { return as<VqvaeRecipe>().decode(codes); });
  }
  Tensor encode_images(const Tensor& images) const {
    return infer([&] { return as<DcaeRecipe>().encode(images); });
  }
  Tensor decode_latents(const Tensor& latents) const {
    return infer([&] { return as<DcaeRecipe>().decode(latents); });
  }
  Tensor generate_clips(int64_t count, const Named& conditions) const {
    for (const auto& [name, given] : conditions) as<PriorRecipe>().require_takes(name);
    return infer([&] { return as<PriorRecipe>().generate(count, state_of(conditions)).at("samples"); });
  }
  void sample(const fs::path& out) const {
    without_training(*recipe_, restored_.precision(), [&] { recipe_->sample({out, data::Split::test}); });
  }

 private:
  template <class Kind>
  const Kind& as() const {
    return dynamic_cast<const Kind&>(*recipe_);
  }

  Tensor infer(const std::function<Tensor()>& work) const {
    Tensor result;
    without_training(*recipe_, restored_.precision(), [&] { result = work(); });
    return result;
  }

  std::unique_ptr<Recipe> recipe_;
  Restored restored_;
};

}  // namespace

void bind_models(nb::module_& m) {
  nb::class_<Trained>(m, "Trained")
      .def(nb::init<const std::string&, const fs::path&, const Overrides&>(), kInterruptible)
      .def("device", &Trained::device)
      .def("set", &Trained::set)
      .def("encode_clips", &Trained::encode_clips, kInterruptible)
      .def("decode_codes", &Trained::decode_codes, kInterruptible)
      .def("encode_images", &Trained::encode_images, kInterruptible)
      .def("decode_latents", &Trained::decode_latents, kInterruptible)
      .def("generate_clips", &Trained::generate_clips, kInterruptible)
      .def("sample", &Trained::sample, kInterruptible);

  nb::class_<vpp::Policy>(m, "Policy")
      .def(nb::init<const fs::path&, const Overrides&>(), kInterruptible)
      .def("reset", &vpp::Policy::reset)
      .def("step", &vpp::Policy::step, kInterruptible);
}

}  // namespace kinema::python
