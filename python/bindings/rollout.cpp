// FAR's roll-out. python/kinema/models.py lets one call in at a time.
#include "python/bindings/bindings.h"
#include "trainers/core/model.h"
#include "trainers/far/recipe.h"

namespace kinema::python {

void bind_rollout(nb::module_& m) {
  nb::class_<far::Rollout>(m, "Rollout")
      .def_static(
          "of",
          [](const trainers::Model& model, int64_t first_sample) {
            const auto* recipe = dynamic_cast<const trainers::FarRecipe*>(&model.recipe());
            require(recipe != nullptr, "only FAR has a roll-out, and this is ", model.recipe().name);
            return recipe->rollout(model.precision(), first_sample).release();
          },
          nb::rv_policy::take_ownership, kUnlocked)
      .def(
          "observe",
          [](far::Rollout& world, const Tensor& frame, const Maybe& action) {
            return world.observe(frame, given(action));
          },
          "frame"_a, "action"_a.none(), kInterruptible)
      .def(
          "step", [](far::Rollout& world, const Maybe& action) { return world.step(given(action)); }, "action"_a.none(),
          kInterruptible);
}

}  // namespace kinema::python
