#include "trainers/vpp/policy.h"

#include "engine/core/random.h"
#include "trainers/core/model.h"
#include "trainers/vpp/recipe.h"

namespace kinema::vpp {

struct Policy::State {
  State(const std::filesystem::path& checkpoint, const std::vector<std::string>& overrides)
      : model(checkpoint, overrides), follower(model->multistep()) {
    model->load_frozen();
  }

  trainers::Loaded<trainers::VppRecipe> model;
  PlanFollower follower;
  int64_t plans_made = 0;
};

Policy::Policy(const std::filesystem::path& checkpoint, const std::vector<std::string>& overrides)
    : state_(std::make_unique<State>(checkpoint, overrides)) {}
Policy::Policy(Policy&&) noexcept = default;
Policy& Policy::operator=(Policy&&) noexcept = default;
Policy::~Policy() = default;

void Policy::reset() { state_->follower.reset(); }

std::vector<float> Policy::step(const Tensor& rgb_static, const Tensor& rgb_gripper, const std::string& instruction) {
  State& s = *state_;
  const auto make_plan = [&] {
    Tensor plan;
    without_training(s.model.recipe(), s.model.precision(), [&] {
      const RandomScope fresh_noise(s.model->loop.seed, s.plans_made++, s.model.device());
      plan = s.model->plan(rgb_static, rgb_gripper, instruction).to(Device::cpu());
    });
    return plan;
  };
  return s.follower.next(make_plan).to_vector<float>();
}

}  // namespace kinema::vpp
