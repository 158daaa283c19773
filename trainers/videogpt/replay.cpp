// From the names of the reference cases to the recipes'.
#include "trainers/videogpt/replay.h"

#include <cmath>

#include "engine/ops/ops.h"
#include "models/metrics/frechet.h"
#include "trainers/videogpt/authors_files.h"
#include "trainers/videogpt/prior_recipe.h"
#include "trainers/videogpt/vqvae_recipe.h"

namespace kinema::trainers {
namespace {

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
  c.put_output(0, "logits", network(c.input().at("video")));
}

void build(VideoRecipe& recipe, Case& c, Assignments (*translate)(const Assignments&)) {
  const std::vector<int64_t> shape = c.take("data.input_shape").as_ints();
  recipe.set_clip_shape({shape.data(), shape.data() + shape.size()});
  const KeyTable keys{{"data.batch_size", "train.batch_size"},
                      {"data.n_classes", "cond.n_classes"},
                      {"schedule.total_iters", "schedule.total_steps"},
                      {"sampling.temperature", "sample.temperature"}};
  c.settings = keys.renamed(c.settings);
  recipe.settings.apply(translate != nullptr ? translate(c.settings) : c.settings);
  recipe.build({.device = c.device, .synthetic = true});
}

/// The loader gives labels as integers, and most cases as one-hot rows.
StateDict batch_of(const Case& c, int64_t step) {
  StateDict batch = c.input(step);
  if (const Tensor label = batch.find("label"); label.rank() == 2) batch.set("label", argmax(label, 1));
  return batch;
}

/// The sibling's codes and logits have no book axis.
StateDict in_case_shapes(bool sibling, const StateDict& outputs) {
  StateDict shaped;
  for (const auto& [name, value] : outputs)
    shaped.set(name, sibling && (name.ends_with("encodings") || name == "logits") ? value.squeeze(4) : value);
  return shaped;
}

/// A recipe whose results have the case's shapes.
template <class Base>
struct Replayed : Base {
  explicit Replayed(bool of_sibling) : sibling(of_sibling) {}
  StateDict forward(const StateDict& batch) const override { return in_case_shapes(sibling, Base::forward(batch)); }

  bool sibling;
};

void replay_vqvae(Case& c, bool sibling) {
  const bool untrained = c.take("codebook.need_init", false).as_bool();
  Replayed<VqvaeRecipe> recipe(sibling);
  recipe.settings.apply({{"model.reset_on_restart", false}});
  build(recipe, c, sibling ? +[](const Assignments& fields) { return from_sibling_vqvae(fields, "model"); } : nullptr);
  recipe.model().load(c.group("weight"), "the case");
  const StateDict codebook = recipe.model().state_dict().under("codebook.");
  if (untrained) codebook.at("N").fill_(0);

  const auto batch = [&](int64_t step) { return batch_of(c, step); };
  const auto draws = [&](int64_t step) {
    StateDict named;
    for (const auto& [name, draw] : c.draws(step)) {
      const bool has_book_axis = draw.rank() == (name.ends_with("_rows") ? 2 : 3);
      named.set("codebook." + name, has_book_axis ? draw : draw.unsqueeze(0));
    }
    return named;
  };
  const auto decode = [&] {
    const Tensor codes = batch(0).at("encodings");
    c.put_output(0, "video", recipe.vqvae().decode(sibling ? codes.unsqueeze(4) : codes));
  };
  c.run({{"train",
          [&] {
            c.train(recipe, {batch, draws, [&](int64_t step) { c.put_outputs(step, codebook); }});
          }},
         {"forward", [&] { Case::infer(recipe, [&] { c.put_outputs(0, recipe.forward(batch(0))); }); }},
         {"decode", [&] { Case::infer(recipe, decode); }}});
}

void replay_prior(Case& c, bool sibling) {
  c.take("vqvae.model_cls");
  Replayed<PriorRecipe> recipe(sibling);
  build(recipe, c,
        sibling ? +[](const Assignments& fields) { return from_sibling_vqvae(from_sibling_prior(fields), "vqvae"); }
                : nullptr);
  recipe.model().load(c.weights_without("vqvae."), "the case");
  recipe.networks.at("vqvae").load(c.group("weight").under("vqvae."), "the case's VQ-VAE");

  const auto batch = [&](int64_t step) { return batch_of(c, step); };
  const auto sample = [&] {
    StateDict outputs = recipe.generate(recipe.loop.batch_size, batch(0), true);
    if (sibling) outputs.set("input_encodings", recipe.encode(batch(0).at("video")));
    c.put_outputs(0, in_case_shapes(sibling, outputs));
  };
  c.run({{"train", [&] { c.train(recipe, {batch}); }},
         {"forward", [&] { Case::infer(recipe, [&] { c.put_outputs(0, recipe.forward(batch(0))); }); }},
         {"sample", [&] { Case::infer(recipe, sample, c.draws()); }}});
}

void replay_fvd(Case& c) {
  const StateDict features = c.group("input/0");
  c.put_output(0, "fvd",
               full({}, frechet_distance(features.at("fake_features"), features.at("real_features")), DType::f64));
}

}  // namespace

void replay_videogpt(const Invocation& invocation) {
  Case c(invocation, "videogpt");
  const std::string network = c.take("model.model_cls").as_string();
  const bool sibling = c.take("case.variant", "paper").as_string() == "sibling";
  if (network == "VQVAE") return replay_vqvae(c, sibling);
  if (network == "ImageGPT" || network == "VideoGPT") return replay_prior(c, sibling);
  require(network == "FVD" || network == "InceptionI3d", invocation.source, ": unknown model_cls '", network, "'");
  c.run({{c.task, [&] { network == "FVD" ? replay_fvd(c) : replay_i3d(c); }}});
}

}  // namespace kinema::trainers
