
#include "trainers/dcae/latents.h"
#include "trainers/dcae/option_files.h"
#include "trainers/dcae/recipe.h"

namespace kinema::trainers {

Program dcae_program() {
  const auto own_flags = [](const char* input) {
    return std::vector<Alias>{{Alias::own, input, "data.path"},
                              {Alias::own, "--device", "machine.device"},
                              {Alias::own, "--precision", "train.precision"},
                              {Alias::own, "--batch", "train.batch_size"}};
  };
  return {
      .summary =
          "FAR's deep-compression autoencoder. The authors' command line works too:\n"
          "  -opt FILE.yml [--resume_from_checkpoint latest|checkpoint-N|PATH] [--checkpoints_total_limit N]",
      .make_recipe = [] { return std::make_unique<DcaeRecipe>(); },
      .aliases = {{Alias::train | Alias::eval, "--metrics", "metrics.names"},
                  {Alias::train | Alias::eval, "--pretrained", "pretrained.folder"},
                  {Alias::train | Alias::eval, "--i3d", "pretrained.i3d"},
                  {Alias::sample, "-n", "sample.count"}},
      .other_networks = {{"discriminator", [](const nn::Scope& s) { const dcae::Discriminator network(s, 3, {}); }},
                         {"lpips", [](const nn::Scope& s) { const Lpips network(s, Lpips::Trunk::vgg); }}},
      .own_commands = {{"encode", "RUN|CHECKPOINT",
                        "Turn the videos of --data into latents, and measure scaling_factor", encode_videos,
                        own_flags("--data")},
                       {"decode", "RUN|CHECKPOINT", "Turn the files of --latents into videos", decode_latents,
                        own_flags("--latents,--data")},
                       cache_filling_command()},
      .read_authors_config = read_far_options,
      .translate_command_line = translate_far_command_line,
  };
}

}  // namespace kinema::trainers
