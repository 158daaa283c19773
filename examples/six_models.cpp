// Loads a run of each shipped model, and calls it.
//
//     six_models RUNS machine.device=cpu      # RUNS holds vqvae/, videogpt/, dcae/, egoallo/, genmo/ and vpp/
#include <kinema/dcae.h>
#include <kinema/egoallo.h>
#include <kinema/genmo.h>
#include <kinema/videogpt.h>
#include <kinema/vpp.h>
#include <kinema/vqvae.h>

#include <iostream>

using namespace kinema;
using namespace kinema::trainers;

void call_each(const std::filesystem::path& runs, const Overrides& overrides) {
  const auto prior = load<PriorRecipe>(runs / "videogpt", overrides);
  const Tensor clips = prior("sample", {}, {"sample.count=2", "sample.temperature=0.8"}).at("video");
  std::cout << concat("videogpt: ", clips.shape(), '\n');

  const auto vqvae = load<VqvaeRecipe>(runs / "vqvae", overrides);
  const Tensor codes = vqvae("encode", {{"video", clips - 0.5}}).at("codes");
  std::cout << concat("vqvae: ", codes.shape(), '\n');

  // A loaded network is also a layer: here a gradient passes through the decoder.
  const auto dcae = load<DcaeRecipe>(runs / "dcae", overrides);
  const Tensor images = 2 * clips.select(2, 0) - 1;
  const Tensor latents = leaf(dcae("encode", {{"images", images}}).at("latents"));
  backward(mse_loss(dcae->autoencoder().decode(latents), images));
  std::cout << concat("dcae: ", gradient_of(latents).shape(), '\n');

  // A head that looks ahead and stays 1.7 m above the floor.
  const Tensor head = from_vector<double>({M_SQRT1_2, M_SQRT1_2, 0, 0, 0, 0, 1.7}).expand({9, 7});
  const auto egoallo = load<EgoAlloRecipe>(runs / "egoallo", overrides);
  std::cout << concat("egoallo: ", egoallo("sample", {{"head", head}}).at("body_quats").shape(), '\n');

  const auto genmo = load<GenmoRecipe>(runs / "genmo", overrides);
  std::cout << concat("genmo: ", genmo("sample", {}, {"sample.frames=8"}).at("body_pose").shape(), '\n');

  const Tensor image = zeros({84, 84, 3}, DType::u8);
  const StateDict seen{{"rgb_static", image}, {"rgb_gripper", image}, {"instruction", utf8("push the block")}};
  const auto vpp = load<VppRecipe>(runs / "vpp", overrides);
  std::cout << concat("vpp: ", vpp("plan", seen).at("actions").shape(), '\n');
}

int main(int argc, char** argv) {
  try {
    require(argc > 1, "usage: six_models RUNS [table.key=value ...]");
    call_each(argv[1], {argv + 2, argv + argc});
  } catch (const InputError& error) {
    std::cerr << error.what() << '\n';
    return 2;
  }
}
