// A trained Video Prediction Policy, for closed-loop control.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "engine/core/state_dict.h"

namespace kinema::vpp {

///     Policy policy("runs/calvin", {"machine.device=cuda"});
///     policy.reset();
///     while (!done) robot.act(policy.step(robot.scene(), robot.wrist(), "open the drawer"));
class Policy {
 public:
  /// From a run, or a checkpoint of ours or the authors'. `overrides` are "table.key=value".
  explicit Policy(const std::filesystem::path& checkpoint, const std::vector<std::string>& overrides = {});
  Policy(Policy&&) noexcept;
  Policy& operator=(Policy&&) noexcept;
  ~Policy();

  /// Drops the rest of the current plan. Call it at the start of every instruction.
  void reset();

  /// The whole of a new plan for each instruction, [batch, action_seq_len, action_dim] on the CPU. `observation` has
  /// an image for each of them from each of data.cameras, and their "state" if the policy reads that. An image is the
  /// camera's own u8 [H, W, 3], or floats [3, size, size] that are already resized and normalised.
  Tensor plan(const StateDict& observation, const std::vector<std::string>& instructions);

  /// The next actions, [batch, action_dim], with the gripper's number not yet thresholded. The observation is looked at
  /// only when a new plan is due, which is every `sampling.multistep` calls.
  Tensor step(const StateDict& observation, const std::vector<std::string>& instructions);
  /// The same for one robot with CALVIN's two cameras.
  std::vector<float> step(const Tensor& rgb_static, const Tensor& rgb_gripper, const std::string& instruction);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kinema::vpp
