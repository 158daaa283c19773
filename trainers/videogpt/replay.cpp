// From the names of the reference cases to the recipes'.
#include "trainers/videogpt/replay.h"

#include <cmath>

#include "engine/core/random.h"
#include "engine/ops/ops.h"
#include "models/metrics/frechet.h"
#include "trainers/videogpt/authors_files.h"
#include "trainers/videogpt/prior_recipe.h"
#include "trainers/videogpt/vqvae_recipe.h"

namespace kinema::trainers {
namespace {

struct Task {
  std::string name;
  int64_t steps;
  bool sibling;
};

/// I3D is too large to store, so its case gives a pool of numbers from which every weight follows.
StateDict expand_pool(const Tensor& pool, const nn::Weights& weights) {
  const std::vector<float> numbers = pool.to_vector<float>();
  StateDict state;
  size_t line = 0;
  for (const auto& [name, tensor, role] : weights.all()) {
    std::vector<float> values(tensor.numel());
    for (size_t i = 0; i < values.size(); ++i) values[i] = numbers[(i + 131 * line) % numbers.size()];
    const Tensor u = from_vector(values).reshape(tensor.shape());
    state.set(name, name.ends_with("conv3d.weight") ? u * std::sqrt(2.0 / static_cast<double>(u[0].numel()))
                    : name.ends_with("bn.weight")   ? 1 + 0.1 * u
                    : name.ends_with("running_var") ? 0.75 + 0.25 * u * u
                                                    : 0.1 * u);
    ++line;
  }
  return state;
}

void replay_i3d(Case& c) {
  const nn::Weights weights({.device = c.device, .frozen = true});
  const I3d network(weights.root());
  weights.load(expand_pool(c.group("weight").at("pool"), weights), "the case");
  c.put_output(0, "logits", network(c.group("input/0").at("video").to(c.device)));
}

void build(VideoRecipe& recipe, Case& c, Assignments (*translate)(const Assignments&)) {
  const std::vector<int64_t> shape = c.take("data.input_shape").as_ints();
  recipe.set_clip_shape({shape.data(), shape.data() + shape.size()});
  for (Assignment& a : c.settings) {
    for (const auto& [theirs, ours] : {std::pair("data.batch_size", "train.batch_size"),
                                       {"data.n_classes", "cond.n_classes"},
                                       {"schedule.total_iters", "schedule.total_steps"},
                                       {"sampling.temperature", "sample.temperature"}}) {
      if (a.key == theirs) a.key = ours;
    }
  }
  recipe.settings.apply(translate != nullptr ? translate(c.settings) : c.settings);
  recipe.build({.device = c.device, .synthetic = true});
}

/// The loader gives labels as integers, and most cases as one-hot rows.
StateDict batch_of(const Case& c, int64_t step) {
  StateDict batch = c.group(concat("input/", step));
  if (const Tensor label = batch.find("label"); label.rank() == 2) batch.set("label", argmax(label, 1));
  return batch.to(c.device);
}

/// The sibling's codes and logits have no book axis.
StateDict in_case_shapes(const Task& task, const StateDict& outputs) {
  StateDict shaped;
  for (const auto& [name, value] : outputs)
    shaped.set(name, task.sibling && (name.ends_with("encodings") || name == "logits") ? value.squeeze(4) : value);
  return shaped;
}

void put_outputs(Case& c, const StateDict& outputs) {
  for (const auto& [name, value] : outputs) c.put_output(0, name, value);
}

/// A recipe whose results have the case's shapes.
template <class Base>
struct Replayed : Base {
  explicit Replayed(Task task) : task(std::move(task)) {}
  StateDict forward(const StateDict& batch) const override { return in_case_shapes(task, Base::forward(batch)); }

