// The authors' flags and named configurations.

#include "trainers/videogpt/prior_recipe.h"
#include "trainers/videogpt/vqvae_recipe.h"

namespace kinema::trainers {
namespace {

constexpr int kConfigured = Alias::kConfigured, kRestored = Alias::kRestored, kTrain = Alias::train;
constexpr int kEval = Alias::eval, kSample = Alias::sample, kRunning = kConfigured | kEval | kSample;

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
  for (const auto& [name, stride] :
       {std::pair("vae_res64_ds222", "2,2,2"), {"vae_res64_ds422", "4,2,2"}, {"vae_res128_ds444", "4,4,4"}}) {
    program.presets[name] = {
        concat("model.downsample=", stride), "model.num_hiddens=240",  "model.num_residual_hiddens=128",
        "model.num_residual_layers=4",       "model.use_attn=true",    "model.attn_n_heads=2",
        "model.embedding_dim=256",           "model.n_codebooks=1",    "model.codes_per_book=1024",
        "model.reset_on_restart=false",      "train.precision=pytorch"};
  }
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
                                      {kEval, "-n,--n_trials", "fvd.trials"},
                                  });
  program.presets["gpt_small"] = {"model.out_features=512", "model.n_head=4", "model.n_layer=8",
                                  "model.checkpoint=false"};
  program.presets["gpt_large"] = {"model.out_features=1024", "model.n_head=8", "model.n_layer=20",
                                  "model.checkpoint=true"};
  for (auto& [name, overrides] : program.presets) {
    overrides.insert(overrides.end(),
                     {"model.proj_dim=128", "model.ff_mult=4", "model.dropout=0.2", "model.attn_type=sparse",
                      "model.attn_dropout=0", "model.block=32", "model.num_local_blocks=4", "train.precision=pytorch"});
  }
  return program;
}

}  // namespace kinema::trainers
