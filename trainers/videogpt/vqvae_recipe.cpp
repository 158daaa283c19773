#include "trainers/videogpt/vqvae_recipe.h"

#include "engine/ops/finite.h"
#include "engine/ops/ops.h"
#include "models/metrics/frechet.h"
#include "models/metrics/image.h"
#include "trainers/videogpt/authors_files.h"

namespace kinema::trainers {

void declare_vqvae(Settings& s, const std::string& table, videogpt::VqvaeConfig& c) {
  s.add_choice(table + ".variant", c.variant, {"paper", "sibling"}, "which of the authors' two code bases");
  s.add(table + ".downsample", c.downsample, "the stride in time, height and width; powers of two")
      .length(3)
      .at_least(1);
  s.add(table + ".num_hiddens", c.num_hiddens, "channels of the encoder and decoder").at_least(1);
  s.add(table + ".num_residual_hiddens", c.num_residual_hiddens, "channels inside a residual block").at_least(1);
  s.add(table + ".num_residual_layers", c.num_residual_layers, "residual blocks in the encoder, and in the decoder")
      .at_least(0)
      .below(4096);
  s.add(table + ".use_attn", c.use_attn, "end each block with axial attention");
  s.add(table + ".attn_n_heads", c.attn_n_heads, "the heads of axial attention").at_least(1);
  s.add(table + ".embedding_dim", c.embedding_dim, "the width of a code's vector").at_least(1);
  s.add(table + ".n_codebooks", c.n_codebooks, "codes at each latent position").at_least(1);
  s.add(table + ".codes_per_book", c.codes_per_book, "the size of each codebook").at_least(1);
  s.add(table + ".commitment_cost", c.commitment_cost, "the weight of the pull of latents toward their codes")
      .at_least(0);
  s.add(table + ".decay", c.decay, "the decay of the codebook's moving averages").at_least(0).below(1);
  c.reset_on_restart = true;
  s.add(table + ".reset_on_restart", c.reset_on_restart,
        "restarting a dead code also resets its averages; the authors: false");
}

Tensor are_sound(const videogpt::Vqvae& vqvae, const Tensor& latents) {
  return isfinite(sum_of_squares(latents) + sum_of_squares(vqvae.codebook().embeddings()));
}

Tensor checked_codes(const videogpt::Vqvae& vqvae, const Tensor& video) {
  const Tensor latents = vqvae.latents(require_finite(video, "the video"));
  require<NotFinite>(are_sound(vqvae, latents).item() != 0, "the VQ-VAE has diverged: its latents are not finite");
  return vqvae.codes_of(latents);
}

Tensor checked_clips(const videogpt::Vqvae& vqvae, const Tensor& codes) {
  return require_finite<NotFinite>(vqvae.decode(codes).to(DType::f32), "what the VQ-VAE decoded");
}

VqvaeRecipe::VqvaeRecipe() : VideoRecipe("vqvae") {
  declare_vqvae(settings, "model", config_);
  loop.ranked_by = "recon";
  format = vqvae_format(*this);
  functions["encode"] = {{{"video"}}, [this](const StateDict& in) {
                           return StateDict{{"codes", encode(in.at("video"))}};
                         }};
  functions["decode"] = {{{"codes", Function::Input::indices}}, [this](const StateDict& in) {
                           return StateDict{{"video", decode(in.at("codes"))}};
                         }};
}

void VqvaeRecipe::build(const Setup& setup) {
  prepare(setup);
  config_.input_shape = clip_shape();
  networks.emplace("model", nn::Weights({setup.device, loop.seed}));
  vqvae_.emplace(model().root(), config_);
}

StateDict VqvaeRecipe::forward(const StateDict& batch) const {
  return results_of(vqvae()(batch.at("video")), batch.at("video"));
}

StateDict VqvaeRecipe::results_of(const videogpt::Vqvae::Output& out, const Tensor& video) const {
  StateDict results{{"loss", out.loss},
                    {"recon", out.recon},
                    {"commitment", out.commitment},
                    {"perplexity", out.perplexity},
                    {"encodings", out.codes}};
  if (!model().training()) {
    results.set("reconstruction", out.reconstruction);
    results.set("psnr", mean(psnr(clamp(out.reconstruction.to(DType::f32) + 0.5, 0, 1), video + 0.5, {1, 3, 4})));
    const Tensor by_book = out.codes.flatten(0, 3).transpose(0, 1);
    const Tensor uses = segment_sum(by_book.unsqueeze(2).to(DType::f32), by_book, config_.codes_per_book).counts;
    results.set("mean/code_uses", uses / video.size(0));
  }
  return results;
}

Metrics VqvaeRecipe::figures_of(const StateDict& means) const {
  return {{"perplexity", nn::perplexity_of(means.at("code_uses").to(DType::f32)).item()}};
}

void VqvaeRecipe::require_trained_length(int64_t frames) const {
  require(frames == clip_shape()[0], "this VQ-VAE was trained on clips of ", clip_shape()[0],
          " frames, and these have ", frames, ". Cut them to that length, or load it with another data.n_frames");
}

Tensor VqvaeRecipe::encode(const Tensor& video) const {
  if (video.rank() == 5) require_trained_length(video.size(2));
  return checked_codes(vqvae(), video);
}

Tensor VqvaeRecipe::decode(const Tensor& codes) const {
  if (codes.rank() == 5) require_trained_length(codes.size(1) * config_.downsample[0]);
  return checked_clips(vqvae(), codes);
}

Tensor VqvaeRecipe::reconstruct(const StateDict& clips) const {
  return in_groups(*this, clips, loop.batch_size,
                   [&](const StateDict& group) { return decode(encode(group.at("video"))) + 0.5; });
}

int64_t VqvaeRecipe::generate_like(const StateDict& batch) {
  const Tensor codes = encode(batch.at("video"));
  decode(codes);
  return codes.numel();
}

Metrics VqvaeRecipe::score(data::Split split) {
  if (!wants_fvd()) return {};
  const StateDict clips = pick_clips(split, fvd_count(split), loop.seed);
  return {{"fvd", frechet_distance(fvd_features(reconstruct(clips)), fvd_features(clips.at("video") + 0.5))}};
}

std::filesystem::path VqvaeRecipe::sample(const SampleRequest& request) {
  const StateDict clips = pick_clips(
      request.split, std::min(begin_sampling(request, /*shows_originals=*/true), dataset(request.split)->size()),
      loop.seed);
  return show(request, "reconstruction", reconstruct(clips), clips.at("video") + 0.5);
}

}  // namespace kinema::trainers