  Task task;
};

void replay_vqvae(Case& c, const Task& task) {
  const bool untrained = c.take("codebook.need_init", false).as_bool();
  Replayed<VqvaeRecipe> recipe(task);
  recipe.settings.apply({{"model.reset_on_restart", false}});
  build(recipe, c,
        task.sibling ? +[](const Assignments& fields) { return from_sibling_vqvae(fields, "model"); } : nullptr);
  recipe.model().load(c.group("weight"), "the case");
  const StateDict codebook = recipe.model().state_dict().under("codebook.");

  if (task.name == "train") {
    if (untrained) codebook.at("N").fill_(0);
    const auto draws = [&](int64_t step) {
      StateDict named;
      for (const auto& [name, draw] : c.group(concat("random/", step))) {
        const bool has_book_axis = draw.rank() == (name.ends_with("_rows") ? 2 : 3);
        named.set("codebook." + name, has_book_axis ? draw : draw.unsqueeze(0));
      }
      return named;
    };
    return c.train(recipe, task.steps,
                   {[&](int64_t step) { return batch_of(c, step); }, draws,
                    [&](int64_t step) {
                      for (const auto& [name, buffer] : codebook) c.put_output(step, name, buffer);
                    }});
  }
  require(task.name == "forward" || task.name == "decode", "a VQ-VAE's case is train, forward or decode, got '",
          task.name, "'");
  without_training(recipe, Precision::fp32, [&] {
    const StateDict batch = batch_of(c, 0);
    if (task.name == "forward") return put_outputs(c, recipe.forward(batch));
    const Tensor& codes = batch.at("encodings");
    c.put_output(0, "video", recipe.vqvae().decode(task.sibling ? codes.unsqueeze(4) : codes));
  });
}

void replay_prior(Case& c, const Task& task) {
  c.take("vqvae.model_cls");
  Replayed<PriorRecipe> recipe(task);
  build(recipe, c,
        task.sibling
            ? +[](const Assignments& fields) { return from_sibling_vqvae(from_sibling_prior(fields), "vqvae"); }
            : nullptr);
  StateDict own;
  for (const auto& [name, tensor] : c.group("weight")) {
    if (!name.starts_with("vqvae.")) own.set(name, tensor);
  }
  recipe.model().load(own, "the case");
  recipe.networks.at("vqvae").load(c.group("weight").under("vqvae."), "the case's VQ-VAE");

  if (task.name == "train") {
    return c.train(recipe, task.steps,
                   {[&](int64_t step) { return batch_of(c, step); }, [](int64_t) { return StateDict(); }});
  }
  require(task.name == "forward" || task.name == "sample", "a prior's case is train, forward or sample, got '",
          task.name, "'");
  without_training(recipe, Precision::fp32, [&] {
    const StateDict batch = batch_of(c, 0);
    if (task.name == "forward") return put_outputs(c, recipe.forward(batch));
    const RandomScope draws({.clock = random_state().clock, .supplied = c.group("random/0")});
    StateDict outputs = recipe.generate(recipe.loop.batch_size, batch, true);
    if (task.sibling) outputs.set("input_encodings", recipe.encode(batch.at("video")));
    put_outputs(c, in_case_shapes(task, outputs));
  });
}

}  // namespace

void replay_videogpt(const Invocation& invocation) {
  Case c(invocation);
  const std::string model = c.take("case.model").as_string(), network = c.take("model.model_cls").as_string();
  require(model == "videogpt", invocation.source, " is a case of ", model, ", not of videogpt");
  const Task task{c.take("case.task").as_string(), c.take("case.steps", 1).as_int(),
                  c.take("case.variant", "paper").as_string() == "sibling"};
  if (network == "FVD") {
    const StateDict features = c.group("input/0");
    c.put_output(0, "fvd",
                 full({}, frechet_distance(features.at("fake_features"), features.at("real_features")), DType::f64));
  } else if (network == "InceptionI3d") {
    replay_i3d(c);
  } else if (network == "VQVAE") {
    replay_vqvae(c, task);
  } else {
    require(network == "ImageGPT" || network == "VideoGPT", invocation.source, ": unknown model_cls '", network, "'");
    replay_prior(c, task);
  }
  c.write();
}

}  // namespace kinema::trainers
