// The shipped trainers, fed by Python's data sets.
#include "python/bindings/programs.h"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>

#include "data/calvin.h"
#include "python/bindings/callbacks.h"
#include "trainers/dcae/recipe.h"
#include "trainers/egoallo/recipe.h"
#include "trainers/far/recipe.h"
#include "trainers/genmo/recipe.h"
#include "trainers/registry.h"
#include "trainers/videogpt/prior_recipe.h"
#include "trainers/videogpt/vqvae_recipe.h"
#include "trainers/vpp/recipe.h"

namespace kinema::python {
namespace {

using trainers::Recipe;

/// Its scores and samples read its own kind of files, so they are off at first.
template <class Kind>
class Fed final : public Kind {
 public:
  explicit Fed(Held open) : open_(std::move(open)) {
    this->loop.sample_every = 0;
    this->loop.validation_scores = false;
  }

  void build(const trainers::Setup& setup) override {
    trainers::Setup own = setup;
    own.is_fed = true;
    Kind::build(own);
  }
  std::shared_ptr<const data::Dataset> dataset(data::Split split) override {
    return in_python([&] { return nb::cast<std::shared_ptr<const data::Dataset>>((*open_)(name_of(split))); });
  }
  trainers::Metrics score(data::Split) override { return {}; }
  void fit_baselines(const std::function<Recipe&()>&) override {}

 private:
  Held open_;
};

template <class Kind>
std::unique_ptr<Recipe> fed(const Held& open) {
  return std::make_unique<Fed<Kind>>(open);
}

/// `open(split)` gives a description, the episodes, and a function from a frame's number to its arrays.
std::unique_ptr<Recipe> fed_vpp(const Held& open) {
  auto recipe = std::make_unique<trainers::VppRecipe>();
  recipe->recordings = [open](data::Split split) {
    return in_python([&] {
      const nb::object opened = (*open)(name_of(split));
      data::Recording recording{.source = nb::cast<std::string>(opened[0])};
      for (const auto& [first, end, text] : nb::cast<std::vector<std::tuple<int64_t, int64_t, std::string>>>(opened[1]))
        recording.episodes.push_back({first, end, text});
      recording.read = [read = hold(opened[2])](int64_t frame, const std::string& name) {
        return in_python([&] { return nb::cast<Tensor>((*read)(frame, name)); });
      };
      return recording;
    });
  };
  return recipe;
}

int run_fed(const std::string& name, nb::callable open, const Words& script, const Words& words) {
  using namespace trainers;
  static const std::map<std::string, std::unique_ptr<Recipe> (*)(const Held&)> kMakers{{"vqvae", fed<VqvaeRecipe>},
                                                                                       {"videogpt", fed<PriorRecipe>},
                                                                                       {"dcae", fed<DcaeRecipe>},
                                                                                       {"far", fed<FarRecipe>},
                                                                                       {"egoallo", fed<EgoAlloRecipe>},
                                                                                       {"genmo", fed<GenmoRecipe>},
                                                                                       {"vpp", fed_vpp}};
  Program program = program_named(name);
  program.make_recipe = [make = kMakers.at(name), held = hold(std::move(open))] { return make(held); };
  return run(std::move(program), script, words);
}

}  // namespace

int run(trainers::Program program, const Words& script, const Words& words) {
  program.rank_command = script;
  std::vector<const char*> argv{script.at(0).c_str()};
  for (const std::string& word : words) argv.push_back(word.c_str());
  const nb::gil_scoped_release released;
  return trainers::run_program(program, static_cast<int>(argv.size()), argv.data());
}

void bind_programs(nb::module_& m) { m.def("run_fed", run_fed); }

}  // namespace kinema::python
