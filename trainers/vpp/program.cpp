
#include "trainers/vpp/authors_files.h"
#include "trainers/vpp/config.h"
#include "trainers/vpp/recipe.h"

namespace kinema::trainers {

Program vpp_program() {
  constexpr int kAll = Alias::kConfigured | Alias::kRestored;
  Program program{.summary = "Video Prediction Policy: robot actions from images and an instruction",
                  .make_recipe = [] { return std::make_unique<VppRecipe>(); },
                  .aliases = {{kAll, "--video_model_path", "pretrained.video_model"},
                              {kAll, "--text_encoder_path,--clip_model_path", "pretrained.text_encoder"},
                              {kAll, "--root_data_dir,--calvin_abc_dir", "data.path"},
                              {Alias::sample, "-n,--n_samples", "sample.count"}}};
  program.other_networks["unet"] = [](const nn::Scope& s) { vpp::VideoUnet::declare_whole(s, {}); };
  program.other_networks["vae"] = [](const nn::Scope& s) { const vpp::VaeEncoder vae(s, {}); };
  program.read_authors_config = read_vpp_yaml;
  program.presets["published"] = kVppAsPublished;
  program.presets["published"].keys.emplace_back("train.precision");
  program.script_preset = "published";
  return program;
}

}  // namespace kinema::trainers
