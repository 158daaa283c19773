#include "trainers/vpp/config.h"

#include <cmath>
#include <numbers>

namespace kinema::trainers {
namespace {

constexpr double kMostLayers = 1024;

void declare_planner(Settings& s, vpp::Planner::Config& planner) {
  vpp::FormerConfig& former = planner.former;
  s.add_choice("model.use_Former", former.kind, {"3d", "2d", "linear"},
               "the Video Former attends across frames, only within them, or not at all");
  s.add("model.condition_dim", former.condition_dim, "channels of the features; 0: the video model's").at_least(0);
  s.add("model.latent_dim", former.latent_dim, "the width of the state tokens").at_least(1);
  s.add("model.Former_depth", former.depth, "layers of the Video Former").at_least(0).below(kMostLayers);
  s.add("model.Former_heads", former.heads, "the heads of the Video Former's attention").at_least(1);
  s.add("model.Former_dim_head", former.dim_head, "the size of a head in the Video Former's attention within a frame")
      .at_least(1);
  s.add("model.Former_num_time_embeds", former.num_time_embeds, "the frames that the video model predicts; must be 16");
  s.add("model.num_latents", former.num_latents, "state tokens, over all the frames").at_least(1);

  vpp::ActionConfig& policy = planner.actions;
  s.add("model.action_dim", policy.action_dim, "numbers in an action").at_least(1);
  s.add("model.state_dim", planner.state_dim, "numbers in the robot's own state, which the policy then reads; 0: none")
      .at_least(0)
      .below(1e6);
  s.add("model.action_seq_len", policy.action_seq_len, "actions in a plan").at_least(1);
  s.add("model.goal_dim", policy.goal_dim, "the width of the goal; 0: the goal encoder's").at_least(0);
  s.add("model.embed_dim", policy.embed_dim, "the width of the policy").at_least(4);
  s.add("model.n_heads", policy.n_heads, "the heads of the policy's attention").at_least(1);
  s.add("model.n_enc_layers", policy.n_enc_layers, "the layers of the policy's encoder").at_least(0).below(kMostLayers);
  s.add("model.n_dec_layers", policy.n_dec_layers, "the layers of the policy's decoder").at_least(1).below(kMostLayers);
  s.add("model.attn_pdrop", policy.attn_pdrop, "dropout on attention's weights").at_least(0).below(1);
  s.add("model.resid_pdrop", policy.resid_pdrop, "dropout after attention").at_least(0).below(1);
  s.add("model.mlp_pdrop", policy.mlp_pdrop, "dropout after the MLP").at_least(0).below(1);
  s.add("model.causal_cross_attention", policy.causal_cross_attention,
        "action i sees only rows 0 to i of the memory, as in the released weights");

  diffusion::Edm& loss = planner.edm;
  s.add("loss.sigma_data", loss.sigma_data, "the deviation that actions are taken to have").above(0);
  s.add("loss.sigma_min", loss.sigma_min, "the lowest noise level in training").above(0);
  s.add("loss.sigma_max", loss.sigma_max, "the highest noise level in training").above(0);
  s.add_choice("loss.sigma_sample_density_type", loss.density, {"loglogistic", "loguniform", "uniform", "v-diffusion"},
               "the distribution of the noise levels in training");
}

void declare_video_model(Settings& s, vpp::UnetConfig& unet, vpp::VaeConfig& vae) {
  s.add("model.extract_layer_idx", unet.extract_layer_idx, "the UNet's last up block to run").at_least(0).below(3);
  s.add("model.use_all_layer", unet.use_all_layer,
        "take features from every up block that runs, not only from the last");
  s.add("model.fps", unet.fps, "the frame rate that the video model is told, which was tuned with 7; the authors: 4")
      .at_least(0);

  const std::string read = "as in diffusers; it is read from pretrained.video_model";
  s.add("unet.sample_size", unet.sample_size, read).at_least(3);
  s.add("unet.block_out_channels", unet.block_out_channels, read).length(4).at_least(2);
  s.add("unet.num_attention_heads", unet.num_attention_heads, read).length(4).at_least(1);
  s.add("unet.layers_per_block", unet.layers_per_block, read).at_least(1).below(kMostLayers);
  s.add("unet.cross_attention_dim", unet.cross_attention_dim, read).at_least(1);
  s.add("unet.addition_time_embed_dim", unet.addition_time_embed_dim, read).at_least(2);
  s.add("unet.norm_num_groups", unet.norm_num_groups, "the groups of the UNet's group norms").at_least(1);
  s.add("scheduler.sigma_max", unet.sigma_max, read).above(0);
  s.add("vae.block_out_channels", vae.block_out_channels, read).at_least(1);
  s.add("vae.layers_per_block", vae.layers_per_block, read).at_least(1).below(kMostLayers);
  s.add("vae.latent_channels", vae.latent_channels, read).at_least(1);
  s.add("vae.norm_num_groups", vae.norm_num_groups, "the groups of the VAE's group norms").at_least(1);
}

void declare_text_encoders(Settings& s, vpp::ClipConfig& context, vpp::ClipConfig& goal) {
  const std::string read = "a size of this text encoder, which is read from its weights",
                    heads = "this text encoder's heads, which are read from pretrained.text_encoder if it is given";
  s.add("text_encoder.vocab_size", context.vocabulary, read).at_least(2);
  s.add("text_encoder.max_position_embeddings", context.positions, read).at_least(2);
  s.add("text_encoder.hidden_size", context.width, read).at_least(1);
  s.add("text_encoder.intermediate_size", context.inner, read).at_least(1);
  s.add("text_encoder.num_hidden_layers", context.layers, read).at_least(0).below(kMostLayers);
  s.add("text_encoder.num_attention_heads", context.heads, heads).at_least(1);
  s.add("language_goal.vocab_size", goal.vocabulary, read).at_least(2);
  s.add("language_goal.context_length", goal.positions, read).at_least(2);
  s.add("language_goal.transformer_width", goal.width, read).at_least(1);
  s.add("language_goal.transformer_layers", goal.layers, read).at_least(0).below(kMostLayers);
  s.add("language_goal.transformer_heads", goal.heads, heads).at_least(1);
  s.add("language_goal.embed_dim", goal.projected, read).at_least(1);
}

}  // namespace

void VppConfig::declare(Settings& s) {
  s.add("pretrained.video_model", pretrained.video_model,
        "a diffusers folder of Stable Video Diffusion, with unet/, vae/ and scheduler/");
  s.add("pretrained.text_encoder", pretrained.text_encoder,
        "a Hugging Face folder of CLIP, for both text encoders and the vocabulary");
  s.add("pretrained.goal_encoder", pretrained.goal_encoder,
        "OpenAI's ViT-B-32.pt, for the goal encoder in place of pretrained.text_encoder's");
  s.add("pretrained.checkpoint", pretrained.checkpoint,
        "a checkpoint of the authors', for both text encoders in place of pretrained.text_encoder's");
  s.add("pretrained.vocabulary", pretrained.vocabulary,
        "bpe_simple_vocab_16e6.txt.gz or merges.txt, in place of pretrained.text_encoder's vocabulary");
  s.add("pretrained.random", pretrained.random,
        "make up the frozen networks that no file is given for; for trying things out");
  s.add_choice("pretrained.precision", pretrained.precision, {"auto", "fp32", "bf16", "fp16", "fp8"},
               "the precision of the VAE and the UNet; auto is bf16 or fp8 if training is, else fp16");
  s.add("pretrained.samples_at_once", pretrained.samples_at_once,
        "the most samples that the UNet takes at once, which bounds its memory; 0: 1 on a CPU, 16 on a GPU")
      .at_least(0);

  declare_planner(s, planner);
  declare_video_model(s, unet, vae);
  declare_text_encoders(s, context, goal);
  s.add("model.max_length", max_length, "tokens of an instruction that the video model reads").at_least(2);
  s.add("model.use_position_encoding", use_position_encoding,
        "add sinusoids to the instruction's tokens, if the video model was tuned so");

  s.add("data.path", data_path, "CALVIN's root, which holds training/ and validation/");
  s.add("data.generate", generate, "without a path, make up a task in that layout");
  s.add("data.lang_folder", calvin.lang_folder, "where in each split the annotations are, if not in lang_annotations/");
  s.add("data.min_window_size", calvin.min_window_size,
        "a sample is at least this many frames before its annotation's end")
      .at_least(0);
  s.add("data.cameras", calvin.cameras, "the arrays of a frame's file that hold its images");
  s.add("data.action_key", calvin.action_key, "the array of a frame's file that holds its action");
  s.add("data.state_key", calvin.state_key, "the array of a frame's file that holds the robot's state");
  s.add("data.normalize", normalize,
        "standardise the actions; auto: unless their largest magnitude is between 0.5 and 1");
  for (const auto& [name, own] : {std::pair("action", &action_statistics), {"state", &state_statistics}}) {
    s.add(concat("statistics.", name, "_mean"), own->mean,
          concat("the mean of each number of the ", name, "; a new run measures it"));
    s.add(concat("statistics.", name, "_std"), own->deviation,
          concat("the standard deviation of each number of the ", name, "; a new run measures it"))
        .above(0);
  }
  s.add("data.skip_frames", calvin.skip_frames, "frames between samples").at_least(1);
  s.add("data.cache_latents", cache_latents, "keep the latents of images that are not shifted in the cache on disk");
  s.add("transforms.size", calvin.transform.size, "the side of the images").at_least(1).below(16384);
  s.add("transforms.pad", calvin.transform.pad, "training images are shifted by up to this many pixels")
      .at_least(0)
      .below(16384);
  s.add("transforms.mean", calvin.transform.mean, "the mean that is taken from each colour").length(3);
  s.add("transforms.std", calvin.transform.deviation, "the standard deviation that each colour is divided by")
      .length(3)
      .above(0);

  s.add_choice("schedule.lr_schedule", lr_schedule, {"constant", "tri_stage"},
               "constant leaves the learning rate to schedule.shape; tri_stage rises, holds and decays");
  s.add("schedule.lr", peak_lr, "the peak learning rate of tri_stage; 0: optimizer.lr").at_least(0);
  s.add("schedule.init_lr_scale", tri_stage.init_scale, "where tri_stage starts, as a share of its peak").at_least(0);
  s.add("schedule.final_lr_scale", tri_stage.final_scale, "where tri_stage ends, as a share of its peak").at_least(0);
  s.add("schedule.phase_ratio", tri_stage.phases, "the three stages' shares of schedule.total_steps")
      .length(3)
      .at_least(0);

  s.add_choice("sampling.sampler_type", sampler.method,
               {"ddim", "euler", "heun", "dpm", "dpmpp_2s", "dpmpp_2m", "euler_ancestral"}, "the solver");
  s.add("sampling.num_sampling_steps", sampler.steps, "the noise levels that the solver visits").at_least(1).below(1e6);
  s.add_choice("sampling.noise_scheduler", sampler.spacing, {"exponential", "karras", "linear"},
               "how the solver's noise levels are spaced");
  s.add("sampling.sigma_max", sampler.sigma_max, "the solver's first noise level").above(0);
  s.add("sampling.sigma_min", sampler.sigma_min, "the solver's last noise level in validation").above(0);
  s.add("sampling.rollout_sigma_min", rollout_sigma_min, "the solver's last noise level in closed-loop control")
      .above(0);
  s.add("sampling.multistep", multistep, "actions of a plan that are carried out before the next is made; 0: all")
      .at_least(0);
  s.add("eval.shuffled_inputs", shuffled_inputs,
        "`eval` also gives the error with other samples' images, and with their instructions");
  s.add("sample.count", sample_count, "samples in the plot").at_least(1).below(256);
}

}  // namespace kinema::trainers
