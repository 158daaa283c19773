// A trainer of your own: it tells two spirals apart. The loop brings the command line, settings, logs, checkpoints,
// resuming, mixed precision and several devices.
//
//     spirals train spirals.toml --out runs/spirals --resume --devices 2 model.width=64
#include <kinema/trainers.h>

#include <cmath>

using namespace kinema;

class Spirals : public data::Dataset {
 public:
  explicit Spirals(int64_t size) : size_(size) {}

  int64_t size() const override { return size_; }
  std::string item_name(int64_t index) const override { return concat("point ", index); }

  StateDict get(int64_t index, data::ItemRandom& random) const override {
    const int64_t arm = index % 2;
    const double radius = 0.2 + random.uniform("radius"), angle = 6 * radius + M_PI * static_cast<double>(arm);
    const Tensor point = from_vector<double>({radius * std::cos(angle), radius * std::sin(angle)});
    return {{"point", point.to(DType::f32)}, {"label", full({}, static_cast<double>(arm), DType::i64)}};
  }

 private:
  int64_t size_;
};

class Classifier : public trainers::Recipe {
 public:
  Classifier() : Recipe("spirals") {
    settings.add("model.width", width_, "of the hidden layers").at_least(1);
    loop.sample_every = 0;  // there is no `sample`
  }

  void build(const trainers::Setup& setup) override {
    networks.emplace("model", nn::Weights({.device = setup.device, .seed = loop.seed}));
    const nn::Scope s = model().root();
    in_ = {s / "in", 2, width_};
    hidden_ = {s / "hidden", width_, width_};
    out_ = {s / "out", width_, 2};
  }

  std::shared_ptr<const data::Dataset> dataset(data::Split split) override {
    return std::make_shared<Spirals>(split == data::Split::train ? 4096 : 256);
  }

  StateDict random_batch(int64_t size) const override {
    return {{"point", random_normal("point", {size, 2})}, {"label", zeros({size}, DType::i64, model().device())}};
  }

  StateDict forward(const StateDict& batch) const override {
    const Tensor logits = out_(gelu(hidden_(gelu(in_(4 * batch.at("point"))))));
    return {{"loss", cross_entropy(logits, batch.at("label"))},
            {"accuracy", mean(equal(argmax(logits, 1), batch.at("label")).to(DType::f32))}};
  }

 private:
  int64_t width_ = 32;
  nn::Linear in_, hidden_, out_;
};

int main(int argc, char** argv) {
  return trainers::run_program(
      {.summary = "Tells two spirals apart", .make_recipe = [] { return std::make_unique<Classifier>(); }}, argc, argv);
}
