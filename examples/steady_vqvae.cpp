// Changing a shipped model: the VQ-VAE with one more term in its loss, against flicker. It keeps every command and
// flag, and its runs load wherever a VQ-VAE's do.
//
//     steady_vqvae train --init runs/codes --out runs/steady custom.flicker_weight=10
//     kinema-videogpt train tiny --vqvae_ckpt runs/steady
#include <kinema/vqvae.h>

using namespace kinema;

class SteadyVqvae : public trainers::VqvaeRecipe {
 public:
  SteadyVqvae() {
    settings.add("custom.flicker_weight", weight_, "the weight of the error in the change between frames").at_least(0);
  }

  StateDict forward(const StateDict& batch) const override {
    const Tensor& video = batch.at("video");  // [batch, 3, frames, H, W]
    const videogpt::Vqvae::Output out = vqvae()(video);
    const Tensor error = out.reconstruction - video;
    const int64_t pairs = video.size(2) - 1;

    StateDict results = results_of(out, video);
    results.set("flicker", mse_loss(error.narrow(2, 1, pairs), error.narrow(2, 0, pairs)));
    results.set("loss", out.loss + weight_ * results.at("flicker"));
    return results;
  }

 private:
  double weight_ = 1;
};

int main(int argc, char** argv) {
  trainers::Program program = trainers::vqvae_program();
  program.make_recipe = [] { return std::make_unique<SteadyVqvae>(); };
  return trainers::run_program(program, argc, argv);
}
