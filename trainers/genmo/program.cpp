
#include <fmt/core.h>

#include "data/genmo/plain_layout.h"
#include "data/genmo/sets.h"
#include "engine/io/file.h"
#include "trainers/core/job.h"
#include "trainers/genmo/authors_files.h"
#include "trainers/genmo/options.h"
#include "trainers/genmo/recipe.h"
#include "trainers/genmo/text.h"

namespace kinema::trainers {
namespace {

using namespace genmo;

void prepare(Recipe& recipe, const Invocation& invocation) {
  require(!invocation.out.empty(), "prepare needs --out FOLDER");
  Options& options = *dynamic_cast<GenmoRecipe&>(recipe).options;
  options.data.body = BodyKind::simple;
  recipe.settings.apply(invocation.settings);
  const Bodies bodies(options.data);
  int64_t frames = 0;
  const std::vector<OwnClip> clips = read_own_clips(invocation.source, options.clip_maker(bodies));
  const auto destination = [&](const OwnClip& clip) { return invocation.out / kOwnSet / (clip.name + ".npz"); };
  std::map<std::string, std::string> sources;
  for (const OwnClip& clip : clips) {
    const std::string& first = sources.try_emplace(clip.name, clip.file).first->second;
    require(first == clip.file, first, " and ", clip.file, " would both be written to ", destination(clip));
    io::expect_output(destination(clip));
  }
  for (const OwnClip& clip : clips) {
    write_plain_arrays(destination(clip), clip.arrays.as_state_dict());
    frames += count_rows(clip.arrays["transl"]);
  }
  fmt::print("{} clips, {} frames, for {}: {}\n", clips.size(), frames, bodies.skeletons().name,
             (invocation.out / kOwnSet).string());
}

void embed(Recipe& recipe, const Invocation& invocation) {
  recipe.settings.apply(invocation.settings);
  const Options& options = *dynamic_cast<GenmoRecipe&>(recipe).options;
  const std::vector<Prompt> prompts = parse_prompts(options.sample.prompt);
  require(!prompts.empty() && invocation.out.extension() == ".npz", "embed needs --prompt TEXT and --out FILE.npz");
  require(std::ranges::none_of(prompts, [](const Prompt& prompt) { return prompt.seconds.has_value(); }),
          "embed takes texts without their seconds");
  write_plain_arrays(invocation.out,
                     embed_prompts(invocation.source, prompts, options.model.max_text_len, open_device(recipe.loop)));
  fmt::print("{}\n", invocation.out.string());
}

}  // namespace

Program genmo_program() {
  return {.summary = "GENMO: one model that estimates human motion from video, and generates it from text and sound",
          .make_recipe = [] { return std::make_unique<GenmoRecipe>(); },
          .aliases = {{Alias::kConfigured | Alias::kRestored, "--exp", Alias::kPreset},
                      {Alias::sample, "--input", "sample.input"},
                      {Alias::sample, "--prompt", "sample.prompt"},
                      {Alias::sample, "--text-model", "sample.text_model"},
                      {Alias::sample, "--audio", "sample.audio"},
                      {Alias::sample, "--music", "sample.music"},
                      {Alias::sample, "--frames", "sample.frames"},
                      {Alias::sample, "--clip", "sample.clip"}},
          .presets = {{"gem_smpl", {"genmo/gem_smpl", {"model."}}},
                      {"gem_smpl_regression", {"genmo/gem_smpl_regression", {"model.", "data.", "schedule."}}},
                      {"genmo_lg", {"genmo/genmo_lg", {""}}}},
          .own_commands = {{"prepare", "FOLDER", "Turn BVH files into clips to train on", prepare},
                           {"embed",
                            "T5_FOLDER",
                            "Write the embeddings of texts",
                            embed,
                            {{Alias::own, "--prompt", "sample.prompt"}, {Alias::own, "--device", "machine.device"}}}},
          .translate_command_line = translate_genmo_overrides};
}

}  // namespace kinema::trainers
