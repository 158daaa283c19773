// Reference cases: a TOML file of settings and, beside it, the weights, inputs and random draws that the authors' code
// was given. A model's adapter maps the names; the arithmetic is that of `train` and `sample`.
#pragma once

#include "trainers/core/commands.h"
#include "trainers/core/program.h"
#include "trainers/interop/key_table.h"

namespace kinema::trainers {

/// Adds the command `replay`. The shipped programs have it, and the installed library does not.
Program with_replay(Program program, void (*adapter)(const Invocation&));

class Case {
 public:
  /// It must be a case of `model`.
  Case(const Invocation& invocation, const std::string& model);

  /// Runs the one of `tasks` that the case names, and writes the results.
  void run(const std::map<std::string, std::function<void()>>& tasks) const;

  /// Removes a key that the adapter deals with itself. Without `otherwise` it must be there.
  io::Object take(const std::string& key, std::optional<io::Object> otherwise = {});

  /// "weight", "input/0", "random/2"
  StateDict group(const std::string& name) const { return given_.under(name + "/"); }
  /// On the case's device.
  StateDict input(int64_t step = 0) const { return group(concat("input/", step)).to(device); }
  StateDict draws(int64_t step = 0) const { return group(concat("random/", step)); }
  /// The weights but those under `prefix`.
  StateDict weights_without(std::string_view prefix) const;

  void put(const std::string& name, const Tensor& value);
  void put_output(int64_t step, const std::string& name, const Tensor& value) {
    put(concat("output/", step, "/", name), value);
  }

  void put_outputs(int64_t step, const StateDict& values, const std::string& prefix = "");

  /// Runs `work` in evaluation mode and exact fp32, with those draws in place of the generator's.
  static void infer(const Recipe& recipe, const std::function<void()>& work, const StateDict& draws = {});

  struct Training {
    std::function<StateDict(int64_t step)> batch, draws;  ///< if they are not the case's own
    /// For what else the case expects after each step.
    std::function<void(int64_t step)> after_step = [](int64_t) {};
    /// Before the keys of "model". Those of another network follow its name, and those of the moving average "ema.".
    std::string model_prefix;
  };
  /// Trains a built recipe in exact fp32, and puts each step's results, the first gradients and the final weights.
  void train(Recipe& recipe, const Training& training);

  /// A result that has been put.
  const Tensor& output(int64_t step, const std::string& name) const {
    return results_.at(concat("output/", step, "/", name));
  }

  Assignments settings;  ///< the keys not yet taken
  Device device;
  std::string task;
  int64_t steps = 1;

 private:
  std::filesystem::path path_, out_;
  StateDict given_, results_;
};

}  // namespace kinema::trainers
