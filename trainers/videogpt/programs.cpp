// The authors' flags and named configurations, and the VQ-VAE's `encode` and `decode`.
#include "engine/ops/ops.h"
#include "models/metrics/image.h"
#include "trainers/core/latent_files.h"
#include "trainers/core/restored.h"
#include "trainers/videogpt/prior_recipe.h"
#include "trainers/videogpt/vqvae_recipe.h"

namespace kinema::trainers {
namespace {

constexpr int kConfigured = Alias::kConfigured, kRestored = Alias::kRestored, kTrain = Alias::train;
constexpr int kEval = Alias::eval, kSample = Alias::sample, kRunning = kConfigured | kEval | kSample;

const std::vector<std::string> kPresetKeys{"model.", "train.precision"};

/// A file has the codes [clips, t, h, w, books] of one clip after another. The last frame repeats to fill the last.
void encode_videos(Recipe& any, const Invocation& invocation) {
  auto& recipe = dynamic_cast<VqvaeRecipe&>(any);
  require(!invocation.out.empty(), "encode needs --out, a folder or one .pt or .npy file");
  const Restored restored(recipe, invocation);
  const Dims clip = recipe.clip_shape();
  const Stretches stretches{{clip[1], clip[2]},
                            data::Resizer::Filter::plain,
                            clip[0] * recipe.loop.batch_size,
                            recipe.settings.value("data.frame_interval").as_int()};
  const auto encode = [&](const Tensor& frames) {
    const Tensor filled = clamp(arange(round_up(frames.size(0), clip[0])), 0, static_cast<double>(frames.size(0) - 1));
    const Tensor clips = index_select(frames, 0, filled.to(DType::i64)).unflatten(0, {-1, clip[0]});
    return recipe.encode(clips.to(recipe.model().device()).movedim(-1, 1) - 0.5);
  };
  without_training(recipe, restored.precision(), [&] {
    encode_files(videos_at(recipe.settings.value("data.path").as_string()), invocation.out,
                 [&](const data::Video& video) { return stretches.encode(video, encode); });
  });
}

void decode_codes(Recipe& any, const Invocation& invocation) {
  auto& recipe = dynamic_cast<VqvaeRecipe&>(any);
  const Restored restored(recipe, invocation);
  const videogpt::VqvaeConfig& config = recipe.vqvae().config();
  const auto decode = [&](const Tensor& stored, const std::filesystem::path& file) {
    require(stored.rank() == 5 && stored.size(0) > 0 && stored[0].shape() == config.code_shape() &&
                !is_floating(stored.dtype()),
            file, ": expected whole numbers, with ", config.code_shape(), " codes for each clip, got ", stored);
    const Tensor codes = stored.to(DType::i64), values = codes.to(DType::f64);
    require(amin(values).item() >= 0 && amax(values).item() < static_cast<double>(config.codes_per_book), file,
            ": codes must be from 0 to ", config.codes_per_book - 1);
    return in_groups(recipe, {{"codes", codes}}, recipe.loop.batch_size, [&](const StateDict& part) {
      return to_bytes(recipe.decode(part.at("codes")) + 0.5).movedim(1, -1).flatten(0, 1);
    });
  };
  without_training(recipe, restored.precision(), [&] { decode_files(recipe, invocation, decode); });
}

Program video_program(std::string summary, std::function<std::unique_ptr<Recipe>()> make_recipe,
                      std::vector<Alias> aliases) {
  aliases.insert(aliases.end(), {
                                    {kConfigured, "--cfg", Alias::kPreset},
                                    {kTrain | kRestored, "-c,--ckpt", Alias::kCheckpoint},
                                    {kTrain, "-o,--output_dir", Alias::kStampedOut},
                                    {kSample, "-o,--output_dir", Alias::kOut},
                                    {kRunning, "-s", "train.seed"},
                                    {kRunning, "-d,--dataset", "data.dataset"},
                                    {kRunning, "-b,--batch_size", "train.batch_size"},
                                    {kConfigured, "--lr", "optimizer.lr"},
                                    {kConfigured, "-e,--total_iters", "train.steps"},
                                    {kConfigured, "-i,--log_interval", "train.log_every"},
                                    {kConfigured, "-p,--port", Alias::kUnused},
                                    {kEval | kSample, "--port", Alias::kUnused},
                                    {kTrain, "--per_rank_shuffle", "parallel.per_rank_shuffle", "true"},
                                    {kRunning, "--test_clip_stride", "data.test_clip_stride"},
                                    {kSample, "-n,--n_samples", "sample.count"},
                                    {kEval, "--i3d", "fvd.weights"},
                                    {kEval, "--fvd_truncate", "fvd.truncate", "true"},
                                });
  return {std::move(summary),
          std::move(make_recipe),
          std::move(aliases),
          {},
          {{"i3d", [](const nn::Scope& s) { const I3d network(s); }}},
          {cache_filling_command()}};
}

}  // namespace

Program vqvae_program() {
  Program program = video_program("VideoGPT's first stage: a VQ-VAE that turns clips into codes",
                                  [] { return std::make_unique<VqvaeRecipe>(); },
                                  {
                                      {kRunning, "--resolution", "data.resolution"},
                                      {kRunning, "--n_frames", "data.n_frames"},
                                      {kConfigured, "-t,--test_every", "eval.every"},
                                      {kConfigured, "-r,--recon_every", "sample.every"},
                                      {kConfigured, "--reset_on_restart", "model.reset_on_restart", "true"},
                                  });
  program.presets = {{"vae_res64_ds222", {"vqvae/published", kPresetKeys}},
                     {"vae_res64_ds422", {"vqvae/published_res64_ds422", kPresetKeys}},
                     {"vae_res128_ds444", {"vqvae/published_res128_ds444", kPresetKeys}}};
  program.own_commands = coding_commands("codes", "Turn the videos of --data into codes", encode_videos, decode_codes);
  return program;
}

Program videogpt_program() {
  Program program = video_program("VideoGPT's second stage: a transformer over a VQ-VAE's codes",
                                  [] { return std::make_unique<PriorRecipe>(); },
                                  {
                                      {kConfigured | kRestored, "--vqvae_ckpt", "vqvae.checkpoint"},
                                      {kRestored, "-p,--prior_ckpt", Alias::kCheckpoint},
                                      {kConfigured, "-r,--resolution", "data.resolution"},
                                      {kConfigured, "-f,--n_frames", "data.n_frames"},
                                      {kConfigured, "--n_cond_frames", "cond.n_cond_frames"},
                                      {kConfigured, "--class_cond", "cond.class_cond", "true"},
                                      {kConfigured, "--amp", "train.precision", "fp16"},
                                      {kConfigured, "--test_every", "eval.every"},
                                      {kConfigured, "--generate_every", "sample.every"},
                                      {kRunning, "-t,--temperature", "sample.temperature"},
                                      {kRunning, "--top-k", "sample.top_k"},
                                      {kRunning, "--top-p", "sample.top_p"},
                                      {kEval, "-n,--n_trials", "fvd.trials"},
                                      {kSample, "--label", "sample.label"},
                                  });
  program.aliases = Continuation::with_flags(program.aliases);
  program.presets = {{"gpt_small", {"videogpt/published", kPresetKeys}},
                     {"gpt_large", {"videogpt/published_large", kPresetKeys}}};
  return program;
}

}  // namespace kinema::trainers
