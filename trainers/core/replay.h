// Reference cases: a TOML file of settings and, beside it, the weights, inputs and random draws that the authors' code
// was given. A model's adapter maps the names; the arithmetic is that of `train` and `sample`.
#pragma once

#include "trainers/core/commands.h"
#include "trainers/core/program.h"

namespace kinema::trainers {

/// Adds the command `replay`. The shipped programs have it, and the installed library does not.
Program with_replay(Program program, void (*adapter)(const Invocation&));

class Case {
 public:
  explicit Case(const Invocation& invocation);

  /// Removes a key that the adapter deals with itself. Without `otherwise` it must be there.
  io::Object take(const std::string& key, std::optional<io::Object> otherwise = {});

  /// "weight", "input/0", "random/2"
  StateDict group(const std::string& name) const { return given_.under(name + "/"); }
  void put(const std::string& name, const Tensor& value);
  void put_output(int64_t step, const std::string& name, const Tensor& value) {
    put(concat("output/", step, "/", name), value);
  }

  struct Training {
    std::function<StateDict(int64_t step)> batch, draws;
    /// For what else the case expects after each step.
    std::function<void(int64_t step)> after_step = [](int64_t) {};
    /// Before the keys of "model". Those of another network follow its name, and those of the moving average "ema.".
    std::string model_prefix;
  };
  /// Trains a built recipe in exact fp32, and puts each step's results, the first gradients and the final weights.
  void train(Recipe& recipe, int64_t steps, const Training& training);

  /// A result that has been put.
  const Tensor& output(int64_t step, const std::string& name) const {
    return results_.at(concat("output/", step, "/", name));
  }

  void write() const;

  Assignments settings;  ///< the keys not yet taken
  Device device;

 private:
  std::filesystem::path path_, out_;
  StateDict given_, results_;
};

}  // namespace kinema::trainers
