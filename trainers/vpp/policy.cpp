#include "trainers/vpp/policy.h"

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

Tensor Policy::plan(const StateDict& observation, const std::vector<std::string>& instructions) {
  State& s = *state_;
  Tensor plans;
  without_training(s.model.recipe(), s.model.precision(), [&] {
    plans = s.model->plan_in_one_graph(s.model->batch_of(observation, instructions), s.plans_made++);
  });
  return plans;
}

Tensor Policy::step(const StateDict& observation, const std::vector<std::string>& instructions) {
  Tensor actions = state_->follower.next([&] { return plan(observation, instructions).transpose(0, 1); });
  require(actions.size(0) == std::ssize(instructions), "the current plans are for ", actions.size(0),
          " robots, and now there are ", instructions.size(), ". Call reset first");
  return actions.contiguous();
}

std::vector<float> Policy::step(const Tensor& rgb_static, const Tensor& rgb_gripper, const std::string& instruction) {
  return step(StateDict{{"rgb_static", rgb_static}, {"rgb_gripper", rgb_gripper}}, {instruction}).to_vector<float>();
}

}  // namespace kinema::vpp
