// A trained model, to call from a program.
#pragma once

#include "trainers/core/recipe.h"

namespace kinema::trainers {

/// Each is "table.key=value".
using Overrides = std::vector<std::string>;

/// It is loaded and run as by the commands `eval` and `sample`, so the same seed gives the same result. One call may
/// run at a time.
class Model {
 public:
  /// `source` is a run, a checkpoint, an export or a file of the authors'. From a configuration, NAME.toml, the model
  /// is untrained.
  Model(std::unique_ptr<Recipe> recipe, const std::filesystem::path& source, const Overrides& overrides = {});
  Model(Model&&) noexcept;
  Model& operator=(Model&&) noexcept;
  ~Model();

  /// Runs one of Recipe::functions, without gradients. Inputs may be on any device. `overrides` hold for this call, and
  /// may be train.seed or keys of [sample] and [sampling].
  StateDict operator()(const std::string& function, const StateDict& inputs = {},
                       const Overrides& overrides = {}) const;

  /// Its networks record gradients as any layer does. They are in evaluation mode until `set_training`.
  Recipe& recipe() const;
  void set_training(bool training);

  Device device() const { return recipe().model().device(); }
  Precision precision() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// A Model whose `->` reaches its recipe's own networks.
template <class Kind>
class Loaded : public Model {
 public:
  Loaded(const std::filesystem::path& source, const Overrides& overrides)
      : Model(std::make_unique<Kind>(), source, overrides) {}

  Kind* operator->() const { return static_cast<Kind*>(&recipe()); }
};

///     const auto vqvae = load<VqvaeRecipe>("runs/codes", {"machine.device=cpu"});
///     const Tensor codes = vqvae("encode", {{"video", clips}}).at("codes");
template <class Kind>
Loaded<Kind> load(const std::filesystem::path& source, const Overrides& overrides = {}) {
  return {source, overrides};
}

/// A text as an input: its bytes, as u8.
inline Tensor utf8(std::string_view text) { return from_host(text.data(), {std::ssize(text)}, DType::u8); }

}  // namespace kinema::trainers
